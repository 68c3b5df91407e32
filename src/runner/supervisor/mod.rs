//! Every attempt that has been asked for and is not over.

mod capture;
mod crowding;
mod inputs;
mod orphans;
mod start;
mod streams;
mod throttles;

use std::{
    collections::{BTreeSet, VecDeque},
    fs::File,
    io,
    path::Path,
    rc::Rc,
    time::{Duration as StdDuration, Instant},
};

use anyhow::Context;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::capture::Destination;
use self::{capture::Capture, inputs::Inputs, orphans::KeptProcesses, start::Launcher, throttles::Throttles};
use super::{
    attempt::Attempt,
    crowding::MemoryGuard,
    load::Spent,
    output::{Client, Logs},
    poll::Poller,
    process::{self, Account, Accounts, Descriptors, Ledger, Spawner, Step, Subtree, procfs::Children},
};
use crate::{
    model::{AttemptId, Duration, End, Id, Incarnation, Outcome, WallTime},
    protocol::{
        runner::{Finished, Launch},
        stream::Tag,
    },
};

/// How long an attached attempt waits for its client.
const CLIENT_TIMEOUT: StdDuration = StdDuration::from_secs(30);
const SHORTAGE_PAUSE: StdDuration = StdDuration::from_millis(50);
/// How often attempts that wait for the user database are looked at.
const ACCOUNT_PAUSE: StdDuration = StdDuration::from_millis(250);
/// However long an attempt's own grace is, a runner that is told to stop waits no longer.
const STOP_GRACE: StdDuration = StdDuration::from_secs(30);

/// An attempt that is over, though its log may not be durable yet.
pub struct Ended {
    pub finished: Finished,
    pub output: Option<Destination>,
    pub uncounted_cpu: Duration,
}

struct Waiting {
    launch: Box<Launch>,
    since: Instant,
}

/// How an attempt's wait ends.
enum Next {
    Start(Rc<Account>),
    Fail(io::Error),
    GiveUp(Outcome, &'static str),
}

struct Running {
    attempt: Attempt,
    capture: Capture,
    /// Its entry in `timers`.
    wake: Option<Instant>,
}

pub struct Supervisor {
    launcher: Launcher,
    pub accounts: Accounts,
    children: Children,
    /// For their client, for the user database, or for descriptors or processes.
    waiting: VecDeque<Waiting>,
    short_until: Option<Instant>,
    check_accounts_at: Option<Instant>,
    /// By their slot in the spawner.
    running: FxHashMap<usize, Running>,
    slots: FxHashMap<AttemptId, usize>,
    roots: FxHashMap<Pid, usize>,
    /// Those whose first process has exited.
    closing: FxHashSet<usize>,
    timers: BTreeSet<(Instant, usize)>,
    throttles: Throttles,
    guard: MemoryGuard,
    kept: KeptProcesses,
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
        let ledger = Ledger::open(state, incarnation);
        Ok(Self {
            launcher: Launcher {
                poller: poller.clone(),
                logs: logs.clone(),
                ledger: ledger.with_context(|| format!("cannot open the ledger in {}", state.display()))?,
                spawner: Spawner::new(descriptors, descriptors.slots() as usize + start::NOTIFICATION_SLOTS)?,
                inputs: Inputs::default(),
                nothing: File::open("/dev/null")?,
                incarnation,
                descriptors,
                subtree,
            },
            accounts: Accounts::new(poller)?,
            children: Children::open().context("cannot list this process's children: is /proc mounted?")?,
            waiting: VecDeque::new(),
            short_until: None,
            check_accounts_at: None,
            running: FxHashMap::default(),
            slots: FxHashMap::default(),
            roots: FxHashMap::default(),
            closing: FxHashSet::default(),
            timers: BTreeSet::new(),
            throttles: Throttles::default(),
            guard: MemoryGuard::default(),
            kept: KeptProcesses::default(),
            clients: FxHashMap::default(),
            ended: Vec::new(),
        })
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        &mut self.launcher.ledger
    }

    pub fn inputs(&mut self) -> &mut Inputs {
        &mut self.launcher.inputs
    }

    pub fn has_attempts(&self) -> bool {
        !(self.running.is_empty() && self.waiting.is_empty())
    }

    /// Whether a client, or a process that a task left on purpose, would miss the runner.
    pub fn has_dependants(&self) -> bool {
        !(self.clients.is_empty() && self.kept.is_empty())
    }

    pub fn submit(&mut self, launch: Box<Launch>, now: Instant) {
        self.waiting.push_back(Waiting { launch, since: now });
    }

    pub fn start_waiting(&mut self, now: Instant) {
        self.short_until.take_if(|until| *until <= now);
        self.check_accounts_at = None;
        let mut index = 0;
        while index < self.waiting.len() && self.short_until.is_none() {
            let Some(next) = self.next_for(index, now) else {
                index += 1;
                continue;
            };
            let launch = self.waiting.remove(index).expect("the index is in range").launch;
            match next {
                Next::Start(account) => self.start(launch, account, now),
                Next::Fail(error) => self.could_not_start(&launch, &error),
                Next::GiveUp(outcome, why) => self.never_ran(&launch, outcome, None, Some(why.into())),
            }
        }
    }

