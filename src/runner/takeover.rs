//! Starting beside an older runner in the same systemd service, whose restart would end the running tasks.

use std::{
    io::{self, PipeWriter, Read, Write},
    path::Path,
    process,
};

use anyhow::{Context, Result};
use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, fork},
};
use sd_notify::NotifyState;

use super::older;
use crate::protocol::runner::VERSION;

pub struct Takeover(PipeWriter);

impl Takeover {
    /// Returns only in a new process, and only if the service's runner is an older one. Call it before there are threads.
    ///
    /// The original process is the service's reload command. It names the new one as the main process once that has
    /// started, so that a runner that fails to start does not take the service down.
    pub fn begin(state: &Path) -> Result<Self> {
        if older::is_running(state, VERSION) || !older::any_is_running(state) {
            process::exit(0);
        }
        let (mut started, writer) = io::pipe()?;
        // SAFETY: there are no other threads.
        let ForkResult::Parent { child } = (unsafe { fork() })? else {
            // The second fork makes the runner systemd's child. At a stop, systemd would not wait for any other.
            // SAFETY: as above.
            return if unsafe { fork() }?.is_child() { Ok(Self(writer)) } else { process::exit(0) };
        };
        drop(writer);
        waitpid(child, None)?;
        let mut pid = [0; 4];
        started.read_exact(&mut pid).ok().context("the new runner did not start; the older one goes on")?;
        sd_notify::notify(&[NotifyState::MainPid(u32::from_ne_bytes(pid))]).context("cannot reach systemd")?;
        process::exit(0)
    }

    pub fn complete(mut self) {
        _ = self.0.write_all(&process::id().to_ne_bytes());
    }
}
