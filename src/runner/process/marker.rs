//! What tells an attempt's processes from all others on the machine.

use std::fmt::{self, Display};

use nix::unistd::Pid;

use super::procfs;
use crate::model::{AttemptId, Env, Incarnation};

/// It is in their environment, and names their cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Marker {
    pub incarnation: Incarnation,
    pub attempt: AttemptId,
}

impl Marker {
    pub const VARIABLE: &str = Env::MARKER;

    pub fn parse(text: &str) -> Option<Self> {
        let (attempt, incarnation) = text.split_once('-')?;
        Some(Self {
            incarnation: Incarnation(u64::from_str_radix(incarnation, 16).ok()?),
            attempt: AttemptId::parse(attempt)?,
        })
    }

    /// The one that the process's cgroup names, which it cannot shed, or else the one in its environment.
    pub fn of(pid: Pid, incarnation: Incarnation) -> Option<Self> {
        let parse = |text: &str| Self::parse(text).filter(|marker| marker.incarnation == incarnation);
        let by_cgroup = procfs::cgroup(pid).and_then(|path| path.split('/').find_map(parse));
        by_cgroup.or_else(|| parse(&procfs::variable(pid, Self::VARIABLE)?))
    }
}

impl Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{:x}", self.attempt, self.incarnation.0)
    }
}
