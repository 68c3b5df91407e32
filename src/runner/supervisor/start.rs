//! Gathering what an attempt needs, and starting its first process.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::fchown,
    },
};

use super::{
    capture::{Capture, Destination},
    inputs::Inputs,
};
use crate::{
    model::Incarnation,
    protocol::runner::Launch,
    runner::{
        notification::is_notification,
        output::{Client, Input, Logs, Writer},
        poll::Poller,
        process::{Account, Cgroup, Command, Descriptors, Ledger, Marker, Spawner, Subtree, Tree},
    },
};

/// Beyond the slots that the daemon is told of.
pub const NOTIFICATION_SLOTS: usize = 32;

pub struct Launcher {
    pub poller: Poller,
    pub logs: Logs,
    pub ledger: Ledger,
    pub spawner: Spawner,
    pub inputs: Inputs,
    /// /dev/null.
    pub nothing: File,
    pub incarnation: Incarnation,
    pub descriptors: Descriptors,
    pub subtree: Option<Subtree>,
}

impl Launcher {
    /// Returns the attempt's slot too.
    pub fn start(
        &mut self,
        launch: &Launch,
        account: &Account,
        client: Option<&mut Client>,
    ) -> io::Result<(usize, Tree, Capture)> {
        if account.foreign && !nix::unistd::geteuid().is_root() {
            return Err(io::Error::other("only a runner that is root can run another user's commands"));
        }
        let marker = Marker { incarnation: self.incarnation, attempt: launch.attempt };
        let slot = self.spawner.next_slot()?;
        let command = Command::new(launch, account, marker)?;
        // A pipe that was not the task's own could not be opened as /dev/stdout.
        let give =
            |pipe: BorrowedFd| if account.foreign { fchown(pipe, Some(account.uid.as_raw()), None) } else { Ok(()) };
        let text = self.inputs.open_stdin(launch)?;
        let merges_streams = client.as_ref().is_some_and(|client| client.merges_streams());
        let input = client.filter(|_| text.is_none()).map(|client| client.stdin(&self.poller, launch.attempt.task));
        let input = input.transpose()?.flatten();
        if let Some(Input::Pipe(pipe)) = &input {
            give(*pipe)?;
        }
        let stdin = text.as_ref().map(File::as_fd).or(input.as_ref().map(Input::as_fd)).unwrap_or(self.nothing.as_fd());
        let placeholder = OwnedFd::from(self.nothing.try_clone()?);
        let destination = if is_notification(launch.attempt) {
            Destination::Tail(Vec::new())
        } else {
            Destination::Log(Writer::new(
                &self.logs,
                launch.attempt,
                launch.owner.clone(),
                launch.log_limit,
                placeholder,
            ))
        };
        let capture = Capture::new(&self.poller, slot, destination)?;
        let [stdout, stderr] = capture.writers.each_ref().map(AsFd::as_fd);
        self.descriptors.check_attempt(stderr.as_raw_fd())?;
        [stdout, stderr].into_iter().try_for_each(give)?;
        let stderr = if merges_streams { stdout } else { stderr };

        let subtree = self.subtree.as_ref();
        let cgroup = subtree.map(|subtree| subtree.create(marker, launch)).transpose()?;
        let folder = cgroup.as_ref().map(Cgroup::open).transpose()?;
        let (stdio, folder) = ([stdin, stdout, stderr], folder.as_ref().map(File::as_fd));
        let first = self.ledger.start(marker, |entry| self.spawner.spawn(command, stdio, account, folder, entry))?;
        Ok((slot, Tree::new(first, cgroup), capture))
    }
}
