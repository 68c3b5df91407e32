//! What `GET /v1/export` writes and `POST /v1/import` reads: JSON Lines that do not depend on the store's format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::AttemptView;
use crate::model::{Duration, Env, Id, JobSpec, Owner, Queue, State, TaskSpec, WallTime};

/// In version 1, a task with locks or from a schedule left out `pausable` where that was false.
pub const VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "ExportLine")]
pub enum Line {
    /// The first line.
    DulyExport {
        version: u32,
        /// Tasks that may have run since it was written are imported as held.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        hold: bool,
    },
    /// A base environment, which tasks after it name by its number.
    Environment {
        number: u64,
        variables: Env,
    },
    /// Its tasks come next.
    Job(ExportedJob),
    /// In the order of their ids.
    Task(Box<ExportedTask>),
    Schedule {
        owner: Owner,
        paused: bool,
        job: Box<JobSpec>,
    },
    /// The last line, without which the file was cut short.
    End {},
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportedJob {
    pub id: Id,
    pub name: Option<String>,
    pub key: Option<String>,
    /// One of its tasks was removed without having succeeded, so what must come after the job never runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportedTask {
    pub id: Id,
    pub job: Option<Id>,
    pub owner: Owner,
    pub submitted_at: WallTime,
    /// A schedule submitted it.
    pub periodic: bool,
    /// Dependencies are ids of tasks and jobs. One in `after` that is not in the file counts as not having succeeded.
    pub spec: TaskSpec,
    /// A dependency that had to succeed was removed without having done so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost_dependency: bool,
    /// The number of its base environment.
    pub environment: Option<u64>,
    /// An earlier task in the file that has the same `env`, which `spec` then leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env_from: Option<Id>,
    /// The same for `stdin`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin_from: Option<Id>,
    pub state: State,
    pub queue: Queue,
    /// When it entered that state or, while it is waiting, the earliest that it may be queued.
    pub since: WallTime,
    /// The tolerance that it had used up by then.
    pub delay: Duration,
    /// Failed attempts since it was submitted or retried by hand.
    pub failures: u32,
    pub late: bool,
    pub attempts: Vec<AttemptView>,
    /// The name of each attempt's log, in the same order. Without them, a name is the task's id, a dot and the number.
    #[serde(default)]
    pub logs: Vec<String>,
}
