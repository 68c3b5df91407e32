//! Applies the memory guard to the running attempts.

use std::time::Instant;

use super::Supervisor;
use crate::{
    model::{AttemptId, Size},
    runner::crowding::{Consumer, Scope, to_pause},
};

impl Supervisor {
    pub fn set_memory_budget(&mut self, budget: Size, now: Instant) {
        self.guard.budget = Some(budget);
        self.guard.start(now);
    }

    /// The attempts that are paused because memory is running out.
    pub fn crowded(&self) -> Vec<AttemptId> {
        let attempts = self.running.values().map(|running| &running.attempt);
        attempts.filter(|attempt| attempt.is_paused()).map(|attempt| attempt.launch.attempt).collect()
    }

    /// Pauses and resumes attempts if a check is due, and says whether it did. `elsewhere` is the memory that an older
    /// runner's attempts use.
    pub fn guard_memory(&mut self, elsewhere: Size, now: Instant) -> bool {
        if self.guard.due.is_none_or(|due| due > now) {
            return false;
        }
        let Some(budget) = self.guard.budget.filter(|_| self.running.values().any(|it| it.attempt.is_pausable()))
        else {
            self.guard.stop();
            return false;
        };
        let must_decide = self.guard.poll(now, |scope| {
            let attempts = self.running.values_mut().map(|running| &mut running.attempt);
            for attempt in attempts.filter(|attempt| !attempt.is_paused()) {
                if attempt.trend.is_growing(now) == matches!(scope, Scope::Growing) {
                    attempt.measure(now);
                }
            }
        });
        if !must_decide {
            return false;
        }

        let budget = budget - elsewhere;
        let (mut used, mut is_any_growing) = (Size::ZERO, false);
        for attempt in self.running.values_mut().map(|running| &mut running.attempt) {
            if attempt.is_paused() {
                attempt.trend.extend(now);
            }
            used += attempt.trend.memory;
            is_any_growing |= attempt.trend.is_growing(now);
        }
        let previous = self.guard.note_decision(budget - used, is_any_growing, now);
        is_any_growing && self.pause_and_resume(budget, previous, now)
    }

    fn pause_and_resume(&mut self, budget: Size, previous: Option<Instant>, now: Instant) -> bool {
        let mut attempts = Vec::from_iter(self.running.iter().map(|(slot, running)| (*slot, &running.attempt)));
        attempts.sort_by_cached_key(|(_, attempt)| (attempt.trend.started, attempt.launch.attempt));
        let consumers = Vec::from_iter(attempts.iter().map(|(_, attempt)| Consumer {
            trend: &attempt.trend,
            limit: attempt.launch.memory_limit,
            is_pausable: attempt.is_pausable(),
            is_paused: attempt.is_paused(),
        }));
        let decided = attempts.iter().zip(to_pause(&consumers, budget, previous, now));
        let changed = decided.filter(|((_, attempt), paused)| attempt.is_paused() != *paused);
        let changes = Vec::from_iter(changed.map(|((slot, _), paused)| (*slot, paused)));
        for &(slot, paused) in &changes {
            self.launcher.spawner.wait_until_set_up(slot);
            self.change(slot, |attempt| attempt.set_paused(paused, now));
        }
        !changes.is_empty()
    }
}
