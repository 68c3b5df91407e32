//! What an owner's earlier runs say about the next one.

use rustc_hash::FxHashMap;

use crate::model::{Change, Cpus, Digest, End, Kind, Lesson, Outcome, Size, Span, Terms, Time};

/// Past this many, a quarter is forgotten.
const MOST: usize = 20_000;
/// A shorter run says little about CPUs, and a smaller change in run time is not worth a write.
const MOMENT: Span = Span(100_000);
const LITTLE_MEMORY: Size = Size(32 << 20);
/// Stands for all of an owner's tasks.
const ANY: u64 = 1;

/// What is expected of a task's next run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expectation {
    /// Stated, or learned from its name or command.
    pub run: Option<Span>,
    /// Failing that, from its owner's other tasks, or its cap.
    pub rough_run: Option<Span>,
    pub cpus: Cpus,
    pub memory: Size,
}

#[derive(Debug)]
struct Entry {
    lesson: Lesson,
    stored: Option<Lesson>,
}

#[derive(Debug, Default)]
pub struct Lessons {
    entries: FxHashMap<Digest, Entry>,
    changes: Vec<Change>,
    /// A moving average over everyone's runs.
    typical: Option<Span>,
}

fn key(owner: u64, kind: u64) -> Digest {
    Digest((u128::from(owner) << 64 | u128::from(kind)).to_le_bytes())
}

fn mean(lesson: &Lesson) -> Option<Span> {
    Some((lesson.runs[0] + lesson.runs[1]).scaled(0.5)).filter(|mean| *mean > Span::ZERO)
}

fn differs(new: &Lesson, old: &Lesson) -> bool {
    let apart = |new: u64, old: u64, least: u64| new.abs_diff(old) > least.max(old / 4);
    apart(mean(new).unwrap_or_default().0, mean(old).unwrap_or_default().0, MOMENT.0)
        || apart(new.memory.0, old.memory.0, LITTLE_MEMORY.0)
        || new.cpus.max(Cpus::ONE) != old.cpus.max(Cpus::ONE)
}

impl Lessons {
    /// `owner` is the hash of the owner's name.
    pub fn expect(&self, owner: u64, terms: &Terms, kind: Kind) -> Expectation {
        let find = |kind| self.entries.get(&key(owner, kind)).map(|entry| &entry.lesson);
        let own = find(kind.name).or_else(|| find(kind.command));
        let capped = |run: Span| run.min(terms.cap.unwrap_or(Span::MAX));
        let run = terms.estimate.or(own.and_then(mean)).map(capped);
        Expectation {
            run,
            rough_run: run.or_else(|| find(ANY).and_then(mean).map(capped)).or(terms.cap),
            cpus: own.map_or(Cpus::ZERO, |lesson| lesson.cpus),
            memory: own.map_or(Size::ZERO, |lesson| lesson.memory),
        }
    }

    pub fn typical(&self) -> Option<Span> {
        self.typical
    }

    pub fn learn(&mut self, owner: u64, kind: Kind, end: &End, now: Time) {
        if matches!(end.outcome, Outcome::Spawn | Outcome::Lost | Outcome::Cancelled) {
            return;
        }
        // A failure may have come early, so it shows only what the task needs at least.
        let whole = matches!(end.outcome, Outcome::Success | Outcome::Cap);
        let ran = end.ran.max(Span(1));
        let cpus = if ran < MOMENT { 0.0 } else { (end.cpu.as_seconds() / ran.as_seconds()).round() };
        self.typical = Some(self.typical.map_or(ran, |typical| typical.scaled(0.75) + ran.scaled(0.25)));
        for kind in [kind.name, kind.command, ANY].into_iter().filter(|kind| *kind != 0) {
            let digest = key(owner, kind);
            let entry = self.entries.entry(digest).or_insert(Entry { lesson: Lesson::default(), stored: None });
            let lesson = &mut entry.lesson;
            if whole {
                lesson.runs = [ran, if lesson.runs[0] == Span::ZERO { ran } else { lesson.runs[0] }];
            }
            // Too little memory costs more than too much, so one small run does not undo a large one.
            let kept = if whole { 0.5 } else { 1.0 };
            lesson.memory = end.peak_memory.max(lesson.memory.scaled(kept));
            lesson.cpus = Cpus::from_count(cpus.max((lesson.cpus.count() * kept).floor()));
            lesson.updated = now;
            if differs(lesson, &entry.stored.unwrap_or_default()) {
                entry.stored = Some(*lesson);
                self.changes.push(Change::Lesson(digest, *lesson));
            }
        }
        if self.entries.len() > MOST {
            self.forget();
        }
    }

    /// Each lesson is ranked among its owner's, and the lowest ranks go, so the owners who have most lose theirs. Those
    /// too trivial to have been stored rank last, so that a flood of tiny tasks displaces nothing of worth.
    fn forget(&mut self) {
        let owner = |digest: &Digest| u128::from_le_bytes(digest.0) >> 64;
        let worth =
            |(digest, entry): (&Digest, &Entry)| (owner(digest), entry.stored.is_some(), entry.lesson.updated, *digest);
        let mut all: Vec<_> = self.entries.iter().map(worth).collect();
        all.sort_unstable();
        let ranked = all.chunk_by(|a, b| a.0 == b.0).flat_map(|owned| owned.iter().rev().enumerate());
        let mut ranked: Vec<_> = ranked.map(|(rank, &(_, stored, _, digest))| (rank, digest, stored)).collect();
        ranked.sort_unstable();
        for (_, digest, stored) in ranked.into_iter().rev().take(MOST / 4) {
            self.entries.remove(&digest);
            self.changes.extend(stored.then_some(Change::RemoveLesson(digest)));
        }
    }

    pub fn restore(&mut self, digest: Digest, lesson: Lesson) {
        self.entries.insert(digest, Entry { lesson, stored: Some(lesson) });
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Wall;

    #[test]
    fn one_owners_many_commands_displace_only_their_own_oldest() {
        let mut lessons = Lessons::default();
        let end = End { ran: Span::MINUTE, ..End::bare(Wall(0), Outcome::Success) };
        let runs = [(7, 2)].into_iter().chain((2..2 * MOST as u64).map(|command| (8, command)));
        for ((owner, command), time) in runs.zip(0..) {
            lessons.learn(owner, Kind { name: 0, command }, &end, Time(time));
        }
        let is_known = |owner, command| lessons.entries.contains_key(&key(owner, command));
        assert_eq!([is_known(7, 2), is_known(8, 2), is_known(8, 2 * MOST as u64 - 1)], [true, false, true]);
        assert!(lessons.entries.len() <= MOST);
    }
}
