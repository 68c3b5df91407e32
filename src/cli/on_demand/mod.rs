//! Starting the user's own daemon on demand.

pub mod clean_process;
pub mod renewal;
pub mod restrictions;

use std::{
    env,
    fs::{DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::{
        fs::{DirBuilderExt, OpenOptionsExt},
        net::UnixStream,
    },
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::stat::{Mode, umask},
    unistd::geteuid,
};

use super::render::output::note;
use crate::{
    daemon::logging,
    protocol::{host, paths},
};

const LOG: &str = "daemon.log";

/// A connection to the daemon with this state folder, which is started unless another client does that first.
pub fn connect(state: &Path) -> Result<UnixStream> {
    let lock = lock_startup(state)?;
    paths::connect(&paths::socket(state)).or_else(|_| start(state, &lock))
}

/// Waits until no other client is starting or stopping the daemon. Closing the file releases the lock.
pub fn lock_startup(state: &Path) -> Result<File> {
    paths::check_owner(state)?;
    let lock = open(state, "start.lock").and_then(|lock| lock.lock().map(|()| lock));
    lock.with_context(|| unusable(state))
}

pub fn start(state: &Path, _lock: &File) -> Result<UnixStream> {
    host::claim(state)?.inspect(|notice| note!("duly: {notice}"));
    let mut log = open(state, LOG).with_context(|| unusable(state))?;
    logging::rotate(&state.join(LOG)).with_context(|| unusable(state))?;
    let earlier = log.seek(SeekFrom::End(0))?;
    let mut daemon = daemon(state, log.try_clone()?)?.spawn().context("cannot start the daemon")?;
    // The daemon prints one line once it listens; if it fails first, the pipe ends.
    let announcement = daemon.stdout.take().expect("its output is piped");
    BufReader::new(announcement).read_line(&mut String::new())?;
    let socket = paths::socket(state);
    paths::connect(&socket).or_else(|error| {
        let mut errors = String::new();
        log.seek(SeekFrom::Start(earlier))?;
        log.read_to_string(&mut errors)?;
        match errors.lines().map(|line| line.trim_start_matches("duly: ")).collect::<Vec<_>>().join("\n") {
            errors if errors.is_empty() => bail!("the daemon did not start at {}: {error}", socket.display()),
            errors => bail!("the daemon did not start: {errors}"),
        }
    })
}

/// A file in the state folder. Both are made if need be, for their owner alone, whatever this command's umask is.
fn open(state: &Path, name: &str) -> io::Result<File> {
    let inherited = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(state);
    let file =
        made.and_then(|()| File::options().create(true).read(true).append(true).mode(0o600).open(state.join(name)));
    umask(inherited);
    file
}

fn unusable(state: &Path) -> String {
    format!("cannot use the state folder {}", state.display())
}

/// Of this command's environment the daemon gets only where the configuration is, and how much to log.
fn daemon(state: &Path, log: File) -> io::Result<Command> {
    let mut command = clean_process::command(env::current_exe()?);
    command.arg("daemon").arg("--state").arg(state);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).env(logging::FILE_VARIABLE, state.join(LOG));
    command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid()));
    command.envs(paths::xdg("XDG_CONFIG_HOME", ".config").map(|folder| ("XDG_CONFIG_HOME", folder)));
    command.envs(env::var_os("DULY_LOG").map(|level| ("DULY_LOG", level)));
    Ok(command)
}
