//! Why a task is not running at full speed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Cpus, Id, Node, Size, WallTime};

/// Lists of tasks in a cause hold at most this many.
pub const NAMED_TASKS: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    #[serde(flatten)]
    pub cause: Cause,
    /// A forecast from estimates, where one can be made.
    pub expected_start: Option<WallTime>,
    /// When it moves to the urgent queue at the latest.
    pub promotes_at: Option<WallTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Cause {
    At {
        until: WallTime,
    },
    Backoff {
        until: WallTime,
    },
    /// `count` dependencies have not ended.
    Dependencies {
        tasks: Vec<Id>,
        count: u32,
    },
    /// These failed or were cancelled, upstream of it.
    Blocked {
        tasks: Vec<Id>,
    },
    /// A task that it needed to succeed was removed without having done so.
    DependencyRemoved,
    Held,
    /// It no longer fits the budgets.
    Unfit {
        detail: String,
    },
    Drained,
    /// The store has no room left to record a start.
    DiskFull,
    /// No node that could run it is connected.
    NoRunner,
    /// The runner that has the task, or would get it, does not answer.
    RunnerSilent {
        node: Node,
        /// Whether the runner had taken the task before.
        started: bool,
    },
    /// The machine's load is not known yet.
    Measuring,
    /// Nothing stops it.
    Starting,
    PeakHours {
        until: Option<WallTime>,
    },
    /// Fractions of the machine's `resource`, "CPUs" or "memory".
    PeakLoad {
        resource: String,
        used: f64,
        threshold: f64,
    },
    Cpus {
        needed: Cpus,
        free: Cpus,
        holders: Vec<Id>,
        /// It would take CPUs from the holders, but they rank before it or are at their least speed.
        #[serde(default)]
        is_due: bool,
    },
    Memory {
        needed: Size,
        free: Size,
        holders: Vec<Id>,
    },
    Resource {
        name: String,
        needed: u32,
        free: u32,
        holders: Vec<Id>,
    },
    Lock {
        name: String,
        holder: Id,
    },
    /// As many tasks are running as `max_running` or the runner's descriptors allow.
    Slots {
        limit: u32,
    },
    /// Its owner holds this fraction of the machine, is entitled to `share`, and others are waiting.
    Share {
        held: f64,
        share: f64,
    },
    /// Its owner's tier allows no more CPUs at once.
    TierLimit {
        max_cpus: Cpus,
    },
    /// The room is kept for this task.
    Reserved {
        task: Id,
    },
    /// This task goes first.
    Behind {
        task: Id,
    },
    /// The memory that is free is kept for urgent tasks.
    Headroom,
    /// It has slack to spare, and programs outside duly are using these CPUs of the budget.
    Outside {
        cpus: Cpus,
    },
    /// It is down to a trickle, for these tasks or for programs `outside` duly.
    Paused {
        by: Vec<Id>,
        outside: bool,
    },
    /// It runs at this fraction of its speed, for these tasks or for programs `outside` duly.
    Slowed {
        speed: f64,
        by: Vec<Id>,
        outside: bool,
    },
    /// It states no memory and was still growing when memory ran short.
    Crowded,
    /// It is waiting for other tasks, which may use its CPUs meanwhile.
    Lending,
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self { cause, expected_start: None, promotes_at: None }
    }
}

impl Reason {
    /// A line on the cause and one on what comes next, for a task whose tolerance ends at `start_by`.
    pub fn sentences(&self, start_by: Option<WallTime>, now: WallTime) -> String {
        let mut outlook = Vec::new();
        let lifts = match self.cause {
            Cause::PeakLoad { .. } => Some("It starts when that drops"),
            Cause::PeakHours { .. } => Some("It starts when they end"),
            _ => None,
        };
        match (lifts, self.promotes_at.map(|time| time.brief(now)), self.expected_start) {
            (Some(lifts), Some(time), _) => outlook.push(format!("{lifts}, or moves to the urgent queue at {time}.")),
            (_, _, Some(start)) => outlook.push(format!("It is expected to start at about {}.", start.brief(now))),
            _ => {}
        }
        let tense = |time| if time > now { "ends" } else { "ended" };
        // For a task that is running, the time at which its tolerance ends depends on how its speed goes on.
        let start_by = start_by.filter(|_| !matches!(self.cause, Cause::Slowed { .. } | Cause::Lending));
        outlook.extend(start_by.map(|time| format!("Its tolerance {} at {}.", tense(time), time.brief(now))));
        format!("{}\n{}", self.cause.sentence(now), outlook.join(" ")).trim_end().into()
    }
}

