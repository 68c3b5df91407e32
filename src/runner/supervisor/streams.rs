//! Moving bytes between attempts' pipes, their logs and their attached clients.

use std::{io, os::fd::OwnedFd, time::Instant};

use nix::unistd::geteuid;

use super::{Running, Supervisor};
use crate::{
    model::{AttemptId, Id, Outcome, WallTime},
    protocol::stream::Tag,
    runner::{output::Client, poll::Ready},
};

impl Running {
    fn listen(&mut self, listening: bool) {
        self.capture.listen(listening);
        self.attempt.output_blocked = !listening;
    }
}

impl Supervisor {
    /// Says whose log has grown.
    pub fn read(&mut self, slot: usize, tag: Tag, scratch: &mut [u8]) -> Option<AttemptId> {
        let running = self.running.get_mut(&slot)?;
        let id = running.attempt.launch.attempt;
        let bytes = running.capture.read(tag, scratch)?;
        if let Some((client, _)) = self.clients.get_mut(&id.task).filter(|(_, attached_to)| *attached_to == Some(slot))
        {
            client.send(tag, bytes);
            running.listen(client.has_room());
        }
        Some(id)
    }

    pub fn discard(&mut self, key: u64, scratch: &mut [u8]) {
        self.kept.discard(key, scratch);
    }

    /// An attempt that is running belongs to the client that it started with.
    pub fn attach(
        &mut self,
        task: Id,
        submitted: WallTime,
        setup: bool,
        socket: OwnedFd,
        now: Instant,
    ) -> io::Result<()> {
        let client = Client::new(&self.launcher.poller, socket, task, submitted, setup)?;
        let theirs = || self.clients.values().filter(|(other, _)| other.user == client.user).count();
        let most = self.launcher.descriptors.clients_a_user();
        if self.clients.len() >= most && client.user != geteuid().as_raw() && theirs() >= most {
            return Err(io::Error::other(format!("uid {} has {most} attached already", client.user)));
        }
        self.detach(task, now);
        self.clients.insert(task, (client, None));
        Ok(())
    }

    /// Says whether the client has gone.
    pub fn pump_client(&mut self, task: Id, ready: Ready, now: Instant, scratch: &mut [u8]) -> bool {
        let Some((client, attached_to)) = self.clients.get_mut(&task) else { return false };
        if client.pump(ready, scratch).is_err() {
            self.detach(task, now);
            return true;
        }
        if let Some(running) = attached_to.and_then(|slot| self.running.get_mut(&slot)) {
            running.listen(client.has_room());
        }
        false
    }

    fn detach(&mut self, task: Id, now: Instant) {
        if let Some((_, Some(slot))) = self.clients.remove(&task) {
            self.change(slot, |attempt| attempt.end(Outcome::Cancelled, now));
            self.running.entry(slot).and_modify(|running| running.listen(true));
        }
    }
}
