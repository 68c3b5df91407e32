//! What the planner is given, and what it answers.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{
    Capacity, Cause, Cpus, Duration, HistoryKey, Id, Node, Owner, Placement, Requirements, SteadyTime, Throttle, Usage,
    named, suggestion,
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
    /// A tolerance, counted like `within` (against the same `delay`), that tasks which depend on it pass on. It orders
    /// and promotes as `within` does, but never makes the task late or deferred.
    pub inherited: Option<Duration>,
    /// Its owner has been told that it is late, or that it is at risk or has waited long.
    pub late: bool,
    pub warned: bool,
    /// A schedule submitted it.
    pub periodic: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Start(Id, Placement),
    /// A started task changes speed, to what `Planner::pace` says.
    Pace(Id),
    /// A task that was at full speed has been slowed.
    GaveWay(GaveWayTo),
    /// A restartable task is to stop, and be queued again.
    Preempt(Id),
    /// The runner has paused it for the first time, because memory is running out.
    Crowded(Id),
    /// It would have started, but is suspended. The planner has dropped it.
    Suspended(Id),
    /// To the urgent queue.
    Promote(Id),
    /// Its own tolerance ran out while it was queued or slowed.
    Late(Id),
    /// No `within`, and queued for `notify.waiting`.
    Waited(Id),
    /// It can never fit any more, and the planner has dropped it. The text is as from `fits`.
    Unfit(Id, String),
}

impl Decision {
    pub fn task(&self) -> Option<Id> {
        use Decision::*;
        match *self {
            Start(id, _)
            | Pace(id)
            | Preempt(id)
            | Crowded(id)
            | Suspended(id)
            | Promote(id)
            | Late(id)
            | Waited(id)
            | Unfit(id, _) => Some(id),
            GaveWay(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub throttle: Option<Throttle>,
    /// It is down to a trickle, or paused for want of memory.
    pub is_paused: bool,
    /// It is to stop, and be queued again.
    pub is_preempted: bool,
    /// The tolerance that it has used.
    pub delay: Duration,
}

named! {
    GaveWayTo {
        Urgent = "urgent",
        Due = "due",
        /// A task with less slack, or another owner's share.
        Other = "other",
        /// Programs outside duly.
        Outside = "outside",
    }
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub node: Node,
    pub connected: bool,
    pub capacity: Capacity,
    pub reserved: Usage,
    pub running: u32,
    /// How many tasks are giving way, and the CPUs that they have given up.
    pub slowed: u32,
    pub yielded: Cpus,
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
