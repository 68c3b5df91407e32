//! `duly drain`, `resume` and `stop`.

use std::{
    os::fd::{AsFd, FromRawFd, OwnedFd},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{
    cli::{
        client::{
            Client, Lost, Request,
            address::{Address, is_absent},
            code,
        },
        render::output::{Format, count, note},
    },
    model::{Code, Counts, Node, State},
    protocol::api::{NodeQuery, Status},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// In a cluster: only this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn drain(options: Options, client: &Client) -> Result<()> {
    set_admission("/v1/drain", options, client, |status| {
        format!("Nothing new starts until `duly resume`; {} still running.", count(active(&status.tasks), "task"))
    })
}

pub fn resume(options: Options, client: &Client) -> Result<()> {
    set_admission("/v1/resume", options, client, |_| "Tasks start again.".into())
}

fn set_admission(path: &str, options: Options, client: &Client, report: fn(&Status) -> String) -> Result<()> {
    let query = NodeQuery { node: options.node.as_deref().map(Into::into) };
    options.format.print(&client.call(&Request::post(path).query(&query))?, |status| {
        note!("{}", report(&status));
        Ok(())
    })
}

/// Returns once the daemon's process is gone, so that the next command can start another.
pub fn stop(client: &Client) -> Result<()> {
    if !is_running(&client.address)? {
        note!("No daemon is running.");
        return Ok(());
    }
    let daemon = match Daemon::ask(client) {
        // A node whose cluster has no leader has no status either.
        Err(error) if code(&error) == Some(Code::Unavailable) => return ask_to_stop(client),
        daemon => daemon?,
    };
    daemon.stop(client)?;
    if active(&daemon.tasks) > 0 {
        note!("Stopped, with {} left running; the next daemon takes over.", count(active(&daemon.tasks), "task"));
    }
    Ok(())
}

/// A daemon that is starting, or whose socket has just been deleted, is running although it does not listen yet.
fn is_running(address: &Address) -> Result<bool> {
    const TIMEOUT: Duration = Duration::from_secs(15);
    let began = Instant::now();
    while address.connect().is_err_and(|error| is_absent(&error)) {
        let Address::Own(state) = address else { return Ok(false) };
        if !crate::daemon::is_using(state) {
            return Ok(false);
        }
        let (state, socket) = (state.display(), address.socket());
        ensure!(
            began.elapsed() < TIMEOUT,
            "a daemon is using {state} and does not listen at {}; send it SIGTERM",
            socket.display()
        );
        thread::sleep(Duration::from_millis(10));
    }
    Ok(true)
}

/// The part of the status that a daemon of any version gives.
#[derive(serde::Deserialize)]
pub struct Daemon {
    pub pid: u32,
    pub supervised: bool,
    pub leader: Option<Node>,
    tasks: Counts,
}

impl Daemon {
    pub fn ask(client: &Client) -> Result<Self> {
        client.fetch(&Request::get("/v1/status").without_revision())
    }

    pub fn stop(&self, client: &Client) -> Result<()> {
        let process = watch(self.pid).with_context(|| format!("cannot watch the daemon's process {}", self.pid))?;
        ask_to_stop(client)?;
        await_exit(&process, PollTimeout::NONE)?;
        Ok(())
    }
}

fn ask_to_stop(client: &Client) -> Result<()> {
    match client.call(&Request::post("/v1/stop").without_revision()) {
        Err(error) if !error.is::<Lost>() => Err(error),
        _ => Ok(()),
    }
}

fn active(tasks: &Counts) -> u64 {
    tasks[State::Running] + tasks[State::Paused]
}

/// Says whether the process has exited.
pub fn await_exit(process: &OwnedFd, timeout: PollTimeout) -> nix::Result<bool> {
    poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], timeout).map(|ready| ready > 0)
}

/// A descriptor that becomes readable when the process exits.
pub fn watch(pid: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and nothing else owns the descriptor that it returns.
    unsafe {
        nix::errno::Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|fd| OwnedFd::from_raw_fd(fd as _))
    }
}
