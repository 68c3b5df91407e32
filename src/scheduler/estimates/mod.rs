//! What an owner's earlier runs say about the next one.

use rustc_hash::FxHashMap;

use crate::model::{
    Change, Cpus, Digest, Duration, End, HistoryKey, Outcome, Requirements, RunStats, Size, SteadyTime,
};

/// Past this many, a quarter is forgotten.
const MOST: usize = 20_000;
/// A shorter run says little about CPUs, and a smaller change in run time is not worth a write.
const MOMENT: Duration = Duration(100_000);
const LITTLE_MEMORY: Size = Size(32 << 20);
/// Stands for all of an owner's tasks.
const ANY: u64 = 1;

/// What is expected of a task's next run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expectation {
    /// Stated, or learned from its name or command.
    pub run: Option<Duration>,
    /// Failing that, from its owner's other tasks, or its cap.
    pub rough_run: Option<Duration>,
    pub cpus: Cpus,
    pub memory: Size,
    /// `memory` comes from other tasks of its job or program, and so must not delay it once it is due.
    pub memory_is_guess: bool,
}

#[derive(Debug)]
struct History {
    stats: RunStats,
    stored: Option<RunStats>,
}

#[derive(Debug, Default)]
pub struct Estimates {
    entries: FxHashMap<Digest, History>,
    changes: Vec<Change>,
    /// A moving average over everyone's runs.
    typical: Option<Duration>,
}

fn key(owner: u64, history_key: u64) -> Digest {
    Digest((u128::from(owner) << 64 | u128::from(history_key)).to_le_bytes())
}

fn mean(stats: &RunStats) -> Option<Duration> {
    Some((stats.runs[0] + stats.runs[1]).scaled(0.5)).filter(|mean| *mean > Duration::ZERO)
}

fn differs(new: &RunStats, old: &RunStats) -> bool {
    let apart = |new: u64, old: u64, least: u64| new.abs_diff(old) > least.max(old / 4);
    apart(mean(new).unwrap_or_default().0, mean(old).unwrap_or_default().0, MOMENT.0)
        || apart(new.memory.0, old.memory.0, LITTLE_MEMORY.0)
        || new.cpus.max(Cpus::ONE) != old.cpus.max(Cpus::ONE)
}

impl Estimates {
    /// `owner` is the hash of the owner's name.
    pub fn expect(&self, owner: u64, requirements: &Requirements, history_key: HistoryKey) -> Expectation {
        let find = |history_key| self.entries.get(&key(owner, history_key)).map(|entry| &entry.stats);
        let own = find(history_key.name).or_else(|| find(history_key.command));
        let capped = |run: Duration| run.min(requirements.cap.unwrap_or(Duration::MAX));
        let run = requirements.estimate.or(own.and_then(mean)).map(capped);
        Expectation {
            run,
            rough_run: run.or_else(|| find(ANY).and_then(mean).map(capped)).or(requirements.cap),
            cpus: own.map_or(Cpus::ZERO, |stats| stats.cpus),
            memory: own.map_or(Size::ZERO, |stats| stats.memory),
            memory_is_guess: false,
        }
    }

    pub fn typical(&self) -> Option<Duration> {
        self.typical
    }

    pub fn learn(&mut self, owner: u64, history_key: HistoryKey, end: &End, now: SteadyTime) {
        if matches!(end.outcome, Outcome::Spawn | Outcome::Lost | Outcome::Cancelled) {
            return;
        }
        // A failure may have come early, so it shows only what the task needs at least.
        let whole = matches!(end.outcome, Outcome::Success | Outcome::Cap);
        let ran = end.ran.max(Duration(1));
        let cpus = if ran < MOMENT { 0.0 } else { (end.cpu.as_seconds() / ran.as_seconds()).round() };
        self.typical = Some(self.typical.map_or(ran, |typical| typical.scaled(0.75) + ran.scaled(0.25)));
        for history_key in
            [history_key.name, history_key.command, ANY].into_iter().filter(|history_key| *history_key != 0)
        {
            let digest = key(owner, history_key);
            let entry = self.entries.entry(digest).or_insert(History { stats: RunStats::default(), stored: None });
            let stats = &mut entry.stats;
            if whole {
                stats.runs = [ran, if stats.runs[0] == Duration::ZERO { ran } else { stats.runs[0] }];
            }
            // Too little memory costs more than too much, so one small run does not undo a large one.
            let kept = if whole { 0.5 } else { 1.0 };
            stats.memory = end.peak_memory.max(stats.memory.scaled(kept));
            stats.cpus = Cpus::from_count(cpus.max((stats.cpus.count() * kept).floor()));
            stats.updated = now;
            if differs(stats, &entry.stored.unwrap_or_default()) {
                entry.stored = Some(*stats);
                self.changes.push(Change::RunStats(digest, *stats));
            }
        }
        if self.entries.len() > MOST {
            self.forget();
        }
    }

    /// Each history is ranked among its owner's, and the lowest ranks go, so the owners who have most lose theirs. Those
    /// too trivial to have been stored rank last, so that a flood of tiny tasks displaces nothing of worth.
    fn forget(&mut self) {
        let owner = |digest: &Digest| u128::from_le_bytes(digest.0) >> 64;
        let worth = |(digest, entry): (&Digest, &History)| {
            (owner(digest), entry.stored.is_some(), entry.stats.updated, *digest)
        };
        let mut all: Vec<_> = self.entries.iter().map(worth).collect();
        all.sort_unstable();
        let ranked = all.chunk_by(|a, b| a.0 == b.0).flat_map(|owned| owned.iter().rev().enumerate());
        let mut ranked: Vec<_> = ranked.map(|(rank, &(_, stored, _, digest))| (rank, digest, stored)).collect();
        ranked.sort_unstable();
        for (_, digest, stored) in ranked.into_iter().rev().take(MOST / 4) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::WallTime;

    #[test]
    fn one_owners_many_commands_displace_only_their_own_oldest() {
        let mut estimates = Estimates::default();
        let end = End { ran: Duration::MINUTE, ..End::bare(WallTime(0), Outcome::Success) };
        let runs = [(7, 2)].into_iter().chain((2..2 * MOST as u64).map(|command| (8, command)));
        for ((owner, command), time) in runs.zip(0..) {
            estimates.learn(owner, HistoryKey { name: 0, command }, &end, SteadyTime(time));
        }
        let is_known = |owner, command| estimates.entries.contains_key(&key(owner, command));
        assert_eq!([is_known(7, 2), is_known(8, 2), is_known(8, 2 * MOST as u64 - 1)], [true, false, true]);
        assert!(estimates.entries.len() <= MOST);
    }
}
