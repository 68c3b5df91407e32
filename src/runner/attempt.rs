//! One attempt from its first process's start to its last one's end: its clock, its limits and its outcome.

use std::{
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    rc::Rc,
    time::{Duration, Instant},
};

use nix::unistd::Pid;

use super::{
    load::Spent,
    process::{Account, Exit, Tree, procfs},
};
use crate::{
    model::{End, Leftovers, Outcome, Size, Span, Wall},
    protocol::runner::Launch,
};

/// How long processes may resist SIGKILL (stuck in the kernel, or run by sudo) before the attempt ends without them.
const UNKILLABLE: Duration = Duration::from_secs(5);
const KILL_AGAIN: Duration = Duration::from_millis(500);
/// With no cgroup, memory is looked at about as often as a task that takes this much a second could reach its limit.
const FASTEST_GROWTH: f64 = (4_u64 << 30) as f64;
const MEMORY_CHECKS: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));

pub struct Attempt {
    pub launch: Box<Launch>,
    pub account: Rc<Account>,
    pub tree: Tree,
    pub first: Pid,
    pub started_at: Wall,
    /// How long it ran until its clock last stopped, and since when the clock runs.
    ran: Duration,
    since: Option<Instant>,
    /// How the first process ended.
    status: Option<ExitStatus>,
    /// Why the runner is ending it.
    verdict: Option<Outcome>,
    /// When SIGKILL is next due, once it is being ended, and when it was first sent.
    kill_at: Option<Instant>,
    killed_at: Option<Instant>,
    check_memory_at: Option<Instant>,
    reaped_cpu: Span,
    counted_cpu: Span,
    peak_memory: Size,
    leftovers: Option<u32>,
}

impl Attempt {
    pub fn new(launch: Box<Launch>, account: Rc<Account>, tree: Tree, started_at: Wall, now: Instant) -> Self {
        let polled = launch.memory_limit.is_some() && tree.memory_cgroup().is_none();
        Self {
            launch,
            account,
            first: tree.roots[0],
            tree,
            started_at,
            ran: Duration::ZERO,
            since: Some(now),
            status: None,
            verdict: None,
            kill_at: None,
            killed_at: None,
            check_memory_at: polled.then(|| now + MEMORY_CHECKS.0),
            reaped_cpu: Span::ZERO,
            counted_cpu: Span::ZERO,
            peak_memory: Size::ZERO,
            leftovers: None,
        }
    }

    pub fn has_exited(&self) -> bool {
        self.status.is_some()
    }

    /// Whether the runner has decided to end it.
    pub fn has_verdict(&self) -> bool {
        self.verdict.is_some()
    }

    pub fn is_ending(&self) -> bool {
        self.has_exited() || self.verdict.is_some()
    }

