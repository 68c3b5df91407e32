//! One attempt from its first process's start to its last one's end: its clock, its limits and its outcome.

mod leftovers;
mod memory;
mod throttle;

use std::{
    collections::BTreeSet,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::ExitStatus,
    rc::Rc,
    time::{Duration as StdDuration, Instant},
};

use nix::unistd::Pid;

use self::{
    leftovers::{Activity, Sample, Watch},
    memory::Meter,
    throttle::{DeniedTime, Limiter},
};
use super::{
    crowding::{FASTEST_GROWTH, Trend},
    load::Spent,
    process::{Account, Exit, Tree, procfs},
};
use crate::{
    model::{Duration, End, Leftovers, Outcome, Size, Throttle, WallTime},
    protocol::runner::Launch,
};

/// How long processes may resist SIGKILL (stuck in the kernel, or run by sudo) before the attempt ends without them.
const UNKILLABLE: StdDuration = StdDuration::from_secs(5);
const KILL_AGAIN: StdDuration = StdDuration::from_millis(500);
/// The shortest and the longest time between two checks of memory. A young attempt is checked each time its age doubles.
const MEMORY_CHECKS: (StdDuration, StdDuration) = (StdDuration::from_millis(25), StdDuration::from_secs(1));
/// The attempts that are asleep take turns, so that together they are checked no more often than this.
const SLEEPER_CHECK: StdDuration = StdDuration::from_millis(1);
/// The cap of a throttled attempt keeps moving away, so it is checked no more often than this.
const THROTTLED_CAP_CHECK: StdDuration = StdDuration::from_millis(250);

pub struct Attempt {
    pub launch: Box<Launch>,
    pub account: Rc<Account>,
    pub tree: Tree,
    pub first: Pid,
    pub started_at: WallTime,
    /// If it has an attached client: the name of its standard input, and whether its output waits for that client.
    pub input: Option<PathBuf>,
    pub output_blocked: bool,
    /// How long it ran until its clock last stopped, and since when the clock runs.
    ran: StdDuration,
    since: Option<Instant>,
    throttle: Option<Throttle>,
    /// What applies the throttle, unless the attempt is paused or its first process has exited.
    slowing: Option<(Limiter, DeniedTime)>,
    /// The running time that throttles have cost it: in all, and since the last `Load` if it was throttled since.
    denied: StdDuration,
    unreported_denied: Option<StdDuration>,
    /// How the first process ended.
    status: Option<ExitStatus>,
    /// Why the runner is ending it.
    verdict: Option<Outcome>,
    /// When SIGKILL is next due, once it is being ended, and when it was first sent.
    kill_at: Option<Instant>,
    killed_at: Option<Instant>,
    check_memory_at: Instant,
    /// Its CPU time at the last such check.
    checked_cpu: Duration,
    reaped_cpu: Duration,
    counted_cpu: Duration,
    memory: Meter,
    pub trend: Trend,
    leftovers: Option<u32>,
    /// From the first process's exit until its leftovers have finished or are being ended.
    watch: Option<Watch>,
    /// What its owner is told about leftovers that were ended and may not have finished.
    cut_off: Option<String>,
}