    /// `None` means that the attempt goes on waiting.
    fn next_for(&mut self, index: usize, now: Instant) -> Option<Next> {
        let waiting = &self.waiting[index];
        let waited = now - waiting.since;
        if self.lacks_client(waiting) {
            return (waited >= CLIENT_TIMEOUT).then_some(Next::GiveUp(Outcome::Cancelled, "no client attached to it"));
        }
        match self.accounts.find(&waiting.launch.owner, now) {
            Ok(Some(account)) => Some(Next::Start(account)),
            Err(error) => Some(Next::Fail(error)),
            Ok(None) if waiting.launch.cap.is_some_and(|cap| waited >= StdDuration::from(cap)) => {
                Some(Next::GiveUp(Outcome::Cap, "it never started: the user database did not give its owner's account"))
            }
            Ok(None) => {
                self.check_accounts_at = Some(now + ACCOUNT_PAUSE);
                None
            }
        }
    }

    fn lacks_client(&self, waiting: &Waiting) -> bool {
        let client = self.clients.get(&waiting.launch.attempt.task);
        waiting.launch.attached && !client.is_some_and(|(client, _)| client.is_ready_for(&waiting.launch))
    }

    fn start(&mut self, launch: Box<Launch>, account: Rc<Account>, now: Instant) {
        let mut client = self.clients.get_mut(&launch.attempt.task).filter(|_| launch.attached);
        let started_at = WallTime::now();
        match self.launcher.start(&launch, &account, client.as_mut().map(|(client, _)| client)) {
            Ok((slot, tree, capture)) => {
                let mut attempt = Attempt::new(launch, account, tree, started_at, now);
                if let Some((client, attached_to)) = client {
                    (*attached_to, attempt.input) = (Some(slot), client.input_name.clone());
                }
                attempt.set_throttle(self.throttles.by_attempt.get(&attempt.launch.attempt).copied(), now);
                self.slots.insert(attempt.launch.attempt, slot);
                self.roots.insert(attempt.first, slot);
                self.running.insert(slot, Running { attempt, capture, wake: None });
                self.change(slot, |_| {});
                self.guard.start(now);
            }
            Err(error) if process::is_shortage(&error) => self.try_later(launch, now),
            Err(error) => self.could_not_start(&launch, &error),
        }
    }

    fn could_not_start(&mut self, launch: &Launch, error: &io::Error) {
        let message = format!("cannot start a process for {}: {error}", launch.owner);
        self.never_ran(launch, Outcome::Spawn, Some(126), Some(message));
    }

    fn try_later(&mut self, launch: Box<Launch>, now: Instant) {
        self.waiting.push_front(Waiting { launch, since: now });
        self.short_until = Some(now + SHORTAGE_PAUSE);
    }

    fn never_ran(&mut self, launch: &Launch, outcome: Outcome, exit_code: Option<i32>, message: Option<String>) {
        let end = End { exit_code, message, ..End::bare(WallTime::now(), outcome) };
        let finished = Finished { attempt: launch.attempt, started_at: end.finished_at, end };
        self.publish(launch, Ended { finished, output: None, uncounted_cpu: Duration::ZERO });
    }

    fn publish(&mut self, launch: &Launch, ended: Ended) {
        if let Some((client, _)) = self.clients.get_mut(&launch.attempt.task).filter(|(it, _)| it.is_for(launch)) {
            client.send(Tag::End, &launch.attempt.number.to_le_bytes());
        }
        self.throttles.by_attempt.remove(&launch.attempt);
        self.ended.push(ended);
    }

    /// Every change to an attempt goes through here, so that its timer follows.
    fn change(&mut self, slot: usize, change: impl FnOnce(&mut Attempt)) {
        let Some(running) = self.running.get_mut(&slot) else { return };
        change(&mut running.attempt);
        let before = std::mem::replace(&mut running.wake, running.attempt.next_wake());
        if before != running.wake {
            before.map(|wake| self.timers.remove(&(wake, slot)));
            self.timers.extend(running.wake.map(|wake| (wake, slot)));
        }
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
        let clientless = self.waiting.iter().filter(|waiting| self.lacks_client(waiting));
        let start = self.short_until.or_else(|| clientless.map(|waiting| waiting.since + CLIENT_TIMEOUT).min());
        let timer = self.timers.first().map(|(wake, _)| *wake);
        [start, self.check_accounts_at, timer, self.throttles.next_wake(), self.guard.due].into_iter().flatten().min()
    }

    pub fn tick(&mut self, now: Instant, scratch: &mut [u8]) {
        self.offer_spare_cpus(now);
        while let Some(&(_, slot)) = self.timers.first().filter(|(wake, _)| *wake <= now) {
            let attempts = self.running.len();
            self.change(slot, |attempt| attempt.wake(attempts, now));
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
        // An attempt that was being ended anyway keeps that outcome.
        match self.launcher.spawner.release(slot).filter(|_| !attempt.has_verdict()) {
            Some(failure) if failure.step == Step::Ledger || process::is_shortage(&failure.errno.into()) => {
                self.launcher.ledger.forget(id);
                if failure.step == Step::Ledger {
                    self.launcher.ledger.rewrite();
                }
                self.try_later(attempt.launch, now);
            }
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
