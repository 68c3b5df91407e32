//! The bodies and query strings of the HTTP API. Each type names the calls that use it.
//!
//! Of another owner's task, a caller who is no administrator sees the id, owner, state, times and size, and none of
//! its text.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::runner::LogFormat;
use crate::model::{
    Command, Counts, Cpus, Duration, Id, Node, Outcome, Overlap, Owner, Pipes, Plan, Queue, Reason, Refusal, Selection,
    State, TaskSpec, Topic, WallTime,
};

/// Every answer with a 4xx or 5xx status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: Refusal,
}

/// The answer of a call that has nothing to say.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Done {}

/// For `POST /v1/tasks` and `POST /v1/jobs`. A job with `Content-Type: application/toml` is read as a job file, in
/// any of its forms.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SubmitQuery {
    /// Overwrite what has the same key, if it has not started.
    pub replace: bool,
}

/// From `POST /v1/jobs`: 201, or 200 if its key matched or it replaced a schedule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Submitted {
    Job { id: Id, tasks: Vec<Id> },
    Schedule(Box<ScheduleView>),
}

/// For `GET /v1/tasks/{id}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TaskQuery {
    /// Include `env`, `base_env` and `stdin` in `spec`.
    pub env: bool,
}

/// From `POST /v1/tasks`, `GET /v1/tasks/{id}` and lists.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub id: Id,
    pub job: Option<Id>,
    pub name: Option<String>,
    pub owner: Owner,
    pub state: State,
    pub queue: Queue,
    pub command: Option<Command>,
    pub late: bool,
    pub submitted_at: WallTime,
    /// When its tolerance ends, or would have. Missing without `within`, or while that is not known yet.
    pub start_by: Option<WallTime>,
    /// While it is paused: since when.
    pub paused_at: Option<WallTime>,
    pub attempts: Vec<AttemptView>,
    /// Why it is not running. Only `GET /v1/tasks/{id}` forecasts a start, and a submission's answer has no reason.
    pub reason: Option<Reason>,
    /// Its other fields, where they differ from the defaults.
    pub spec: TaskSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptView {
    pub number: u32,
    pub node: Node,
    pub cpus: Cpus,
    pub started_at: WallTime,
    pub finished_at: Option<WallTime>,
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    /// Pauses left out.
    pub run_seconds: Option<f64>,
    /// How many processes outlived the first.
    pub leftovers: u32,
    pub output_bytes: u64,
    /// Output that the log does not hold.
    pub dropped_bytes: u64,
    pub message: Option<String>,
    /// What it ran, if its task has been edited since.
    pub before_edit: Option<Box<crate::model::Invocation>>,
}

/// For `GET /v1/tasks`. `state` and `queue` take lists with commas.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ListQuery {
    pub state: Option<String>,
    pub queue: Option<String>,
    pub job: Option<Id>,
    pub owner: Option<String>,
    pub late: bool,
    /// Text in the name or command. A page may then be short, or empty, and still have a `next`.
    pub search: Option<String>,
    /// The highest ids first.
    pub reverse: bool,
    /// Default 100, at most 10,000.
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskPage {
    pub tasks: Vec<TaskView>,
    pub next: Option<String>,
    /// All that match, on any page, before `search` is applied.
    pub counts: Counts,
}

/// From `GET /v1/jobs/{id}`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub id: Id,
    pub name: Option<String>,
    pub owner: Owner,
    /// The schedule of its name submitted it.
    pub periodic: bool,
    pub state: State,
    pub submitted_at: WallTime,
    pub finished_at: Option<WallTime>,
    pub tasks: Counts,
}

/// For `GET /v1/jobs`, which lists the newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PageQuery {
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    pub jobs: Vec<JobView>,
    pub next: Option<String>,
}

/// For `POST /v1/plan`, which takes a job and answers with a `Plan`, and `GET /v1/jobs/{id}/plan`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PlanQuery {
    /// Without it, room is unlimited.
    pub cpus: Option<Cpus>,
}

