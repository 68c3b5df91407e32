//! Changes that owners ask for, to one task or a million.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{Code, Id, Owner, Queue, Refusal, State, named, suggestion};

named! {
    Operation {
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
    #[serde(deserialize_with = "distinct")]
    pub ids: Vec<Id>,
    #[serde(deserialize_with = "distinct")]
    pub states: Vec<State>,
    #[serde(deserialize_with = "distinct")]
    pub queues: Vec<Queue>,
    pub owner: Option<Owner>,
    /// Only tasks that ran out of tolerance.
    pub late: bool,
}

/// Reads a list, and drops repeats. The loop looks up each item, so one id repeated a million times would hold it up.
pub fn distinct<'de, D: Deserializer<'de>, T: Deserialize<'de> + Ord>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let mut items = Vec::deserialize(deserializer)?;
    items.sort_unstable();
    items.dedup();
    Ok(items)
}

impl Selection {
    /// Spells out the states that are meant where none are given. Work that is still to be done is removed only by
    /// those who name it or its state.
    pub fn fill_states(&mut self, operation: Operation) {
        if self.states.is_empty() {
            let spared = |state: &State| operation == Operation::Remove && self.ids.is_empty() && !state.has_ended();
            self.states = State::ALL.into_iter().filter(|state| !spared(state)).collect();
        }
    }

    /// Narrowed to the caller's own tasks unless it names others, and refused if the caller may not change those.
    pub fn scoped<'a>(&self, caller: &Caller, owner_of: impl Fn(Id) -> Option<&'a Owner>) -> Result<Self, Refusal> {
        for &id in &self.ids {
            caller.check(id, owner_of(id).ok_or(Refusal::no_such(id))?)?;
        }
        if let Some(owner) = self.owner.as_ref().filter(|owner| !caller.acts_for(owner)) {
            return Err(Refusal::new(
                Code::Forbidden,
                format!("only {owner} and root can change the tasks of {owner}"),
            ));
        }
        let owner = self.owner.clone().or_else(|| self.ids.is_empty().then(|| caller.owner.clone()));
        Ok(Self { owner, ..self.clone() })
    }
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

    pub fn require_admin(&self, to: &str) -> Result<(), Refusal> {
        let refusal = || Refusal::new(Code::Forbidden, format!("only root and the daemon's own user can {to}"));
        self.admin.then_some(()).ok_or_else(refusal)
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
pub struct BulkOperation {
    pub number: u64,
    pub operation: Operation,
    /// Inclusive ranges of task ids.
    pub ranges: Vec<(Id, Id)>,
}
