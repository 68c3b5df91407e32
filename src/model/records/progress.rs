//! Where a task stands.

use std::{collections::BTreeMap, fmt, ops::Index};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Duration, SteadyTime, suggestion};

/// An enum whose variants have one name each, in documents, flags and metrics alike.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let names = Self::ALL.map(Self::name);
                let unknown = || format!("{text:?} is not one of {}{}", names.join(", "), suggestion(text, names));
                Self::ALL.into_iter().find(|variant| variant.name() == text).ok_or_else(unknown)
            }
        }
    };
}
pub(crate) use named;

named! {
    State {
        /// For a time, a dependency or a backoff.
        Waiting = "waiting",
        Queued = "queued",
        /// By its owner, or because the budget shrank under it.
        Held = "held",
        Running = "running",
        Paused = "paused",
        /// A dependency failed or was cancelled.
        Blocked = "blocked",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl State {
    /// Nothing more happens to it unless someone retries.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Blocked | Self::Succeeded | Self::Failed | Self::Cancelled)
    }

    /// It has processes.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }
}

named! {
    Queue {
        Urgent = "urgent",
        Deferrable = "deferrable",
        Periodic = "periodic",
    }
}

/// What changes about a task as it goes. A task to which nothing has happened yet has none stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub state: State,
    pub queue: Queue,
    /// When it entered this state or, while it is waiting, the earliest that it may be queued.
    pub since: SteadyTime,
    /// The tolerance that it had used up by `since`.
    pub delay: Duration,
    pub attempts: u32,
    /// Failed attempts since it was submitted or retried by hand.
    pub failures: u32,
    pub late: bool,
    /// Its owner was told that it is expected to be late, or that it has waited long.
    pub warned: bool,
    /// Its attempt has been told to end.
    pub cancelling: bool,
    /// A dependency that had to succeed was removed without having done so. Store format 1 did not record this.
    #[serde(default)]
    pub lost_dependency: Option<bool>,
}

impl Progress {
    pub fn new(submitted: SteadyTime, queue: Queue) -> Self {
        Self {
            state: State::Waiting,
            queue,
            since: submitted,
            delay: Duration::ZERO,
            attempts: 0,
            failures: 0,
            late: false,
            warned: false,
            cancelling: false,
            lost_dependency: Some(false),
        }
    }

    pub fn has_lost_dependency(&self) -> bool {
        self.lost_dependency == Some(true)
    }

    /// The tolerance that it has used up by `now`.
    pub fn delay_at(&self, now: SteadyTime) -> Duration {
        let counting = matches!(self.state, State::Queued | State::Paused);
        self.delay + if counting { now - self.since } else { Duration::ZERO }
    }
}

/// How many tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "BTreeMap<State, u64>", into = "BTreeMap<State, u64>")]
pub struct Counts(pub [u64; State::ALL.len()]);

impl Counts {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn unfinished(&self) -> u64 {
        State::ALL.into_iter().filter(|state| !state.has_ended()).map(|state| self[state]).sum()
    }

    pub fn all_succeeded(&self) -> bool {
        self[State::Succeeded] == self.total()
    }

    /// The one state that says most about these tasks together.
    pub fn summary(&self) -> State {
        use State::*;
        let telling = [Running, Paused, Queued, Held, Waiting, Failed, Cancelled, Blocked];
        telling.into_iter().find(|state| self[*state] > 0).unwrap_or(Succeeded)
    }
}

impl Index<State> for Counts {
    type Output = u64;
    fn index(&self, state: State) -> &u64 {
        &self.0[state as usize]
    }
}

impl From<BTreeMap<State, u64>> for Counts {
    fn from(counts: BTreeMap<State, u64>) -> Self {
        Self(State::ALL.map(|state| counts.get(&state).copied().unwrap_or(0)))
    }
}

impl From<Counts> for BTreeMap<State, u64> {
    fn from(counts: Counts) -> Self {
        State::ALL.into_iter().zip(counts.0).collect()
    }
}

/// `2 running, 5 queued`.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let present = State::ALL.into_iter().filter(|state| self[*state] > 0);
        let parts: Vec<_> = present.map(|state| format!("{} {state}", self[state])).collect();
        if parts.is_empty() { f.write_str("no tasks") } else { f.write_str(&parts.join(", ")) }
    }
}
