//! Which attempts may start without waiting for a commit, because the store already says that they might.

use std::collections::VecDeque;

use crate::model::{AttemptId, Clearance, Id, Incarnation};

/// One node's last durable clearance, and each one sent to the writer since.
#[derive(Default)]
pub struct Ahead(VecDeque<Recorded>);

struct Recorded {
    batch: u64,
    clearance: Clearance,
    /// Its tasks that have been edited since: what the store has of them is not what is to run.
    edited: Vec<Id>,
}

impl Ahead {
    /// What the store will hold, unless that clears nothing.
    pub fn latest(&self) -> Option<&Clearance> {
        self.0.back().map(|recorded| &recorded.clearance).filter(|clearance| !clearance.attempts.is_empty())
    }

    pub fn record(&mut self, batch: u64, clearance: Clearance) {
        self.0.push_back(Recorded { batch, clearance, edited: Vec::new() });
    }

    pub fn committed(&mut self, durable: u64) {
        while self.0.get(1).is_some_and(|next| next.batch <= durable) {
            self.0.pop_front();
        }
    }

    /// A crash could leave any of them in the store, so the attempt must be in all.
    pub fn covers(&self, attempt: AttemptId, runner: Incarnation, durable: u64) -> bool {
        let clears = |Recorded { clearance, edited, .. }: &Recorded| {
            clearance.incarnation == runner && clearance.attempts.contains(&attempt) && !edited.contains(&attempt.task)
        };
        self.0.front().is_some_and(|first| first.batch <= durable) && self.0.iter().all(clears)
    }

    pub fn edited(&mut self, task: Id) {
        for Recorded { clearance, edited, .. } in &mut self.0 {
            edited.extend(clearance.attempts.iter().map(|attempt| attempt.task).find(|cleared| *cleared == task));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Node;

    const RUNNER: Incarnation = Incarnation(1);

    fn first_of(task: u64) -> AttemptId {
        AttemptId { task: Id(task), number: 1 }
    }

    fn record(ahead: &mut Ahead, batch: u64, tasks: &[u64]) {
        let attempts = tasks.iter().copied().map(first_of).collect();
        ahead.record(batch, Clearance { node: Node::local(), incarnation: RUNNER, attempts });
    }

    fn covered(ahead: &mut Ahead, durable: u64) -> Vec<u64> {
        ahead.committed(durable);
        (1..9).filter(|task| ahead.covers(first_of(*task), RUNNER, durable)).collect()
    }

    #[test]
    fn an_attempt_is_covered_only_if_every_outcome_of_a_crash_clears_it() {
        let ahead = &mut Ahead::default();
        record(ahead, 1, &[1, 2, 3]);
        assert_eq!(covered(ahead, 0), [0; 0]);
        assert_eq!(covered(ahead, 1), [1, 2, 3]);
        record(ahead, 2, &[2, 4]);
        record(ahead, 3, &[2, 3, 4]);
        assert_eq!(covered(ahead, 1), [2]);
        assert_eq!(covered(ahead, 2), [2, 4]);
        assert_eq!(covered(ahead, 3), [2, 3, 4]);
        assert!(!ahead.covers(first_of(2), Incarnation(2), 3));
    }

    #[test]
    fn an_edited_task_is_not_covered_until_its_edit_is_durable() {
        let ahead = &mut Ahead::default();
        record(ahead, 1, &[1, 2]);
        ahead.edited(Id(2));
        record(ahead, 2, &[1, 2]);
        assert_eq!(covered(ahead, 1), [1]);
        assert_eq!(covered(ahead, 2), [1, 2]);
    }
}
