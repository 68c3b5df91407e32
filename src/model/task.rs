//! Tasks and jobs as accepted: every default filled in, every dependency an id.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    At, Blob, Command, Cpus, Digest, Env, Id, Leftovers, Limits, Node, Now, Owner, Raw, Reference, Size, Span,
    TaskSpec, Wall,
};

pub const DEFAULT_BACKOFF: Span = Span::seconds(10);
pub const DEFAULT_KILL_GRACE: Span = Span::seconds(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub outline: Outline,
    pub body: Body,
}

/// The part of a task that the scheduler decides by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub id: Id,
    pub job: Option<Id>,
    pub owner: Owner,
    pub submitted: Now,
    /// A schedule submitted it.
    pub periodic: bool,
    pub terms: Arc<Terms>,
    pub at: Option<Wall>,
    pub after: Vec<Dependency>,
    pub kind: Kind,
    /// The estimated run time of the longest chain in its job that starts with it.
    pub path: Span,
}

/// What a task asks for. Tasks mostly agree on this, and then share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    pub within: Option<Span>,
    pub priority: i32,
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    /// Sorted by name, as are `locks` and `labels`.
    pub needs: Vec<(String, u32)>,
    pub locks: Vec<String>,
    pub cap: Option<Span>,
    pub estimate: Option<Span>,
    pub retries: u32,
    pub backoff: Span,
    pub pausable: Option<bool>,
    pub node: Option<Node>,
    pub labels: Vec<String>,
    pub lost_after: Option<Span>,
    /// The nodes on which the task could not start. The scheduler fills this in as it queues the task.
    #[serde(skip)]
    pub avoid: Vec<Node>,
}

impl Terms {
    pub fn is_pausable(&self, periodic: bool) -> bool {
        self.pausable.unwrap_or(self.locks.is_empty() && !periodic)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    /// A task, or a whole job.
    pub task: Id,
    /// Any end will do.
    pub any: bool,
    /// How much that task or job had been delayed before this one was submitted, which this one's tolerance need not bear.
    pub excused: Span,
}

/// Hashes of a task's name and command, under which what its runs teach is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    /// Zero without a name.
    pub name: u64,
    pub command: u64,
}

impl Kind {
    pub fn of(body: &Body) -> Self {
        let name = body.name.as_ref().map_or(0, |name| Digest::of_bytes(name.as_bytes()).short());
        Self { name, command: Digest::of(&body.command).short() }
    }
}

/// The part of a task that it takes to run it. It stays in the store until then.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub name: Option<String>,
    pub command: Command,
    pub key: Option<String>,
    /// The owner's home if missing, and from there if relative.
    pub cwd: Option<Raw>,
    pub umask: Option<u32>,
    pub limits: Option<Arc<Limits>>,
    pub env: Option<Env>,
    pub base_env: Option<Env>,
    pub stdin: Option<Blob>,
    pub notify: Option<String>,
    pub notify_node: Option<Node>,
    pub leftovers: Leftovers,
    pub kill_grace: Span,
    pub attached: bool,
}

impl Task {
    /// Fields that would make this task again. Those at their defaults are left out.
    pub fn spec(self) -> TaskSpec {
        let Self { outline, body } = self;
        let terms = Arc::unwrap_or_clone(outline.terms);
        let after = |any| -> Vec<_> {
            outline.after.iter().filter(|edge| edge.any == any).map(|edge| Reference::Id(edge.task)).collect()
        };
        TaskSpec {
            name: body.name,
            command: Some(body.command),
            within: terms.within,
            at: outline.at.map(At::Exact),
            priority: unless(0, terms.priority),
            cpus: terms.cpus,
            memory: terms.memory,
            needs: unless(vec![], terms.needs).map(FromIterator::from_iter),
            pausable: terms.pausable,
            locks: unless(vec![], terms.locks),
            cap: terms.cap,
            kill_grace: unless(DEFAULT_KILL_GRACE, body.kill_grace),
            estimate: terms.estimate,
            retries: unless(0, terms.retries),
            backoff: unless(DEFAULT_BACKOFF, terms.backoff),
            after: unless(vec![], after(false)),
            after_any: unless(vec![], after(true)),
            key: body.key,
            leftovers: unless(Leftovers::End, body.leftovers),
            stdin: body.stdin,
            notify: body.notify,
            notify_node: body.notify_node,
            cwd: body.cwd,
            env: body.env,
            base_env: body.base_env,
            umask: body.umask,
            limits: body.limits,
            node: terms.node,
            labels: unless(vec![], terms.labels),
            lost_after: terms.lost_after,
            attached: unless(false, body.attached),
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
    pub created: super::Time,
}
