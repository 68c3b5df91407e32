//! Runs of a task, and the nodes that they run on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{
    AttemptId, Command, Cpus, Duration, Incarnation, Node, Owner, Raw, Resource, Size, WallTime, named, suggestion,
};

named! {
    Outcome {
        Success = "success",
        /// It exited with a status other than 0.
        Exit = "exit",
        Signal = "signal",
        Cap = "cap",
        Memory = "memory",
        /// It could not start.
        Spawn = "spawn",
        /// The machine or the runner died under it.
        Lost = "lost",
        Cancelled = "cancelled",
        /// It exited with 0, but processes that it left were cut off at their work.
        Leftovers = "leftovers",
        /// It was stopped to make room for a due task, and its own task was queued again.
        Preempted = "preempted",
    }
}

/// A task keeps the records and the logs of only this many of its latest attempts.
pub const ATTEMPTS_KEPT: u32 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    /// The runner that it was meant for.
    pub incarnation: Incarnation,
    pub placement: Placement,
    /// When it was admitted and, once it has ended, when its first process started.
    pub started_at: WallTime,
    pub end: Option<End>,
    /// For an imported attempt: its id in the store that ran it, by which its log is known.
    #[serde(default)]
    pub origin: Option<AttemptId>,
    /// What it ran, if its task has been edited since.
    #[serde(default)]
    pub before_edit: Option<Box<Invocation>>,
}

/// A command, and the folder that it ran in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Invocation {
    pub command: Command,
    pub cwd: Option<Raw>,
}

impl Attempt {
    pub fn new(id: AttemptId, incarnation: Incarnation, placement: Placement, started_at: WallTime) -> Self {
        Self { id, incarnation, placement, started_at, end: None, origin: None, before_edit: None }
    }

    /// What its log is known by.
    pub fn log(&self) -> AttemptId {
        self.origin.unwrap_or(self.id)
    }

    /// Nobody counted the output of an attempt that was lost.
    pub fn may_have_log(&self) -> bool {
        self.end.as_ref().is_none_or(|end| end.output > Size::ZERO || end.outcome == Outcome::Lost)
    }

    /// When its log must last have been written, if the log's name does not prove whose it is: an attempt that was
    /// imported from store format 1 shares its name with attempts on other machines and in other stores.
    pub fn log_written(&self) -> Option<(WallTime, WallTime)> {
        /// Files get their times from a clock that lags by up to a tick of the kernel.
        const TICK: Duration = Duration(10_000);
        let end = self.end.as_ref().filter(|_| self.origin.is_some_and(|id| id.admitted == WallTime::default()))?;
        Some((self.started_at - TICK, end.finished_at))
    }
}

/// What an attempt holds, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub node: Node,
    pub cpus: Cpus,
    pub memory: Size,
    /// Its items of each resource that lists them, such as the numbers of GPUs.
    pub items: Vec<(String, Vec<String>)>,
}

/// How far an attempt gives way while the CPUs are busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throttle {
    /// What is left to it of its placement's CPUs. With none it still gets a trickle.
    pub cpus: Cpus,
    /// Whether it may be slowed by signals, where there is no cgroup to do that.
    pub may_signal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub finished_at: WallTime,
    pub outcome: Outcome,
    /// With `spawn`: 127 if the program was not found, 126 otherwise.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// The time that it ran for, pauses left out.
    pub ran: Duration,
    pub cpu: Duration,
    pub peak_memory: Size,
    /// How many processes outlived the first.
    pub leftovers: u32,
    /// Bytes of output, and how many of them the log does not hold.
    pub output: Size,
    pub dropped: Size,
    /// What else its owner should know, such as why it could not start.
    pub message: Option<String>,
}

impl End {
    /// An end about which nothing was measured.
    pub fn bare(finished_at: WallTime, outcome: Outcome) -> Self {
        Self {
            finished_at,
            outcome,
            exit_code: None,
            signal: None,
            ran: Duration::ZERO,
            cpu: Duration::ZERO,
            peak_memory: Size::ZERO,
            leftovers: 0,
            output: Size::ZERO,
            dropped: Size::ZERO,
            message: None,
        }
    }
}

/// What a node offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub cpus: Cpus,
    pub memory: Size,
    /// How many attempts it can have at once.
    pub slots: u32,
    pub resources: BTreeMap<String, Resource>,
    pub labels: BTreeSet<String>,
    /// In a cluster: the owners who have an account there. No others get a task there.
    pub users: Option<BTreeSet<Owner>>,
}

/// A measurement of a node, and of what each attempt there used since the last one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The whole machine, other programs included, whatever duly's budgets are.
    pub total: Usage,
    pub used: Usage,
    pub attempts: Vec<(AttemptId, Usage)>,
    /// For each attempt that was throttled since the last measurement: how much running time that really cost it.
    #[serde(default)]
    pub denied: Vec<(AttemptId, Duration)>,
    /// The attempts that the runner has paused because memory is running out.
    #[serde(default)]
    pub crowded: Vec<AttemptId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpus: Cpus,
    pub memory: Size,
}