impl Attempt {
    pub fn new(launch: Box<Launch>, account: Rc<Account>, tree: Tree, started_at: WallTime, now: Instant) -> Self {
        Self {
            launch,
            account,
            first: tree.roots[0],
            tree,
            started_at,
            input: None,
            output_blocked: false,
            ran: StdDuration::ZERO,
            since: Some(now),
            throttle: None,
            slowing: None,
            denied: StdDuration::ZERO,
            unreported_denied: None,
            status: None,
            verdict: None,
            kill_at: None,
            killed_at: None,
            check_memory_at: now + MEMORY_CHECKS.0,
            checked_cpu: Duration::ZERO,
            reaped_cpu: Duration::ZERO,
            counted_cpu: Duration::ZERO,
            memory: Meter::default(),
            trend: Trend::new(now),
            leftovers: None,
            watch: None,
            cut_off: None,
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
        (self.has_exited() && self.watch.is_none()) || self.verdict.is_some()
    }

    pub fn keeps_leftovers(&self) -> bool {
        self.launch.leftovers == Leftovers::Keep && self.verdict.is_none()
    }

    /// Whether the memory guard may pause it.
    pub fn is_pausable(&self) -> bool {
        self.launch.pausable && self.launch.memory_limit.is_none() && !self.is_ending()
    }

    pub fn is_paused(&self) -> bool {
        self.since.is_none() && !self.is_ending()
    }

    /// Stops all its processes and its clock, however idle the CPUs are. A throttle applies again afterwards.
    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        if !self.is_ending() && paused == self.since.is_some() {
            self.stop_slowing(now);
            self.tree.set_paused(paused);
            self.set_clock(!paused, now);
            self.watch = self.watch.take().map(|_| Watch::new(self.launch.kill_grace, now));
            self.set_throttle(self.throttle, now);
        }
    }

    /// Leftovers are not slowed, since they are judged by what they do.
    pub fn set_throttle(&mut self, throttle: Option<Throttle>, now: Instant) {
        self.stop_slowing(now);
        self.throttle = throttle.filter(|_| !self.has_exited() && !self.is_ending());
        if let Some(throttle) = self.throttle.filter(|_| self.since.is_some()) {
            let limiter = Limiter::new(throttle, self.launch.cpus, &mut self.tree, now);
            self.slowing = Some((limiter, DeniedTime::start(&mut self.tree, now)));
        }
    }

    fn stop_slowing(&mut self, now: Instant) {
        self.count_denied(now);
        if let Some((limiter, _)) = self.slowing.take() {
            limiter.remove(&mut self.tree, now);
        }
    }

    /// Nothing unless it is being slowed.
    pub fn limiter(&mut self) -> Option<(&mut Limiter, &mut Tree)> {
        let (limiter, _) = self.slowing.as_mut().filter(|(limiter, _)| limiter.is_effective())?;
        Some((limiter, &mut self.tree))
    }

    fn count_denied(&mut self, now: Instant) {
        if let Some((_, denied)) = &mut self.slowing {
            let denied = denied.count(self.launch.cpus, &mut self.tree, now);
            self.denied += denied;
            *self.unreported_denied.get_or_insert_default() += denied;
        }
    }

    pub fn take_denied(&mut self, now: Instant) -> Option<StdDuration> {
        self.count_denied(now);
        self.unreported_denied.take()
    }

    fn set_clock(&mut self, running: bool, now: Instant) {
        self.ran = self.age(now);
        self.since = running.then_some(now);
    }

    /// Pauses left out.
    fn age(&self, now: Instant) -> StdDuration {
        self.ran + self.since.map_or(StdDuration::ZERO, |since| now - since)
    }

    /// Once the first process has exited its result stands, unless this cuts leftovers off at their work.
    pub fn end(&mut self, verdict: Outcome, now: Instant) {
        if !self.is_ending() {
            let was_paused = self.since.is_none();
            self.set_throttle(None, now);
            self.set_paused(false, now);
            match self.judge_leftovers(now) {
                Some(_) if was_paused => self.cut_off_leftovers(Activity::Working, Some(verdict), now),
                Some((activity, _)) => self.cut_off_leftovers(activity, Some(verdict), now),
                None => {
                    self.verdict = Some(verdict);
                    self.terminate(now);
                }
            }
        }
    }

    fn judge_leftovers(&mut self, now: Instant) -> Option<(Activity, bool)> {
        self.watch.as_ref()?;
        let (pids, (cpu, _)) = (self.tree.members(), self.measure(now));
        let sample = Sample::take(&pids, cpu, self.input.as_deref(), self.output_blocked, now);
        Some(self.watch.as_mut()?.judge(sample))
    }

