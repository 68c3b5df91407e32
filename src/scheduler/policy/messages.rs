//! What the policy is given, and what it answers.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{
    Capacity, Cause, Duration, HistoryKey, Id, Node, Owner, Placement, Requirements, SteadyTime, Usage,
};

/// A task that could start now, but for room.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: Id,
    pub job: Option<Id>,
    pub owner: Owner,
    pub requirements: Arc<Requirements>,
    pub history_key: HistoryKey,
    /// Longest remaining path in its job; zero outside a job.
    pub path: Duration,
    /// When it was queued.
    pub since: SteadyTime,
    /// The tolerance it had used by `since`: it is late at `since + (within - delay)`, at once if that is negative.
    pub delay: Duration,
    /// A tolerance, counted like `within` (against the same `delay`), that tasks which depend on it pass on. It orders,
    /// promotes and protects from pausing as `within` does; it never makes the task late, deferred or able to pause.
    pub inherited: Option<Duration>,
    /// `Late`, and `AtRisk` or `Waited`, were already decided for it: they are not to be repeated.
    pub late: bool,
    pub warned: bool,
    /// As its owner chose, or else by default.
    pub pausable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Start(Id, Placement),
    /// Pauses come before the starts that they make room for.
    Pause(Id),
    Resume(Id),
    /// To the urgent queue.
    Promote(Id),
    /// Its own tolerance ran out while it was queued or paused.
    Late(Id),
    /// Expected to become late.
    AtRisk(Id),
    /// No `within`, and queued for `notify.waiting`.
    Waited(Id),
    /// It can never fit any more, and the policy has dropped it. The text is as from `fits`.
    Unfit(Id, String),
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub node: Node,
    pub connected: bool,
    pub capacity: Capacity,
    pub reserved: Usage,
    pub running: u32,
    pub resources_reserved: BTreeMap<String, u32>,
    /// `PeakHours` or `PeakLoad`.
    pub peak: Option<Cause>,
}

#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    /// How long all nodes would take over what is running and queued.
    pub work: Duration,
    /// The urgent queue has not emptied for a quarter of an hour, and holds at least as much work again.
    pub overloaded: bool,
}