impl Cause {
    pub fn sentence(&self, now: WallTime) -> String {
        let percent = |fraction: &f64| format!("{:.0}%", fraction * 100.0);
        let short = |what: String, free: String, holders: &[Id]| {
            let held =
                if holders.is_empty() { String::new() } else { format!("; the rest is held by {}", list(holders)) };
            format!("Queued: it needs {what}, with {free} free{held}.")
        };
        match self {
            Self::At { until } => format!("Waiting: it is not to start before {}.", until.brief(now)),
            Self::Backoff { until } => {
                format!("Waiting: its last attempt failed; the next is at {}.", until.brief(now))
            }
            Self::Dependencies { tasks, count } => match (*count as usize).saturating_sub(tasks.len()) {
                0 => format!("Waiting: it depends on {}.", list(tasks)),
                more => format!("Waiting: it depends on {}, and {more} more.", list(tasks)),
            },
            Self::Blocked { tasks } => {
                format!(
                    "Blocked: it depends on {}, which did not succeed. `duly retry` resumes from there.",
                    list(tasks)
                )
            }
            Self::DependencyRemoved => {
                "It cannot run: a task that it depends on was removed without having succeeded. \
                To run it all the same, use `duly edit` with `--after` or `--no-after`, then `duly retry`."
                    .into()
            }
            Self::Held => "Held: `duly release` lets it go.".into(),
            Self::Unfit { detail } => format!("Held: it {detail}. Edit it or raise the budget, then release it."),
            Self::Drained => "Queued: the daemon is drained. `duly resume` admits tasks again.".into(),
            Self::DiskFull => {
                "Queued: the store's disk, or a cluster's etcd, is full. Tasks start again once it has room.".into()
            }
            Self::NoRunner => "Queued: no runner that could take it is connected.".into(),
            Self::RunnerSilent { node, started: false } => format!("Queued: {}.", node.silence()),
            Self::RunnerSilent { node, started: true } => {
                format!("It has started, but {}, so nothing more is known of it.", node.silence())
            }
            Self::Measuring => "Deferred: the machine's load is being measured, which takes a second.".into(),
            Self::Starting => "Queued: it is about to start.".into(),
            Self::PeakHours { until: None } => "Deferred: these are peak hours.".into(),
            Self::PeakHours { until: Some(until) } => format!("Deferred: peak hours last until {}.", until.brief(now)),
            Self::PeakLoad { resource, used, threshold } => format!(
                "Deferred: other work is using {} of the {resource} (peak is above {}).",
                percent(used),
                percent(threshold)
            ),
            Self::Cpus { needed, free, holders, is_due } => {
                let needed = format!("{needed} CPU{}", if *needed == Cpus::ONE { "" } else { "s" });
                let (they, floor) =
                    (if holders.len() == 1 { "That" } else { "They" }, "cannot be slowed any further for it");
                short(needed, free.to_string(), holders)
                    + &if *is_due { format!(" {they} {floor}.") } else { String::new() }
            }
            Self::Memory { needed, free, holders } => short(format!("{needed} of memory"), free.to_string(), holders),
            Self::Resource { name, needed, free, holders } => {
                short(format!("{needed} {name}"), free.to_string(), holders)
            }
            Self::Lock { name, holder } => format!("Queued: task {holder} holds the lock {name:?}."),
            Self::Slots { limit } => format!("Queued: {limit} tasks are running, which is the most at once."),
            Self::Share { held, share } => format!(
                "Queued: its owner holds {} of the machine, with a share of {}, and others are waiting.",
                percent(held),
                percent(share)
            ),
            Self::TierLimit { max_cpus } => format!("Queued: its owner's tier has a `max_cpus` of {max_cpus}."),
            Self::Reserved { task } => format!("Queued: the free room is reserved for task {task}."),
            Self::Behind { task } => format!("Queued: task {task} goes first."),
            Self::Headroom => {
                "Queued: it would slow other tasks, and the last of the memory is kept for urgent ones.".into()
            }
            Self::Outside { cpus } => format!("Deferred: programs outside duly are using {cpus} of the CPUs."),
            Self::Paused { by, outside } => format!("Paused: it gives way to {}.", beneficiaries(by, *outside)),
            Self::Slowed { speed, by, outside } => {
                format!("Running at {} of its speed: it gives way to {}.", percent(speed), beneficiaries(by, *outside))
            }
            Self::Crowded => {
                "Paused: memory is running out, and it was still growing. It resumes when there is room.".into()
            }
            Self::Lending => "Running: it is waiting for other tasks, and lends them its CPUs.".into(),
        }
    }
}

impl Node {
    /// The clause which says that its runner is silent.
    pub fn silence(&self) -> String {
        let which = if *self == Self::local() { String::new() } else { format!(" of node {self}") };
        format!("the runner{which} does not answer")
    }
}

fn beneficiaries(tasks: &[Id], outside: bool) -> String {
    match (tasks, outside) {
        ([], true) => "programs outside duly".into(),
        (_, true) => format!("{}, and to programs outside duly", list(tasks)),
        (_, false) => list(tasks),
    }
}

/// `task 3`, or `tasks 3, 4 and 7`.
fn list(tasks: &[Id]) -> String {
    match tasks {
        [] => "other tasks".into(),
        [only] => format!("task {only}"),
        [first @ .., last] => {
            format!("tasks {} and {last}", first.iter().map(Id::to_string).collect::<Vec<_>>().join(", "))
        }
    }
}
