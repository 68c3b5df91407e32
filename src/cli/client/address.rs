//! Which daemon a command talks to.

use std::{
    env,
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::protocol::{paths, paths::SYSTEM_SOCKET};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The daemon at this socket [env: DULY_SOCKET]
    #[arg(long, global = true, value_name = "PATH", display_order = 1000)]
    pub socket: Option<PathBuf>,
    /// Your own daemon, even if the system has one
    #[arg(long, global = true, conflicts_with = "socket", display_order = 1001)]
    pub user: bool,
}

#[derive(Clone, Debug)]
pub enum Address {
    Named(PathBuf),
    System,
    /// The user's own daemon, by its state folder.
    Own(PathBuf),
}

impl Address {
    pub fn choose(options: &Options) -> Result<Self> {
        if let Some(socket) = options.socket.clone() {
            return Ok(Self::Named(socket));
        }
        if let Some(socket) = env::var_os("DULY_SOCKET").filter(|path| !path.is_empty() && !options.user) {
            // Every task has this variable, and must still be able to start the user's own daemon.
            let own = paths::user_state().ok().filter(|state| paths::socket(state) == socket);
            return Ok(own.map_or_else(|| Self::Named(socket.into()), Self::Own));
        }
        // A socket that this user may not even look at is still the system's daemon, and not a reason to fall back.
        if !options.user && Path::new(SYSTEM_SOCKET).try_exists().unwrap_or(true) {
            return Ok(Self::System);
        }
        Ok(Self::Own(paths::user_state()?))
    }

    pub fn socket(&self) -> PathBuf {
        match self {
            Self::Named(socket) => socket.clone(),
            Self::System => SYSTEM_SOCKET.into(),
            Self::Own(state) => paths::socket(state),
        }
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        paths::connect(&self.socket())
    }

    /// What to tell someone whose connection failed.
    pub fn explain(&self, error: &io::Error) -> anyhow::Error {
        let socket = self.socket();
        let socket = socket.display();
        anyhow::Error::msg(match self {
            Self::System if error.kind() == ErrorKind::PermissionDenied => format!(
                "you may not use the system's daemon at {socket}; ask to join the group `duly`, or pass --user for a \
                 daemon of your own"
            ),
            Self::System if is_absent(error) => format!(
                "the system's daemon at {socket} is not running; `systemctl start duly.target` starts it, or pass \
                 --user for a daemon of your own"
            ),
            _ if is_absent(error) => format!("no daemon is listening at {socket}; `duly daemon --socket` starts one"),
            _ => format!("cannot reach the daemon at {socket}: {error}"),
        })
    }
}

/// Whether a failure to connect means only that no daemon is running.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}
