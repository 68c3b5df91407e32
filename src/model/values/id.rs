//! What things are known by.

use std::{
    fmt::{self, Display},
    str::FromStr,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::WallTime;

/// A task or a job. Both come from one sequence, and a job's tasks follow it without a gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Id(pub u64);

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not an id, which is a whole number")]
pub struct NotAnId;

impl FromStr for Id {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        text.parse().map(Self).map_err(|_| NotAnId)
    }
}

/// One run of a task. Numbers start at 1 and keep rising across manual retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: Id,
    pub number: u32,
    /// Tells it from the attempt that had the same numbers in another store, or before a restore. It is zero if store
    /// format 1 recorded the attempt.
    #[serde(default)]
    pub admitted: WallTime,
}

impl AttemptId {
    /// One with no time of admission.
    pub fn new(task: Id, number: u32) -> Self {
        Self { task, number, admitted: WallTime::default() }
    }

    /// As it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        let (task, rest) = text.split_once('.')?;
        let (number, admitted) = rest.split_once('.').unwrap_or((rest, "0"));
        Some(Self {
            task: task.parse().ok()?,
            number: number.parse().ok()?,
            admitted: WallTime(admitted.parse().ok()?),
        })
    }
}

impl Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.admitted {
            WallTime(0) => write!(f, "{}.{}", self.task, self.number),
            WallTime(microseconds) => write!(f, "{}.{}.{microseconds}", self.task, self.number),
        }
    }
}

/// One life of a runner process, drawn at random when it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

/// A name that is one pointer wide and cheap to clone.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(Arc<String>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(Arc::new(name.into()))
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name! {
    /// A user's name or, for a user who has none, the uid in decimal.
    Owner
}

name! {
    /// A machine that runs tasks.
    Node
}

impl Node {
    /// The only node outside a cluster.
    pub fn local() -> Self {
        "local".into()
    }
}

/// 128 bits of a BLAKE3 hash: equal digests mean equal contents, whoever chose them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(std::array::from_fn({
            let hash = blake3::hash(bytes);
            move |index| hash.as_bytes()[index]
        }))
    }

    pub fn of(value: &impl Serialize) -> Self {
        Self::of_bytes(&postcard::to_stdvec(value).expect("model types serialise"))
    }

    pub fn short(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}
