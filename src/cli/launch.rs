//! Starting the user's own daemon on demand.

use std::{
    env,
    fs::{DirBuilder, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::{
        fs::{DirBuilderExt, OpenOptionsExt},
        net::UnixStream,
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

use crate::{daemon::logging, protocol::paths};

const LOG: &str = "daemon.log";

/// What systemd tells a service about itself, which a daemon started from inside one must not take for its own.
const SERVICE_VARIABLES: [&str; 5] =
    ["NOTIFY_SOCKET", "INVOCATION_ID", "JOURNAL_STREAM", "WATCHDOG_USEC", "LISTEN_FDS"];

/// A connection to the daemon with this state folder, which is started unless another client does that first.
pub fn connect(state: &Path) -> Result<UnixStream> {
    let unusable = || format!("cannot use the state folder {}", state.display());
    DirBuilder::new().recursive(true).mode(0o700).create(state).with_context(unusable)?;
    let open = |name| File::options().create(true).read(true).append(true).mode(0o600).open(state.join(name));
    let _turn = take_turn(state).with_context(unusable)?;
    let socket = paths::socket(state);
    if let Ok(stream) = paths::connect(&socket) {
        return Ok(stream);
    }

    let mut log = open(LOG).with_context(unusable)?;
    logging::rotate(&state.join(LOG)).with_context(unusable)?;
    let earlier = log.seek(SeekFrom::End(0))?;
    let mut daemon = detached(state, log.try_clone()?)?.spawn().context("cannot start the daemon")?;
    // The daemon prints one line once it listens; if it fails first, the pipe ends.
    let announcement = daemon.stdout.take().expect("its output is piped");
    BufReader::new(announcement).read_line(&mut String::new())?;
    paths::connect(&socket).or_else(|error| {
        let mut complaint = String::new();
        log.seek(SeekFrom::Start(earlier))?;
        log.read_to_string(&mut complaint)?;
        match complaint.lines().map(|line| line.trim_start_matches("duly: ")).collect::<Vec<_>>().join("\n") {
            complaint if complaint.is_empty() => bail!("the daemon did not start at {}: {error}", socket.display()),
            complaint => bail!("the daemon did not start: {complaint}"),
        }
    })
}

/// Waits until no other client is starting or stopping the daemon. The turn lasts until the file is closed.
pub fn take_turn(state: &Path) -> io::Result<File> {
    let turn = File::options().create(true).append(true).mode(0o600).open(state.join("start.lock"))?;
    turn.lock().map(|()| turn)
}

/// The daemon, tied to no terminal, folder or descriptor of the command that happened to start it.
fn detached(state: &Path, log: File) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("daemon").arg("--state").arg(state).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).env(logging::FILE_VARIABLE, state.join(LOG));
    for name in SERVICE_VARIABLES {
        command.env_remove(name);
    }
    // SAFETY: both calls are plain system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(nix::unistd::setsid().map(drop)?)
        })
    };
    Ok(command)
}