    pub fn keeps_leftovers(&self) -> bool {
        self.launch.leftovers == Leftovers::Keep && self.verdict.is_none()
    }

    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        if !self.is_ending() && paused == self.since.is_some() {
            self.tree.set_paused(paused);
            self.set_clock(!paused, now);
        }
    }

    fn set_clock(&mut self, running: bool, now: Instant) {
        self.ran += self.since.map_or(Duration::ZERO, |since| now - since);
        self.since = running.then_some(now);
    }

    /// Does nothing to one that has exited: its result stands.
    pub fn end(&mut self, verdict: Outcome, now: Instant) {
        if !self.is_ending() {
            self.set_paused(false, now);
            self.verdict = Some(verdict);
            self.terminate(now);
        }
    }

    /// Cuts the grace short.
    pub fn hurry(&mut self, latest: Instant) {
        self.kill_at = self.kill_at.map(|at| at.min(latest));
    }

    fn terminate(&mut self, now: Instant) {
        self.kill_at.get_or_insert(now + Duration::from(self.launch.kill_grace));
        if self.killed_at.is_some() { self.tree.kill() } else { self.tree.terminate() }
    }

    fn kill(&mut self, now: Instant) {
        self.tree.kill();
        self.killed_at.get_or_insert(now);
        self.kill_at = Some(now + KILL_AGAIN);
    }

    fn cap_at(&self) -> Option<Instant> {
        let left = Duration::from(self.launch.cap.filter(|_| !self.is_ending())?).saturating_sub(self.ran);
        self.since?.checked_add(left)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        [self.cap_at(), self.kill_at, self.since.and(self.check_memory_at)].into_iter().flatten().min()
    }

    pub fn wake(&mut self, now: Instant) {
        let due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        if due(self.cap_at()) {
            self.end(Outcome::Cap, now);
        }
        if let Some(limit) = self.launch.memory_limit.filter(|_| due(self.check_memory_at)) {
            let (_, memory) = self.measure();
            let safe_for = Duration::from_secs_f64((limit - memory).0 as f64 / FASTEST_GROWTH);
            // Measuring a large tree is slow, and must not become all that the runner does.
            let pause = safe_for.clamp(MEMORY_CHECKS.0, MEMORY_CHECKS.1).max(now.elapsed() * 4);
            self.check_memory_at = Some(now + pause);
            // Until its first process has become the program, the memory that it shows is the runner's.
            if memory > limit && (self.has_exited() || procfs::has_executed(self.first)) {
                self.verdict = self.verdict.or((!self.has_exited()).then_some(Outcome::Memory));
                self.kill(now);
            }
        }
        if due(self.kill_at) {
            self.kill(now);
        }
    }

    fn measure(&mut self) -> (Span, Size) {
        let (cpu, memory) = self.tree.measure(self.reaped_cpu, self.launch.memory_limit.unwrap_or(Size::MAX));
        self.peak_memory = self.peak_memory.max(memory);
        (cpu, memory)
    }

    pub fn sample(&mut self) -> Spent {
        let (cpu, memory) = self.measure();
        (self.launch.attempt, self.count(cpu), memory)
    }

    /// The part of `cpu` that no sample has counted.
    pub fn count(&mut self, cpu: Span) -> Span {
        let fresh = cpu - self.counted_cpu;
        self.counted_cpu += fresh;
        fresh
    }

    pub fn reaped(&mut self, exit: &Exit, now: Instant) {
        self.tree.roots.retain(|root| *root != exit.pid);
        self.reaped_cpu += exit.cpu;
        self.peak_memory = self.peak_memory.max(exit.peak_memory);
        if exit.pid == self.first && !self.has_exited() {
            self.set_paused(false, now);
            self.set_clock(false, now);
            self.status = Some(exit.status);
            let cgroup = self.tree.cgroup.as_ref().filter(|_| self.launch.memory_limit.is_some());
            self.verdict = self.verdict.or(cgroup.filter(|group| group.ran_out_of_memory()).map(|_| Outcome::Memory));
        }
    }

    /// Deals with what the first process left, once the orphans are among the roots.
    pub fn end_leftovers(&mut self, now: Instant) {
        if self.has_exited() && !self.tree.roots.is_empty() {
            if self.verdict.is_none() && self.leftovers.is_none() {
                self.leftovers =
                    Some(self.tree.members().into_iter().filter(|pid| procfs::is_alive(*pid)).count() as u32);
            }
            if !self.keeps_leftovers() {
                self.terminate(now);
            }
        }
    }

    pub fn is_over(&self, now: Instant) -> bool {
        let given_up = self.killed_at.is_some_and(|at| now >= at + UNKILLABLE);
        given_up || (self.has_exited() && (self.tree.roots.is_empty() || self.keeps_leftovers()))
    }

    pub fn conclude(&self) -> End {
        // A first process that is stuck in the kernel has no status.
        let (exit_code, signal) = self.status.map_or((None, None), |status| (status.code(), status.signal()));
        let outcome = self.verdict.unwrap_or(match exit_code {
            Some(0) => Outcome::Success,
            Some(_) => Outcome::Exit,
            None => Outcome::Signal,
        });
        let message = match (outcome, self.launch.memory_limit) {
            _ if !self.tree.roots.is_empty() && !self.keeps_leftovers() => {
                let pids: Vec<_> = self.tree.roots.iter().map(Pid::to_string).collect();
                Some(format!("it left processes that could not be killed: {}", pids.join(", ")))
            }
            (Outcome::Memory, Some(limit)) => Some(format!("it used more than the {limit} of memory that it stated")),
            (Outcome::Lost, _) => Some("the runner was stopped under it".into()),
            _ => None,
        };
        let cgroup = self.tree.cgroup.as_ref();
        End {
            exit_code,
            signal,
            ran: (self.ran + self.since.map_or(Duration::ZERO, |since| since.elapsed())).into(),
            cpu: cgroup.map_or(self.reaped_cpu.max(self.counted_cpu), |cgroup| cgroup.cpu()),
            peak_memory: self.peak_memory.max(cgroup.map_or(Size::ZERO, |cgroup| cgroup.peak_memory())),
            leftovers: self.leftovers.unwrap_or(0),
            message,
            ..End::bare(Wall::now(), outcome)
        }
    }
}
