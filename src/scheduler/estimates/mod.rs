//! What an owner's earlier runs say about the next one.

mod jobs;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use self::jobs::JobMemory;
use crate::model::{
    Change, Cpus, Digest, Duration, End, HistoryKey, Outcome, Requirements, RunStats, Size, SteadyTime,
};

/// Past this many, a quarter is evicted.
const MAX_ENTRIES: usize = 20_000;
/// A shorter run says little about CPUs, and a smaller change in run time is not worth a write.
const SHORT_RUN: Duration = Duration(100_000);
const LITTLE_MEMORY: Size = Size(32 << 20);
/// The key of the history that all of an owner's tasks share.
const ALL_TASKS: u64 = 1;

/// What is expected of a task's next run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expectation {
    /// Stated, or learned from its name or command.
    pub run: Option<Duration>,
    /// Failing that, from other runs of its program, from its owner's other tasks, or its cap.
    pub rough_run: Option<Duration>,
    pub cpus: Cpus,
    pub memory: Size,
    /// `memory` comes from other tasks of its job or program, and so must not delay it once it is due.
    pub memory_is_guess: bool,
}

#[derive(Clone, Debug, Default)]
struct History {
    stats: RunStats,
    stored: Option<RunStats>,
}

#[derive(Clone, Debug, Default)]
pub struct Estimates {
    entries: FxHashMap<Digest, History>,
    jobs: JobMemory,
    changes: Vec<Change>,
    /// A moving average over everyone's runs.
    typical: Option<Duration>,
}

fn key(owner: u64, history_key: u64) -> Digest {
    Digest((u128::from(owner) << 64 | u128::from(history_key)).to_le_bytes())
}

/// Zero without a program.
fn program_key(history_key: HistoryKey) -> u64 {
    u64::from(history_key.program) << 32
}

fn mean(stats: &RunStats) -> Option<Duration> {
    Some((stats.runs[0] + stats.runs[1]).scaled(0.5)).filter(|mean| *mean > Duration::ZERO)
}

fn differs(new: &RunStats, old: &RunStats) -> bool {
    let apart = |new: u64, old: u64, least: u64| new.abs_diff(old) > least.max(old / 4);
    apart(mean(new).unwrap_or_default().0, mean(old).unwrap_or_default().0, SHORT_RUN.0)
        || apart(new.memory.0, old.memory.0, LITTLE_MEMORY.0)
        || new.cpus.max(Cpus::ONE) != old.cpus.max(Cpus::ONE)
}

fn is_trivial(stats: &RunStats) -> bool {
    !differs(stats, &RunStats::default())
}

impl Estimates {
    /// `owner` is the hash of the owner's name.
    pub fn expect(&self, owner: u64, requirements: &Requirements, history_key: HistoryKey) -> Expectation {
        let find = |history_key| self.entries.get(&key(owner, history_key)).map(|entry| &entry.stats);
        let own = find(history_key.name).or_else(|| find(history_key.command));
        let capped = |run: Duration| run.min(requirements.cap.unwrap_or(Duration::MAX));
        let run = requirements.estimate.or(own.and_then(mean)).map(capped);
        let program = find(program_key(history_key));
        let similar_run = || program.and_then(mean).or_else(|| find(ALL_TASKS).and_then(mean));
        let memory = own.or(program).map_or_else(|| self.jobs.get(history_key.job), |stats| stats.memory);
        Expectation {
            run,
            rough_run: run.or_else(|| similar_run().map(capped)).or(requirements.cap),
            cpus: own.map_or(Cpus::ZERO, |stats| stats.cpus),
            memory,
            memory_is_guess: requirements.memory.is_none() && own.is_none() && memory > Size::ZERO,
        }
    }

    pub fn typical(&self) -> Option<Duration> {
        self.typical
    }

