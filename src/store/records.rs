//! The records that are not types of the model. `values` says how a record of either kind may change.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Result;
use crate::model::{
    Blob, Command, Digest, Downtime, Duration, Env, ExecSpec, Leftovers, Node, Notice, Now, ProcessLimits, Raw,
    SteadyTime, TaskHeader, WallTime,
};

/// A task's record. Recovery skips the second half.
pub type TaskRecord = (TaskHeader, ExecRecord<'static>);

/// An `ExecSpec` with digests in the place of its blobs.
#[derive(Serialize, Deserialize)]
pub struct ExecRecord<'a> {
    pub name: Cow<'a, Option<String>>,
    pub command: Cow<'a, Command>,
    key: Cow<'a, Option<String>>,
    pub cwd: Cow<'a, Option<Raw>>,
    umask: Option<u32>,
    pub blobs: [Option<Digest>; 3],
    pub notify: Cow<'a, Option<String>>,
    leftovers: Leftovers,
    kill_grace: Duration,
    attached: bool,
    #[serde(default)]
    notify_node: Option<Node>,
    #[serde(default)]
    process_limits: Option<Arc<ProcessLimits>>,
}

pub fn blobs(exec: &ExecSpec) -> [Option<&Blob>; 3] {
    [exec.env.as_ref().map(|env| &env.0), exec.base_env.as_ref().map(|env| &env.0), exec.stdin.as_ref()]
}

impl<'a> ExecRecord<'a> {
    pub fn of(exec: &'a ExecSpec) -> Self {
        Self {
            name: Cow::Borrowed(&exec.name),
            command: Cow::Borrowed(&exec.command),
            key: Cow::Borrowed(&exec.key),
            cwd: Cow::Borrowed(&exec.cwd),
            umask: exec.umask,
            process_limits: exec.process_limits.clone(),
            blobs: blobs(exec).map(|blob| blob.map(Blob::digest)),
            notify: Cow::Borrowed(&exec.notify),
            leftovers: exec.leftovers,
            kill_grace: exec.kill_grace,
            attached: exec.attached,
            notify_node: exec.notify_node.clone(),
        }
    }

    pub fn into_spec(self, mut fetch: impl FnMut(Digest) -> Result<Option<Blob>>) -> Result<ExecSpec> {
        let [env, base_env, stdin] = self.blobs.map(|digest| digest.map_or(Ok(None), &mut fetch));
        Ok(ExecSpec {
            name: self.name.into_owned(),
            command: self.command.into_owned(),
            key: self.key.into_owned(),
            cwd: self.cwd.into_owned(),
            umask: self.umask,
            process_limits: self.process_limits,
            env: env?.map(Env),
            base_env: base_env?.map(Env),
            stdin: stdin?,
            notify: self.notify.into_owned(),
            notify_node: self.notify_node,
            leftovers: self.leftovers,
            kill_grace: self.kill_grace,
            attached: self.attached,
        })
    }
}

/// An event, with what it needs of its task, which may be removed before the event is read or delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub notice: Notice,
    /// The start of the task's name or command.
    pub label: Option<String>,
    pub notify: Option<String>,
    /// When it happened in steady time, by which it ages. duly 0.1 did not record that.
    #[serde(default)]
    pub steady: Option<SteadyTime>,
    #[serde(default)]
    pub notify_node: Option<Node>,
}

impl Logged {
    pub fn new(notice: Notice, steady: SteadyTime, task: Option<ExecRecord>) -> Self {
        const LONGEST_LABEL: usize = 60;
        let label = task.as_ref().map(|task| {
            let label = task.name.as_ref().clone().unwrap_or_else(|| task.command.to_string());
            match label.char_indices().nth(LONGEST_LABEL) {
                Some((end, _)) => format!("{}...", &label[..end]),
                None => label,
            }
        });
        let (notify, notify_node) = task.map(|task| (task.notify.into_owned(), task.notify_node)).unwrap_or_default();
        Self { notice, label, notify, notify_node, steady: Some(steady) }
    }
}

/// One moment on every clock, from which the next daemon carries steady time on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockReading {
    pub now: Now,
    pub boot: Digest,
    pub since_boot: Duration,
    #[serde(default)]
    pub downtime: Downtime,
    /// When this store was first used; zero if that was in format 1.
    #[serde(default)]
    pub store_created: WallTime,
}
