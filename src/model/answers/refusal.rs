//! Why a request was not carried out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// Malformed, or wrong in itself.
    Invalid,
    NotFound,
    /// The id is a job's, where a task's was asked for.
    IsJob,
    /// It belongs to someone else.
    Forbidden,
    /// At odds with the present state, or with what a key stands for.
    Conflict,
    /// It could never fit the budgets.
    Unfit,
    /// The request is past a limit on its size.
    TooLarge,
    /// Past a limit on tasks or connections; it may succeed later.
    TooMany,
    DiskFull,
    /// The daemon cannot do it now, and has done nothing.
    Unavailable,
    /// It may or may not have been done. Sending it again under the same key is safe.
    OutcomeUnknown,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    /// What happened, to what, and what to do.
    pub message: String,
    /// The place in the job, from 0, of the task at fault.
    pub task_index: Option<usize>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), task_index: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::Invalid, message)
    }

    pub fn no_such(id: crate::model::Id) -> Self {
        Self::new(Code::NotFound, format!("there is no task or job {id}"))
    }

    pub fn at(self, task_index: usize) -> Self {
        Self { task_index: Some(task_index), ..self }
    }
}