/// From `GET /v1/jobs/{id}/plan`. `ids` and `states` are in the order of the plan's tasks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobPlan {
    #[serde(flatten)]
    pub plan: Plan,
    pub ids: Vec<Id>,
    pub states: Vec<State>,
}

/// For `GET /v1/tasks/{id}/log`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LogQuery {
    /// Default: the latest.
    pub attempt: Option<u32>,
    pub format: LogFormat,
    /// Wait for the attempt to start, and go on until it ends.
    pub follow: bool,
}

/// On a log: the number of the attempt that it belongs to.
pub const ATTEMPT_HEADER: &str = "duly-attempt";

/// The protocol that `POST /v1/tasks/{id}/attach` upgrades to: `stream` frames, both ways.
pub const ATTACH_PROTOCOL: &str = "duly-stream";

/// For `POST /v1/cancel`, `/retry`, `/hold`, `/release`, `/remove` and `/edit`. `POST /v1/tasks/{id}/cancel` and its
/// like are the same with one id. With neither ids nor an owner, only the caller's tasks are meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Alteration {
    pub select: Selection,
    /// Only tasks with this text in their name or command.
    pub search: Option<String>,
    /// For `edit`: the fields to change.
    pub set: Option<TaskSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Altered {
    /// The number of tasks that it applied to.
    pub tasks: u64,
}

/// For `POST /v1/wait`, which answers once the tasks have all ended, or after `timeout`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Wait {
    /// Tasks and jobs. Without any, all of the caller's tasks.
    #[serde(deserialize_with = "crate::model::distinct")]
    pub ids: Vec<Id>,
    /// Without ids: leave out tasks that had ended by this time.
    pub since: Option<WallTime>,
    pub timeout: Option<Duration>,
    /// From the client of the one attached task in `ids`: its place in a pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipes: Option<Pipes>,
}

/// On a wait or a submission from inside a task: that task's `DULY_TREE`. It says that the task waits for the result.
pub const WAITER_HEADER: &str = "duly-waiter";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waited {
    pub finished: bool,
    pub tasks: Counts,
}

/// From `GET /v1/status`, and from `POST /v1/drain` and `/v1/resume`. `POST /v1/stop` answers `{}`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// The caller.
    pub user: Owner,
    pub now: WallTime,
    pub started_at: WallTime,
    /// Whether systemd runs the daemon, and so will start it again.
    pub supervised: bool,
    pub cpus_budget: f64,
    pub cpus_reserved: f64,
    pub memory_budget_bytes: u64,
    pub memory_reserved_bytes: u64,
    pub peak: bool,
    pub drained: bool,
    /// How long the queued work would keep the whole budget busy.
    pub backlog_seconds: f64,
    /// There has lastingly been more work than machine.
    pub overloaded: bool,
    /// The disk is short of space, and submissions are refused; or it is short of inodes, and output is not kept.
    pub disk_low: bool,
    pub tasks: Counts,
    pub queues: BTreeMap<Queue, Counts>,
    pub attention: Attention,
    /// In a cluster: the node that leads.
    pub leader: Option<Node>,
    pub nodes: Vec<NodeView>,
    /// The nodes whose runners have not answered for 10 seconds.
    #[serde(default)]
    pub silent: Vec<Node>,
}

/// Among the tasks that the caller may read.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Attention {
    pub failed: u64,
    pub blocked: u64,
    pub held: u64,
    /// Late and unfinished.
    pub late: u64,
}