    /// `verdict` becomes the outcome if they are at work.
    fn cut_off_leftovers(&mut self, activity: Activity, verdict: Option<Outcome>, now: Instant) {
        let names = BTreeSet::from_iter(self.tree.members().into_iter().filter_map(procfs::name));
        let names = Vec::from_iter(names.into_iter().take(5)).join(", ");
        let state = if activity == Activity::Working { "were still at work" } else { "may not have finished" };
        self.cut_off = (activity != Activity::Idle).then(|| {
            format!(
                "processes that it left ({names}) {state} when they were ended; have the command wait for them, \
                 raise `kill_grace`, or set `leftovers` to `keep`"
            )
        });
        self.verdict = verdict.filter(|_| activity == Activity::Working);
        self.stop_watching(now);
        self.terminate(now);
    }

    fn stop_watching(&mut self, now: Instant) {
        self.watch = None;
        self.set_clock(false, now);
    }

    /// Cuts the grace short.
    pub fn hurry(&mut self, latest: Instant) {
        self.kill_at = self.kill_at.map(|at| at.min(latest));
    }

    fn terminate(&mut self, now: Instant) {
        self.kill_at.get_or_insert(now + StdDuration::from(self.launch.kill_grace));
        if self.killed_at.is_some() { self.tree.kill() } else { self.tree.terminate() }
    }

    fn kill(&mut self, now: Instant) {
        self.set_throttle(None, now);
        self.tree.kill();
        self.killed_at.get_or_insert(now);
        self.kill_at = Some(now + KILL_AGAIN);
    }

    fn cap_at(&self) -> Option<Instant> {
        let cap = StdDuration::from(self.launch.cap.filter(|_| !self.is_ending())?).saturating_add(self.denied);
        self.since?.checked_add(cap.saturating_sub(self.ran))
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let checks = [Some(self.check_memory_at), self.watch.as_ref().map(|watch| watch.due)];
        let deadlines = [self.cap_check_at(), self.kill_at, self.limiter_wake()];
        checks.map(|check| self.since.and(check)).into_iter().chain(deadlines).flatten().min()
    }

    fn cap_check_at(&self) -> Option<Instant> {
        let earliest = self.slowing.as_ref().map(|(_, denied)| denied.counted_at + THROTTLED_CAP_CHECK);
        self.cap_at().map(|at| at.max(earliest.unwrap_or(at)))
    }

    fn limiter_wake(&self) -> Option<Instant> {
        self.slowing.as_ref()?.0.next_wake()
    }

    /// `attempts` is how many are running.
    pub fn wake(&mut self, attempts: usize, now: Instant) {
        let due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        if due(self.cap_at()) {
            self.count_denied(now);
            if due(self.cap_at()) {
                self.end(Outcome::Cap, now);
            }
        }
        if due(self.limiter_wake())
            && let Some((limiter, tree)) = self.limiter()
        {
            limiter.wake(tree, now);
        }
        if due(self.since.and(self.watch.as_ref()).map(|watch| watch.due))
            && let Some((activity, true)) = self.judge_leftovers(now)
        {
            let has_succeeded = self.status.is_some_and(|status| status.success());
            self.cut_off_leftovers(activity, has_succeeded.then_some(Outcome::Leftovers), now);
        }
        if due(Some(self.check_memory_at)) {
            self.check_memory(attempts, now);
        }
        if due(self.kill_at) {
            self.kill(now);
        }
    }

    fn check_memory(&mut self, attempts: usize, now: Instant) {
        let (began, limit, (cpu, memory)) = (Instant::now(), self.sampled_limit(), self.measure(now));
        let safe_for = StdDuration::from_secs_f64((limit - memory).0 as f64 / FASTEST_GROWTH);
        let has_slept = std::mem::replace(&mut self.checked_cpu, cpu) == cpu;
        let safe_for = if has_slept { safe_for.max(SLEEPER_CHECK * attempts as u32) } else { safe_for };
        // Measuring a large tree is slow, and must not become all that the runner does.
        let pause = self.age(now).min(safe_for).clamp(MEMORY_CHECKS.0, MEMORY_CHECKS.1).max(began.elapsed() * 4);
        self.check_memory_at = now + pause;
        if memory > limit {
            self.verdict = self.verdict.or((!self.is_ending()).then_some(Outcome::Memory));
            if self.watch.is_some() {
                self.stop_watching(now);
            }
            self.kill(now);
        }
    }

