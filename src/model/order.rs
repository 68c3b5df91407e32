//! Changes that owners ask for, to one task or a million.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Id, Owner, Queue, Refusal, State, named, suggestion};

named! {
    Verb {
        Cancel = "cancel",
        Retry = "retry",
        Hold = "hold",
        Release = "release",
        Remove = "remove",
    }
}

/// Which tasks are meant. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Selection {
    /// Tasks, and jobs that stand for their tasks.
    pub ids: Vec<Id>,
    pub states: Vec<State>,
    pub queues: Vec<Queue>,
    pub owner: Option<Owner>,
    /// Only tasks that ran out of tolerance.
    pub late: bool,
}

/// Who is asking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub owner: Owner,
    /// Root, or the user whose daemon this is.
    pub admin: bool,
}

impl Caller {
    /// Whether the caller may read and change what `owner` has.
    pub fn acts_for(&self, owner: &Owner) -> bool {
        self.admin || self.owner == *owner
    }

    pub fn check(&self, id: Id, owner: &Owner) -> Result<(), Refusal> {
        if self.acts_for(owner) {
            Ok(())
        } else {
            Err(Refusal::new(Code::Forbidden, format!("{id} belongs to {owner}")))
        }
    }
}

/// The recorded intent of a change too large for one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub number: u64,
    pub verb: Verb,
    /// Inclusive ranges of task ids.
    pub ranges: Vec<(Id, Id)>,
}
