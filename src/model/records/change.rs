//! What the scheduler asks to have stored, and what it is given back after a restart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    Attempt, AttemptId, BulkOperation, Cpus, Dependency, Digest, Duration, Firings, Id, Job, JobSpec, Key, Node, Owner,
    Progress, Size, SteadyTime, Task, TaskHeader,
};

/// Each writes or removes whole records, and later ones win.
#[derive(Clone, Debug)]
pub enum Change {
    /// The highest id given out.
    LastId(Id),
    Job(Job),
    RemoveJob(Id),
    Task(Box<Task>),
    /// In place of the task of its id.
    Edit(Box<Task>),
    /// In place of those of the task of this id.
    Dependencies(Id, Vec<Dependency>),
    Progress(Id, Progress),
    Attempt(Box<Attempt>),
    RemoveAttempt(AttemptId),
    /// This attempt, and all earlier ones of its task.
    RemoveAttemptsUpTo(AttemptId),
    /// With its progress and attempts. It need not exist.
    RemoveTask(Id),
    Key(Key),
    RemoveKey(Digest),
    /// The job's name is the schedule's.
    Schedule(Owner, Arc<JobSpec>),
    Firings(Owner, String, Firings),
    /// With its firings.
    RemoveSchedule(Owner, String),
    BulkOperation(BulkOperation),
    /// The bulk operation of this number is done up to and including this task.
    BulkCursor(u64, Id),
    /// With its cursor.
    RemoveBulkOperation(u64),
    RunStats(Digest, RunStats),
    RemoveRunStats(Digest),
    Drained(Drained),
}

/// Given back in any order.
#[derive(Clone, Debug)]
pub enum Record {
    LastId(Id),
    Job(Job),
    /// With its latest attempt, if that has not ended.
    Task(TaskHeader, Option<Progress>, Option<Box<Attempt>>),
    Key(Key),
    Schedule(Owner, Arc<JobSpec>, Firings),
    BulkOperation(BulkOperation, Option<Id>),
    RunStats(Digest, RunStats),
    Drained(Drained),
}

/// Where nothing new is admitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drained {
    pub everywhere: bool,
    pub nodes: std::collections::BTreeSet<Node>,
}

/// Statistics of one owner's runs that share a name, a command or a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunStats {
    /// The last two run times, the latest first.
    pub runs: [Duration; 2],
    pub cpus: Cpus,
    pub memory: Size,
    pub updated: SteadyTime,
}
