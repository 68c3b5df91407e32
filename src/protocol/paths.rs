//! Where the sockets and the state are by default, and how a socket is reached however long its path is.

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use nix::unistd::{Uid, User, geteuid};

use super::{host, runner::VERSION};

pub const SYSTEM_SOCKET: &str = "/run/duly/duly.sock";
pub const RUNNER_SOCKET: &str = "runner.sock";
/// Under `XDG_CONFIG_HOME`.
pub const CONFIGURATION: &str = "duly/duly.toml";

/// The state of the user's own daemon on this host.
pub fn user_state() -> io::Result<PathBuf> {
    Ok(host::state_folder(xdg("XDG_STATE_HOME", ".local/state")?.join("duly")))
}

pub fn user_config() -> io::Result<PathBuf> {
    Ok(xdg("XDG_CONFIG_HOME", ".config")?.join(CONFIGURATION))
}

pub fn xdg(variable: &str, under_home: &str) -> io::Result<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    named
        .or_else(|| Some(env::home_dir()?.join(under_home)))
        .ok_or_else(|| io::Error::other(format!("this user has no home folder; set HOME or {variable}")))
}

/// Fails if this is root, and the folder is another user's or would be made in one of theirs. That is where root's
/// folders are under `sudo -E`, and the user could not open what root made there.
pub fn check_owner(folder: &Path) -> io::Result<()> {
    let nearest = folder.ancestors().find_map(|folder| Some((folder, fs::metadata(folder).ok()?.uid())));
    let Some((folder, owner)) = nearest.filter(|(_, owner)| *owner != 0 && geteuid().is_root()) else { return Ok(()) };
    let owner = User::from_uid(Uid::from_raw(owner)).ok().flatten().map_or(owner.to_string(), |user| user.name);
    Err(io::Error::other(format!(
        "{} belongs to the user {owner}, whom root's files there would lock out; run duly as that user, or give root \
         a folder of its own, as `sudo -i` does",
        folder.display()
    )))
}

/// As `check_owner`, for a folder that was named on purpose, and so may be made anywhere.
pub fn check_owner_if_present(folder: &Path) -> io::Result<()> {
    if folder.exists() { check_owner(folder) } else { Ok(()) }
}

pub fn socket(state: &Path) -> PathBuf {
    state.join("duly.sock")
}

/// The export that the next daemon is to start from.
pub fn restoring(state: &Path) -> PathBuf {
    state.join("restore.jsonl")
}

/// The state of the runner that a daemon starts for itself.
pub fn runner_state(state: &Path) -> PathBuf {
    state.join("runner")
}

pub fn runner_socket(runner_state: &Path) -> PathBuf {
    versioned(&runner_state.join(RUNNER_SOCKET), VERSION)
}

/// `runner-2.sock` for `runner.sock`: where a runner listens so that one of an older version can go on beside it.
pub fn versioned(socket: &Path, version: u32) -> PathBuf {
    let mut name = socket.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{version}.sock"));
    socket.with_file_name(name)
}

/// Where a runner listens while the disk is too full for a file at `socket`. Anyone can make a file there, so whoever
/// connects must check who answers.
pub fn spare_socket(socket: &Path) -> PathBuf {
    format!("/dev/shm/duly-{:x}.sock", crate::model::Digest::of(&socket.as_os_str()).short()).into()
}

/// The folder for all that runners of different versions do not share, which is everything but the logs.
pub fn runner_folder(runner_state: &Path, version: u32) -> PathBuf {
    if version == 1 { runner_state.into() } else { runner_state.join(format!("v{version}")) }
}

pub fn connect(socket: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(&ShortPath::new(socket)?)
}

/// Listens with these permissions, in place of a socket that nothing listens on any more.
pub fn listen(socket: &Path, mode: u32) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(socket).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && connect(socket).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(socket)?;
    }
    let listener = UnixListener::bind(&ShortPath::new(socket)?)?;
    fs::set_permissions(socket, Permissions::from_mode(mode))?;
    Ok(listener)
}

/// A socket's address holds 107 bytes, so a longer path goes through a descriptor of its folder.
pub struct ShortPath {
    path: PathBuf,
    _folder: Option<File>,
}

impl ShortPath {
    pub fn new(socket: &Path) -> io::Result<Self> {
        const LONGEST: usize = 107;
        match (socket.parent(), socket.file_name()) {
            (Some(folder), Some(name)) if socket.as_os_str().len() > LONGEST => {
                let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder)?;
                let path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _folder: Some(folder) })
            }
            _ => Ok(Self { path: socket.into(), _folder: None }),
        }
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
