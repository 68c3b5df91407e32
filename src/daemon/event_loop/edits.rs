//! Applying edits that were prepared off the loop, from what the store held.

use std::time::{Duration, Instant};

use super::watchers::Watch;
use crate::{
    model::{Code, Id, Now, Refusal, Submission},
    scheduler::Scheduler,
};

/// For how long one batch of edits may hold the loop.
const LONGEST_STEP: Duration = Duration::from_millis(50);

pub struct Edit {
    pub id: Id,
    /// The task was named by its id, so it is an error if it has started. Any other task is then passed over.
    pub is_named: bool,
    /// Set before the task was read. Once it has woken, the edit is out of date and could undo another.
    pub watch: Watch,
    pub submitted: Now,
    pub fields: Result<Submission, Refusal>,
}

#[derive(Default)]
pub struct Edited {
    pub count: u64,
    /// The tasks whose edits were out of date, or were not reached in time.
    pub postponed: Vec<Id>,
    /// The edit at which it stopped.
    pub refused: Option<(Id, Refusal)>,
}

pub fn apply(edits: Vec<Edit>, states_after: bool, scheduler: &mut Scheduler, now: Now) -> Edited {
    let (began, mut edited) = (Instant::now(), Edited::default());
    for Edit { id, is_named, watch, submitted, fields } in edits {
        if watch.has_woken() || began.elapsed() > LONGEST_STEP {
            edited.postponed.push(id);
            continue;
        }
        match fields.and_then(|fields| scheduler.edit(id, submitted, &fields, states_after, now)) {
            Ok(()) => edited.count += 1,
            Err(Refusal { code: Code::Conflict, .. }) if !is_named => {}
            Err(refusal) => return Edited { refused: Some((id, refusal)), ..edited },
        }
    }
    edited
}
