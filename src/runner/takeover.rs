//! Starting beside an older runner in the same systemd service, whose restart would end the running tasks.

use std::{
    io::{self, PipeWriter, Read, Write},
    path::Path,
    process,
};

use anyhow::{Context, Result};
use nix::unistd::{ForkResult, fork};
use sd_notify::NotifyState;

use super::older;
use crate::protocol::runner::VERSION;

pub struct Takeover(PipeWriter);

impl Takeover {
    /// Returns only in a child, and only if the service's runner is an older one. Call it before there are threads.
    ///
    /// The parent is the service's reload command. It names the child as the main process once that has started, so
    /// that a runner that fails to start does not take the service down.
    pub fn begin(state: &Path) -> Result<Self> {
        if older::is_running(state, VERSION) || !older::any_is_running(state) {
            process::exit(0);
        }
        let (mut started, writer) = io::pipe()?;
        // SAFETY: there are no other threads.
        let ForkResult::Parent { child } = (unsafe { fork() })? else { return Ok(Self(writer)) };
        drop(writer);
        started.read_exact(&mut [0]).ok().context("the new runner did not start; the older one goes on")?;
        sd_notify::notify(&[NotifyState::MainPid(child.as_raw() as u32)]).context("cannot reach systemd")?;
        process::exit(0)
    }

    pub fn complete(mut self) {
        _ = self.0.write_all(&[1]);
    }
}
