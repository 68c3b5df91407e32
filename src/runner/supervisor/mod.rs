//! Every attempt that has been asked for and is not over.

mod capture;
mod orphans;
mod start;
mod streams;

use std::{
    collections::{BTreeSet, VecDeque},
    fs::File,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::capture::Destination;
use self::{capture::Capture, orphans::Kept, start::Launcher};
use super::{
    attempt::Attempt,
    load::Spent,
    output::{Client, Logs},
    poll::Poller,
    process::{self, Descriptors, Subtree, procfs::Children},
};
use crate::{
    model::{AttemptId, End, Id, Incarnation, Outcome, Span, Wall},
    protocol::{
        runner::{Finished, Launch},
        stream::Tag,
    },
};

/// How long an attached attempt waits for its client.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);
/// However long an attempt's own grace is, a runner that is told to stop waits no longer.
const STOP_GRACE: Duration = Duration::from_secs(30);

/// An attempt that is over, though its log may not be durable yet.
pub struct Ended {
    pub finished: Finished,
    pub output: Option<Destination>,
    pub uncounted_cpu: Span,
}

struct Waiting {
    launch: Box<Launch>,
    paused: bool,
    since: Instant,
}

struct Running {
    attempt: Attempt,
    capture: Capture,
    /// Its entry in `timers`.
    wake: Option<Instant>,
}

pub struct Supervisor {
    launcher: Launcher,
    children: Children,
    /// For their client, or for descriptors or processes.
    waiting: VecDeque<Waiting>,
    short_until: Option<Instant>,
    /// By their slot in the ledger.
    running: FxHashMap<usize, Running>,
    slots: FxHashMap<AttemptId, usize>,
    roots: FxHashMap<Pid, usize>,
    /// Those whose first process has exited.
    closing: FxHashSet<usize>,
    timers: BTreeSet<(Instant, usize)>,
    kept: Kept,
    /// Each with the slot of the attempt that it is attached to now.
    clients: FxHashMap<Id, (Client, Option<usize>)>,
    pub ended: Vec<Ended>,
}

impl Supervisor {
    pub fn new(
        poller: &Poller,
        state: &Path,
        logs: &Logs,
        incarnation: Incarnation,
        descriptors: Descriptors,
        subtree: Option<Subtree>,
    ) -> anyhow::Result<Self> {
        let ledger = process::Ledger::open(state, descriptors.slots() as usize + start::NOTIFICATION_SLOTS);
        Ok(Self {
            launcher: Launcher {
                poller: poller.clone(),
                logs: logs.clone(),
                ledger: ledger.with_context(|| format!("cannot write in {}", state.display()))?,
                accounts: process::Accounts::default(),
                nothing: File::open("/dev/null")?,
                incarnation,
                descriptors,
                subtree,
            },
            children: Children::open().context("cannot list this process's children: is /proc mounted?")?,
            waiting: VecDeque::new(),
            short_until: None,
            running: FxHashMap::default(),
            slots: FxHashMap::default(),
            roots: FxHashMap::default(),
            closing: FxHashSet::default(),
            timers: BTreeSet::new(),
            kept: Kept::default(),
            clients: FxHashMap::default(),
            ended: Vec::new(),
        })
    }

    pub fn has_attempts(&self) -> bool {
        !(self.running.is_empty() && self.waiting.is_empty())
    }

    /// Whether a client, or a process that a task left on purpose, would miss the runner.
    pub fn has_dependants(&self) -> bool {
        !(self.clients.is_empty() && self.kept.is_empty())
    }

    pub fn submit(&mut self, launch: Box<Launch>, now: Instant) {
        self.waiting.push_back(Waiting { launch, paused: false, since: now });
    }

    pub fn start_waiting(&mut self, now: Instant) {
        self.short_until.take_if(|until| *until <= now);
        let mut index = 0;
        while let Some(waiting) = self.waiting.get(index).filter(|_| self.short_until.is_none()) {
            let lacks_client = self.lacks_client(waiting);
            if waiting.paused || (lacks_client && now < waiting.since + CLIENT_PATIENCE) {
                index += 1;
            } else if let Some(waiting) = self.waiting.remove(index) {
                if lacks_client {
                    self.never_ran(&waiting.launch, Outcome::Cancelled, None, Some("no client attached to it".into()));
                } else {
                    self.start(waiting.launch, now);
                }
            }
        }
    }

    fn lacks_client(&self, waiting: &Waiting) -> bool {
        waiting.launch.attached && !self.clients.contains_key(&waiting.launch.attempt.task)
    }

    fn start(&mut self, launch: Box<Launch>, now: Instant) {
        let mut client = self.clients.get_mut(&launch.attempt.task).filter(|_| launch.attached);
        let started_at = Wall::now();
        match self.launcher.start(&launch, client.as_mut().map(|(client, _)| client), now) {
            Ok((slot, account, tree, capture)) => {
                if let Some((_, attached_to)) = client {
                    *attached_to = Some(slot);
                }
                let attempt = Attempt::new(launch, account, tree, started_at, now);
                self.slots.insert(attempt.launch.attempt, slot);
                self.roots.insert(attempt.first, slot);
                self.running.insert(slot, Running { attempt, capture, wake: None });
                self.change(slot, |_| {});
            }
            Err(error) if process::is_shortage(&error) => self.try_later(launch, now),
            Err(error) => {
                let message = format!("cannot start a process for {}: {error}", launch.owner);
                self.never_ran(&launch, Outcome::Spawn, Some(126), Some(message));
            }
        }
    }

    fn try_later(&mut self, launch: Box<Launch>, now: Instant) {
        self.waiting.push_front(Waiting { launch, paused: false, since: now });
        self.short_until = Some(now + SHORTAGE_PAUSE);
    }

    fn never_ran(&mut self, launch: &Launch, outcome: Outcome, exit_code: Option<i32>, message: Option<String>) {
        let end = End { exit_code, message, ..End::bare(Wall::now(), outcome) };
        let finished = Finished { attempt: launch.attempt, started_at: end.finished_at, end };
        self.publish(launch, Ended { finished, output: None, uncounted_cpu: Span::ZERO });
    }

    fn publish(&mut self, launch: &Launch, ended: Ended) {
        if let Some((client, _)) = self.clients.get_mut(&launch.attempt.task).filter(|_| launch.attached) {
            client.send(Tag::End, &launch.attempt.number.to_le_bytes());
        }
        self.ended.push(ended);
    }

    /// Every change to an attempt goes through here, so that its timer follows.
    fn change(&mut self, slot: usize, change: impl FnOnce(&mut Attempt)) {
        let Some(running) = self.running.get_mut(&slot) else { return };
        change(&mut running.attempt);
        if let Some(wake) = running.wake {
            self.timers.remove(&(wake, slot));
        }
        running.wake = running.attempt.next_wake();
        self.timers.extend(running.wake.map(|wake| (wake, slot)));
    }

    pub fn cancel(&mut self, id: AttemptId, now: Instant) {
        if let Some(&slot) = self.slots.get(&id) {
            self.change(slot, |attempt| attempt.end(Outcome::Cancelled, now));
        } else if let Some(index) = self.waiting.iter().position(|waiting| waiting.launch.attempt == id)
            && let Some(waiting) = self.waiting.remove(index)
        {
            self.never_ran(&waiting.launch, Outcome::Cancelled, None, None);
        }
    }

    pub fn set_paused(&mut self, id: AttemptId, paused: bool, now: Instant) {
        if let Some(&slot) = self.slots.get(&id) {
            self.change(slot, |attempt| attempt.set_paused(paused, now));
        } else if let Some(waiting) = self.waiting.iter_mut().find(|waiting| waiting.launch.attempt == id) {
            waiting.paused = paused;
        }
    }

    /// Ends those that run. The others never started, as the mark of a clean exit will say.
    pub fn stop(&mut self, now: Instant) {
        self.waiting.clear();
        for slot in Vec::from_iter(self.running.keys().copied()) {
            self.change(slot, |attempt| {
                attempt.end(Outcome::Lost, now);
                attempt.hurry(now + STOP_GRACE);
            });
        }
    }

    pub fn sample(&mut self) -> Vec<Spent> {
        self.running.values_mut().map(|running| running.attempt.sample()).collect()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let clientless = self.waiting.iter().filter(|waiting| !waiting.paused && self.lacks_client(waiting));
        let start = self.short_until.or_else(|| clientless.map(|waiting| waiting.since + CLIENT_PATIENCE).min());
        start.into_iter().chain(self.timers.first().map(|(wake, _)| *wake)).min()
    }

    pub fn tick(&mut self, now: Instant, scratch: &mut [u8]) {
        while let Some(&(_, slot)) = self.timers.first().filter(|(wake, _)| *wake <= now) {
            self.change(slot, |attempt| attempt.wake(now));
            self.finish_if_over(slot, now, scratch);
        }
    }

    fn finish_if_over(&mut self, slot: usize, now: Instant, scratch: &mut [u8]) {
        if !self.running.get(&slot).is_some_and(|running| running.attempt.is_over(now)) {
            return;
        }
        // One read empties a pipe.
        for tag in [Tag::Stdout, Tag::Stderr] {
            self.read(slot, tag, scratch);
        }
        let Some(Running { mut attempt, capture, wake }) = self.running.remove(&slot) else { return };
        let id = attempt.launch.attempt;
        wake.map(|wake| self.timers.remove(&(wake, slot)));
        self.slots.remove(&id);
        self.closing.remove(&slot);
        if let Some((_, attached_to)) = self.clients.get_mut(&id.task) {
            attached_to.take_if(|attached_to| *attached_to == slot);
        }
        let failure = self.launcher.ledger.entry(slot).failure();
        self.launcher.ledger.release(slot);
        match failure {
            Some(failure) if process::is_shortage(&failure.errno.into()) => self.try_later(attempt.launch, now),
            Some(failure) => {
                let (exit_code, message) = process::explain(failure, &attempt.launch, &attempt.account);
                self.never_ran(&attempt.launch, Outcome::Spawn, Some(exit_code), Some(message));
            }
            None => {
                let finished = Finished { attempt: id, started_at: attempt.started_at, end: attempt.conclude() };
                let uncounted_cpu = attempt.count(finished.end.cpu);
                let (output, pipes) = capture.into_parts();
                self.publish(&attempt.launch, Ended { finished, output: Some(output), uncounted_cpu });
                attempt.tree.roots.iter().for_each(|root| _ = self.roots.remove(root));
                self.kept.take(attempt.tree, pipes);
            }
        }
    }
}
