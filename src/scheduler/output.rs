//! What comes out of the scheduler.

use super::planner::GaveWayTo;
use crate::model::{Attempt, AttemptId, Change, Duration, Id, Node, Notice, Outcome, Queue, Refusal, Throttle};

/// The caller's own number for a request, under which its answer comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

#[derive(Debug, Default)]
pub struct Output {
    pub changes: Vec<Change>,
    /// To be carried out in order, once the changes are durable.
    pub actions: Vec<Action>,
}

impl Output {
    pub(super) fn change(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub(super) fn act(&mut self, action: Action) {
        self.actions.push(action);
    }
}

#[derive(Debug)]
pub enum Action {
    Submitted(Ticket, Result<Accepted, Refusal>),
    /// With the number of tasks that the operation applied to.
    Applied(Ticket, Result<u64, Refusal>),
    /// For the runner of its placement's node. If that is not connected, dropping this and the next two is safe:
    /// reconciling repeats them.
    Start(Box<Attempt>),
    /// `None` gives it back its full speed.
    Throttle(Node, AttemptId, Option<Throttle>),
    Cancel(Node, AttemptId),
    /// The logs of this attempt, and of all earlier ones of its task.
    RemoveLogs(AttemptId),
    /// For a runner that may have missed some of those: the ranges of ids whose logs are not wanted.
    SweepLogs(Node, Vec<(Id, Id)>),
    /// A task or a job has finished or become blocked.
    Ended(Id),
    /// To be stored as an event in the same commit.
    Notify(Box<Notice>),
    Count(Metric),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    pub id: Id,
    /// For a job, the number of its tasks, whose ids follow its own.
    pub size: Option<u32>,
    /// False if its key matched; what the key stands for may have been removed since.
    pub created: bool,
}

/// Something for the metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Submitted(Queue, u64),
    /// With the time that it was queued for.
    Started(Queue, Duration),
    /// With the time that it ran for.
    Finished(Outcome, Duration),
    Promoted,
    Late,
    /// A task that was at full speed has been slowed.
    GaveWay {
        to: GaveWayTo,
    },
}
