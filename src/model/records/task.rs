//! Tasks and jobs as accepted: every default filled in, every dependency an id.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    At, Blob, Command, Cpus, Digest, Duration, Env, HistoryKey, Id, Leftovers, Node, Now, Owner, ProcessLimits, Raw,
    Reference, Size, TaskSpec, WallTime,
};

pub const DEFAULT_BACKOFF: Duration = Duration::seconds(10);
pub const DEFAULT_KILL_GRACE: Duration = Duration::seconds(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub header: TaskHeader,
    pub exec: ExecSpec,
}

/// The part of a task that the scheduler decides by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskHeader {
    pub id: Id,
    pub job: Option<Id>,
    pub owner: Owner,
    pub submitted: Now,
    /// A schedule submitted it.
    pub periodic: bool,
    pub requirements: Arc<Requirements>,
    pub at: Option<WallTime>,
    pub after: Vec<Dependency>,
    pub history_key: HistoryKey,
    /// The estimated run time of the longest chain in its job that starts with it.
    pub path: Duration,
    /// The task that submitted it with `--wait`.
    #[serde(default)]
    pub parent: Option<Id>,
}

/// What a task asks for. Tasks mostly agree on this, and then share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirements {
    pub within: Option<Duration>,
    pub priority: i32,
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    /// Sorted by name, as are `locks` and `labels`.
    pub needs: Vec<(String, u32)>,
    pub locks: Vec<String>,
    pub cap: Option<Duration>,
    pub estimate: Option<Duration>,
    pub retries: u32,
    pub backoff: Duration,
    pub pausable: Option<bool>,
    pub node: Option<Node>,
    pub labels: Vec<String>,
    pub lost_after: Option<Duration>,
    #[serde(default)]
    pub restartable: bool,
    /// The nodes on which the task could not start. The scheduler fills this in as it queues the task.
    #[serde(skip)]
    pub avoid: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    /// A task, or a whole job.
    pub task: Id,
    /// Any end will do.
    pub any: bool,
    /// How much that task or job had been delayed before this one was submitted, which this one's tolerance need not bear.
    pub prior_delay: Duration,
}

/// The part of a task that it takes to run it. It stays in the store until then.
#[derive(Clone, Debug, PartialEq)]
pub struct ExecSpec {
    pub name: Option<String>,
    pub command: Command,
    pub key: Option<String>,
    /// The owner's home if missing, and from there if relative.
    pub cwd: Option<Raw>,
    pub umask: Option<u32>,
    pub process_limits: Option<Arc<ProcessLimits>>,
    pub env: Option<Env>,
    pub base_env: Option<Env>,
    pub stdin: Option<Blob>,
    pub notify: Option<String>,
    pub notify_node: Option<Node>,
    pub leftovers: Leftovers,
    pub kill_grace: Duration,
    pub attached: bool,
}

impl Task {
    /// Fields that would make this task again. Those at their defaults are left out.
    pub fn spec(self) -> TaskSpec {
        let Self { header, exec } = self;
        let requirements = Arc::unwrap_or_clone(header.requirements);
        let after = |any| -> Vec<_> {
            header.after.iter().filter(|edge| edge.any == any).map(|edge| Reference::Id(edge.task)).collect()
        };
        TaskSpec {
            name: exec.name,
            command: Some(exec.command),
            within: requirements.within,
            at: header.at.map(At::Exact),
            priority: unless(0, requirements.priority),
            cpus: requirements.cpus,
            memory: requirements.memory,
            needs: unless(vec![], requirements.needs).map(FromIterator::from_iter),
            pausable: requirements.pausable,
            restartable: unless(false, requirements.restartable),
            locks: unless(vec![], requirements.locks),
            cap: requirements.cap,
            kill_grace: unless(DEFAULT_KILL_GRACE, exec.kill_grace),
            estimate: requirements.estimate,
            retries: unless(0, requirements.retries),
            backoff: unless(DEFAULT_BACKOFF, requirements.backoff),
            after: unless(vec![], after(false)),
            after_any: unless(vec![], after(true)),
            key: exec.key,
            leftovers: unless(Leftovers::End, exec.leftovers),
            stdin: exec.stdin,
            notify: exec.notify,
            notify_node: exec.notify_node,
            cwd: exec.cwd,
            env: exec.env,
            base_env: exec.base_env,
            umask: exec.umask,
            process_limits: exec.process_limits,
            node: requirements.node,
            labels: unless(vec![], requirements.labels),
            lost_after: requirements.lost_after,
            attached: unless(false, exec.attached),
        }
    }
}

fn unless<T: PartialEq>(default: T, value: T) -> Option<T> {
    (value != default).then_some(value)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub owner: Owner,
    pub name: Option<String>,
    pub key: Option<String>,
    /// The schedule of the job's name submitted it.
    pub periodic: bool,
    pub submitted: Now,
    pub size: u32,
    /// False while its tasks are being stored, and once it has been replaced. Recovery drops such a job.
    pub published: bool,
    /// One of its tasks was removed without having succeeded, so the job as a whole never will.
    #[serde(default)]
    pub incomplete: bool,
    #[serde(default)]
    pub replaced_by: Option<Successor>,
}

/// The job that gets the keys and the dependents of one that was replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Successor {
    pub id: Id,
    pub fingerprint: Digest,
}

impl Job {
    /// The ids that its tasks were given, in written order.
    pub fn tasks(&self) -> std::ops::RangeInclusive<u64> {
        self.id.0 + 1..=self.id.0 + u64::from(self.size)
    }
}

/// What an owner's idempotency key stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    /// Of the owner and the key's text.
    pub digest: Digest,
    /// Of the commands, input, folders and variables that were submitted under it.
    pub fingerprint: Digest,
    pub id: Id,
    /// The number of tasks, if `id` is a job.
    pub size: Option<u32>,
    pub created: crate::model::SteadyTime,
}