    /// Expects at least the `memory` that an unfinished task uses of the other tasks of its program and its job.
    pub fn observe(&mut self, owner: u64, history_key: HistoryKey, memory: Size) {
        self.jobs.update(history_key.job, memory, 1.0);
        if history_key.program != 0 && memory > LITTLE_MEMORY {
            let stats = &mut self.entries.entry(key(owner, program_key(history_key))).or_default().stats;
            stats.memory = stats.memory.max(memory);
            self.evict();
        }
    }

    pub fn learn(&mut self, owner: u64, history_key: HistoryKey, end: &End, now: SteadyTime) {
        if matches!(end.outcome, Outcome::Spawn | Outcome::Lost | Outcome::Cancelled) {
            return self.observe(owner, history_key, end.peak_memory);
        }
        // A failure may have come early, so it shows only what the task needs at least.
        let is_complete = matches!(end.outcome, Outcome::Success | Outcome::Cap);
        // Too little memory costs more than too much, so one small run does not undo a large one.
        let kept = if is_complete { 0.5 } else { 1.0 };
        self.jobs.update(history_key.job, end.peak_memory, kept);
        let ran = end.ran.max(Duration(1));
        let cpus = if ran < SHORT_RUN { 0.0 } else { (end.cpu.as_seconds() / ran.as_seconds()).round() };
        self.typical = Some(self.typical.map_or(ran, |typical| typical.scaled(0.75) + ran.scaled(0.25)));
        let keys = [history_key.name, history_key.command, program_key(history_key), ALL_TASKS];
        for digest in keys.into_iter().filter(|hash| *hash != 0).map(|hash| key(owner, hash)) {
            // A very short run is worth a write if it may well be repeated, and is not one of a flood.
            let may_recur = history_key.name != 0 || self.entries.contains_key(&digest);
            let stores_any_run = may_recur && self.entries.len() < MAX_ENTRIES / 2;
            let entry = self.entries.entry(digest).or_default();
            let stats = &mut entry.stats;
            if is_complete {
                stats.runs = [ran, if stats.runs[0] == Duration::ZERO { ran } else { stats.runs[0] }];
            }
            stats.memory = end.peak_memory.max(stats.memory.scaled(kept));
            stats.cpus = Cpus::from_count(cpus.max((stats.cpus.count() * kept).floor()));
            stats.updated = now;
            if entry.stored.map_or(stores_any_run || !is_trivial(stats), |stored| differs(stats, &stored)) {
                entry.stored = Some(*stats);
                self.changes.push(Change::RunStats(digest, *stats));
            }
        }
        self.evict();
    }

    /// Keeps the table within `MAX_ENTRIES`. The owners who have most entries lose their oldest. Trivial entries go
    /// first, so that a flood of tiny tasks displaces nothing useful.
    fn evict(&mut self) {
        if self.entries.len() <= MAX_ENTRIES {
            return;
        }
        let owner = |digest: &Digest| u128::from_le_bytes(digest.0) >> 64;
        let sort_key = |(digest, entry): (&Digest, &History)| {
            (owner(digest), !is_trivial(&entry.stats), entry.stats.updated, *digest, entry.stored.is_some())
        };
        let mut all: Vec<_> = self.entries.iter().map(sort_key).collect();
        all.sort_unstable();
        let ranked = all.chunk_by(|a, b| a.0 == b.0).flat_map(|owned| owned.iter().rev().enumerate());
        let mut ranked: Vec<_> = ranked.map(|(rank, &(.., digest, stored))| (rank, digest, stored)).collect();
        ranked.sort_unstable();
        for (_, digest, stored) in ranked.into_iter().rev().take(MAX_ENTRIES / 4) {
            self.entries.remove(&digest);
            self.changes.extend(stored.then_some(Change::RemoveRunStats(digest)));
        }
    }

    pub fn restore(&mut self, digest: Digest, stats: RunStats) {
        self.entries.insert(digest, History { stats, stored: Some(stats) });
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }
}
