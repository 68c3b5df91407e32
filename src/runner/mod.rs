//! The process whose children the tasks are: it starts, limits, slows, measures and reaps them, and keeps their
//! output. It decides nothing, and it outlives the daemon.
//!
//! One thread does all of it from one epoll loop (`server`), and hands whatever waits for the disk to `disk`.

mod attempt;
mod crowding;
mod disk;
mod link;
mod listener;
mod load;
mod notification;
mod older;
mod output;
mod poll;
mod process;
mod results;
mod server;
mod supervisor;
mod takeover;

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, bail};

use self::{listener::Listener, poll::Poller, process::Account, server::Server, takeover::Takeover};
use crate::protocol::{paths, runner::VERSION};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The folder for logs, and for results that no daemon has taken yet
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,
    /// Where to listen [default: runner.sock in the state folder]. By default, and beside an older runner, the
    /// version of the protocol is added to the name, and the daemon looks there first
    #[arg(long, value_name = "PATH")]
    pub listen: Option<PathBuf>,
    /// The user that the daemon runs as [default: this one]
    #[arg(long, value_name = "USER")]
    pub daemon_user: Option<String>,
    /// Exit when there is no daemon and no task
    #[arg(long)]
    pub on_demand: bool,
    /// This process's cgroup is delegated to it: give each attempt a cgroup below it
    #[arg(long)]
    pub delegated: bool,
    /// For systemd's ExecReload=: if the service's runner is an older one, start beside it as the new main process
    #[arg(long)]
    pub take_over: bool,
}

pub fn main(options: Options) -> anyhow::Result<()> {
    let inherited = listenfd::ListenFd::from_env().take_unix_listener(0)?;
    let state = path::absolute(&options.state)?;
    paths::check_owner_if_present(&state)?;
    let takeover = options.take_over.then(|| Takeover::begin(&state)).transpose()?;
    let (signals, descriptors) = process::become_parent()?;
    let named = path::absolute(options.listen.clone().unwrap_or_else(|| state.join(paths::RUNNER_SOCKET)))?;
    let name_is_ours = options.listen.is_some() && !options.take_over && !older::any_is_running(&state);
    let socket = if name_is_ours { named.clone() } else { paths::versioned(&named, VERSION) };
    std::env::set_current_dir("/")?;
    let folder = paths::runner_folder(&state, VERSION);
    let _lock = lock(&folder).with_context(|| format!("cannot use {} for the runner's state", state.display()))?;

    let daemon = match &options.daemon_user {
        Some(name) => Account::find(name).with_context(|| format!("cannot serve a daemon of the user {name:?}"))?.uid,
        None => nix::unistd::geteuid(),
    };
    // The socket's file stays at exit: on a disk with no inodes left, the next runner can reuse its inode.
    let poller = Poller::new()?;
    let listener = Listener::new(&poller, &socket, inherited, daemon, descriptors);
    let listener = listener.with_context(|| format!("cannot listen on {}", socket.display()))?;
    let server = Server::new(poller, listener, signals, descriptors, &state, &named, &options)?;
    takeover.into_iter().for_each(Takeover::complete);
    server.run()
}

/// Waits a little, because a runner that is exiting closes its socket before it lets go of the lock.
fn lock(folder: &Path) -> anyhow::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A full btrfs refuses even to truncate a file.
    let file = File::options().write(true).create(true).truncate(false).open(folder.join("lock"))?;
    for _ in 0..500 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    bail!("another runner is using it")
}