impl Status {
    /// How many tasks are giving way, and the CPUs that they have given up.
    pub fn giving_way(&self) -> (u32, f64) {
        self.nodes.iter().fold((0, 0.0), |(tasks, cpus), node| (tasks + node.slowed, cpus + node.cpus_yielded))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    pub name: Node,
    pub connected: bool,
    pub drained: bool,
    /// Whether attempts get cgroups, or else process groups.
    pub cgroups: bool,
    pub runner_pid: Option<u32>,
    pub cpus_budget: f64,
    pub cpus_reserved: f64,
    pub memory_budget_bytes: u64,
    pub memory_reserved_bytes: u64,
    pub running: u32,
    /// How many of those are slowed or paused to make room.
    #[serde(default)]
    pub slowed: u32,
    /// The CPUs that they have given up.
    #[serde(default)]
    pub cpus_yielded: f64,
    /// Why it is at peak, if it is.
    pub peak: Option<crate::model::Cause>,
    pub resources: BTreeMap<String, ResourceView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResourceView {
    pub budget: u32,
    pub reserved: u32,
}

/// For `POST /v1/drain` and `/v1/resume`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NodeQuery {
    pub node: Option<Node>,
}

/// For `DELETE /v1/nodes/{name}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RemoveNodeQuery {
    /// Remove the node even if it was running tasks. Their attempts are lost, and their locks are freed.
    pub force: bool,
}

/// From `GET /v1/forecast`: what is running and what is expected to start next, bounded in number.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub tasks: Vec<ForecastTask>,
    /// The configured peak hours, as start and end, from a day ago to a week ahead.
    pub peak_hours: Vec<(WallTime, WallTime)>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForecastTask {
    pub task: TaskView,
    pub start: WallTime,
    pub end: WallTime,
}

/// From `GET /v1/schedules/{name}`, and `POST /v1/schedules/{name}/pause` and `/resume`. `POST …/run` answers with
/// `Submitted`, and `DELETE` with `{}`. All take `ScheduleQuery`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    pub name: String,
    pub owner: Owner,
    pub schedule: String,
    pub timezone: Option<String>,
    pub overlap: Overlap,
    pub catch_up: bool,
    pub paused: bool,
    /// A firing waits for the last run to finish.
    pub pending: bool,
    pub next: Option<WallTime>,
    /// Its latest jobs, the newest first.
    pub runs: Vec<JobView>,
    /// The command of its first task, and how many tasks it has.
    pub command: Option<Command>,
    pub tasks: usize,
    /// A hash of its job as it was submitted. It changes when the schedule is replaced by another.
    #[serde(default)]
    pub digest: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ScheduleQuery {
    /// For an administrator: whose schedule is meant.
    pub owner: Option<Owner>,
}

/// From `GET /v1/schedules`: those that the caller may read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Schedules {
    pub schedules: Vec<ScheduleView>,
}

/// For `GET /v1/events`, which answers with JSON Lines, an `Event` a line, the oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct EventQuery {
    /// Only events with a higher number. Without it, the latest `limit`.
    pub after: Option<u64>,
    /// Default: 100 without `after`, and all with it.
    pub limit: Option<usize>,
    /// Keep the answer open, and send events as they happen.
    pub follow: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub number: u64,
    pub at: WallTime,
    pub owner: Owner,
    pub topic: Topic,
    pub task: Option<Id>,
    pub job: Option<Id>,
    pub schedule: Option<String>,
    /// One line, free of control characters.
    pub summary: String,
}

/// What a notify command reads: the first of the events that it stands for, with a summary of them all.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    #[serde(flatten)]
    pub event: Event,
    pub count: u64,
    /// The first hundred of their tasks.
    pub tasks: Vec<Id>,
}

/// From `POST /v1/import`, which takes the JSON Lines of `GET /v1/export`. `POST /v1/schedules?owner=` takes a job
/// with a `schedule`, as `POST /v1/jobs` does, and lets an administrator make it for another user.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    pub tasks: u64,
    pub schedules: u64,
    /// Tasks that were here already, from an earlier import of the same file.
    pub skipped: u64,
    /// Whether any task got a new id, because its own had been given out here.
    pub renumbered: bool,
}
