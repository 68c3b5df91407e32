//! Reaping children, and working out whose orphans the runner has inherited.

use std::{io::Read, time::Instant};

use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use super::{Supervisor, capture::Pipe};
use crate::runner::{
    poll::{Ready, Source},
    process::{self, Cgroup, Marker, Tree, procfs},
};

impl Supervisor {
    pub fn reap(&mut self, now: Instant, scratch: &mut [u8]) {
        let mut affected = Vec::new();
        self.reap_exited(&mut affected, now);
        // Orphans arrive as their parent exits, so a list is good once no exit has followed it.
        let orphans = loop {
            let mut orphans = self.children.list(scratch);
            orphans.retain(|pid| !self.roots.contains_key(pid) && !self.kept.sessions.contains_key(pid));
            if orphans.is_empty() || !self.reap_exited(&mut affected, now) {
                break orphans;
            }
        };
        for orphan in orphans {
            match self.slot_of_orphan(orphan, &affected) {
                Some(slot) => {
                    self.roots.insert(orphan, slot);
                    self.change(slot, |attempt| attempt.tree.roots.push(orphan));
                    affected.push(slot);
                }
                None => self.kept.adopt(orphan),
            }
        }
        affected.sort_unstable();
        affected.dedup();
        for slot in affected {
            self.change(slot, |attempt| attempt.end_leftovers(now));
            self.finish_if_over(slot, now, scratch);
        }
    }

    /// Notes the attempts that lost a process, and says whether any child had exited.
    fn reap_exited(&mut self, affected: &mut Vec<usize>, now: Instant) -> bool {
        let mut any = false;
        while let Some(exit) = process::reap() {
            any = true;
            match self.roots.remove(&exit.pid) {
                Some(slot) => {
                    self.change(slot, |attempt| attempt.reaped(&exit, now));
                    self.closing.extend(self.running[&slot].attempt.has_exited().then_some(slot));
                    affected.push(slot);
                }
                None => self.kept.reaped(exit.pid),
            }
        }
        any
    }

    /// An attempt's first process adopts the attempt's orphans. So an orphan that reaches the runner belongs to an
    /// attempt whose first process has exited, or to kept leftovers. Its marker, session and start time say which.
    fn slot_of_orphan(&self, orphan: Pid, affected: &[usize]) -> Option<usize> {
        let (stat, uid) = (procfs::stat(orphan)?, procfs::uid(orphan));
        let attempt = |slot: &usize| &self.running[slot].attempt;
        let is_owner = |slot: &usize| Some(attempt(slot).account.uid) == uid;
        if let Some(marker) = Marker::of(orphan, self.launcher.incarnation) {
            let slot = self.slots.get(&marker.attempt)?;
            // Anyone can put another's marker in their environment.
            if is_owner(slot) || attempt(slot).tree.cgroup.is_some() {
                return Some(*slot);
            }
        }
        if let Some(slot) = self.closing.iter().find(|slot| attempt(slot).first == stat.session) {
            return Some(*slot);
        }
        if self.kept.sessions.values().any(|session| *session == stat.session) {
            return None;
        }
        let older =
            self.closing.iter().filter(|slot| self.launcher.ledger.born(attempt(slot).launch.attempt) <= stat.born);
        // In doubt, it is better to let a stray live than to kill what was to be kept.
        older.max_by_key(|slot| (is_owner(slot), affected.contains(slot), attempt(slot).keeps_leftovers())).copied()
    }
}

/// Processes that outlive their attempts. Their output is read and thrown away, since a closed pipe would kill them.
#[derive(Default)]
pub struct KeptProcesses {
    /// The session of each that is the runner's child.
    sessions: FxHashMap<Pid, Pid>,
    pipes: FxHashMap<u64, Pipe>,
    serial: u64,
    cgroups: Vec<Cgroup>,
}

impl KeptProcesses {
    pub fn take(&mut self, tree: Tree, pipes: [Pipe; 2]) {
        if tree.roots.is_empty() {
            return;
        }
        tree.roots.into_iter().for_each(|root| self.adopt(root));
        self.cgroups.extend(tree.cgroup);
        for mut pipe in pipes {
            self.serial += 1;
            pipe.rename(Source::Discard, self.serial);
            pipe.want(Ready::EPOLLIN);
            self.pipes.insert(self.serial, pipe);
        }
    }

    fn adopt(&mut self, pid: Pid) {
        self.sessions.insert(pid, nix::unistd::getsid(Some(pid)).unwrap_or(pid));
    }

    fn reaped(&mut self, pid: Pid) {
        self.sessions.remove(&pid);
        self.cgroups.retain(|cgroup| !cgroup.is_empty());
    }

    pub fn discard(&mut self, key: u64, scratch: &mut [u8]) {
        if self.pipes.get(&key).is_some_and(|pipe| matches!((&**pipe).read(scratch), Ok(0))) {
            self.pipes.remove(&key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }
}
