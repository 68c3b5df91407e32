//! Things that an owner should be told.

use serde::{Deserialize, Serialize};

use crate::model::{Id, Owner, WallTime, named, suggestion};

named! {
    Topic {
        /// A task failed and has no retries left.
        Failed = "failed",
        /// An attempt was killed by its cap.
        Cap = "cap",
        /// An attempt was killed for using more memory than it stated.
        Memory = "memory",
        /// The machine or the runner died under an attempt.
        Lost = "lost",
        /// A task ran out of tolerance.
        Late = "late",
        /// A task is expected to run out of tolerance.
        AtRisk = "at_risk",
        /// A task with no `within` has been queued for longer than `notify.waiting`.
        Waiting = "waiting",
        /// A task was held because the budget shrank under it.
        Held = "held",
        /// A task that states no memory was paused because memory is running out.
        Crowded = "crowded",
        /// The node that a task runs on has gone silent.
        Silent = "silent",
        /// A task could not start on one node, and goes to another.
        Moved = "moved",
        /// A firing of a schedule was dropped.
        Skipped = "skipped",
        /// A firing of a schedule merged into one that was waiting.
        Merged = "merged",
        /// A schedule could not submit its job.
        Refused = "refused",
    }
}

impl Topic {
    /// Whether it goes to notify commands, and not only to the list of events.
    pub fn needs_attention(self) -> bool {
        !matches!(self, Self::Skipped | Self::Merged)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub at: WallTime,
    pub owner: Owner,
    pub topic: Topic,
    pub task: Option<Id>,
    pub job: Option<Id>,
    pub schedule: Option<String>,
    /// The rest of a sentence whose subject is the task or schedule: `failed with exit status 2`.
    pub detail: String,
}
