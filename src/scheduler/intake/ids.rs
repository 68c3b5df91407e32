//! Giving out ids. None is given out twice.

use std::ops::Range;

use crate::model::{Id, Submission};

#[derive(Default)]
pub struct Ids {
    /// The highest that has been given out.
    pub last: Id,
    /// Ids that an import has jumped over, and is still to come back to.
    skipped: Vec<Range<u64>>,
}

impl Ids {
    /// The id of a submission, whose tasks take those that follow if it is a job. An import keeps its id if it can.
    pub fn give_out(&mut self, submission: &Submission) -> Id {
        let count = 1 + if submission.job.is_some() { submission.tasks.len() as u64 } else { 0 };
        let (wanted, is_early) = submission.import.as_ref().map_or((0, false), |import| (import.id.0, import.early));
        if let Some(place) = self.skipped.iter().position(|gap| gap.start <= wanted && wanted + count <= gap.end) {
            let gap = self.skipped.swap_remove(place);
            let below = is_early.then_some(gap.start..wanted);
            self.skipped
                .extend([below, Some(wanted + count..gap.end)].into_iter().flatten().filter(|gap| !gap.is_empty()));
            return Id(wanted);
        }
        let next = self.last.0 + 1;
        let id = next.max(wanted);
        self.skipped.extend(Some(next..id).filter(|gap| is_early && !gap.is_empty()));
        self.last = Id(id + count - 1);
        Id(id)
    }
}