    /// The limit on memory that no cgroup enforces.
    fn sampled_limit(&self) -> Size {
        self.launch.memory_limit.filter(|_| self.tree.memory_cgroup().is_none()).unwrap_or(Size::MAX)
    }

    /// CPU time so far, and memory now.
    pub fn measure(&mut self, now: Instant) -> (Duration, Size) {
        let (cpu, memory) = self.read_usage(now);
        self.trend.record(cpu, memory, now);
        (cpu, memory)
    }

    fn read_usage(&mut self, now: Instant) -> (Duration, Size) {
        if let Some(cgroup) = self.tree.memory_cgroup() {
            let cpu = cgroup.cpu();
            return (cpu, self.memory.sample_cgroup(cgroup, cpu, now));
        }
        let (cpu, mut stats, limit) = (self.tree.cpu(), self.tree.last_stats().to_vec(), self.sampled_limit());
        // Until the first process has become the program, the memory that it shows is the runner's.
        stats.retain(|(pid, stat)| *pid != self.first || !stat.forked);
        let reaped = if self.tree.cgroup.is_some() { Duration::ZERO } else { self.reaped_cpu };
        (reaped + cpu, self.memory.sample_processes(&stats, cpu, limit, now))
    }

    pub fn sample(&mut self) -> Spent {
        let now = Instant::now();
        let (cpu, memory) = self.measure(now);
        if self.sampled_limit() == Size::MAX && self.age(now) > MEMORY_CHECKS.1 {
            // For as long as load is sampled, that makes the checks needless.
            self.check_memory_at = now + MEMORY_CHECKS.1 * 2;
        }
        (self.launch.attempt, self.count(cpu), memory)
    }

    /// The part of `cpu` that no sample has counted.
    pub fn count(&mut self, cpu: Duration) -> Duration {
        let fresh = cpu - self.counted_cpu;
        self.counted_cpu += fresh;
        fresh
    }

    pub fn reaped(&mut self, exit: &Exit, now: Instant) {
        self.tree.roots.retain(|root| *root != exit.pid);
        self.reaped_cpu += exit.cpu;
        self.memory.reaped(exit);
        if exit.pid == self.first && !self.has_exited() {
            self.set_throttle(None, now);
            self.set_paused(false, now);
            self.status = Some(exit.status);
            self.watch = Some(Watch::new(self.launch.kill_grace, now));
        }
        if self.watch.is_some() {
            if let Some((cgroup, limit)) = self.tree.memory_cgroup().zip(self.launch.memory_limit)
                && cgroup.ran_out_of_memory()
            {
                self.memory.record(limit);
                self.verdict.get_or_insert(Outcome::Memory);
            }
            if self.verdict.is_some() || self.keeps_leftovers() {
                self.stop_watching(now);
            }
        }
    }

    /// Deals with what the first process left, once the orphans are among the roots.
    pub fn end_leftovers(&mut self, now: Instant) {
        if self.has_exited() && self.tree.roots.is_empty() {
            self.stop_watching(now);
        } else if self.has_exited() {
            if self.verdict.is_none() && self.leftovers.is_none() {
                self.leftovers = Some(self.tree.stats().iter().filter(|(_, stat)| !stat.dead).count() as u32);
            }
            if self.watch.is_none() && !self.keeps_leftovers() {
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
            (Outcome::Cap | Outcome::Cancelled, _) => None,
            _ => self.cut_off.clone(),
        };
        let cgroup = self.tree.cgroup.as_ref();
        End {
            exit_code,
            signal,
            ran: self.age(Instant::now()).saturating_sub(self.denied).into(),
            cpu: cgroup.map_or(self.reaped_cpu.max(self.counted_cpu), |cgroup| cgroup.cpu()),
            peak_memory: self.memory.peak(cgroup),
            leftovers: self.leftovers.unwrap_or(0),
            message,
            ..End::bare(WallTime::now(), outcome)
        }
    }
}
