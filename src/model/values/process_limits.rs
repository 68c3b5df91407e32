//! What `nice`, `ionice`, `taskset` and `ulimit` do to a process.

use std::{collections::BTreeMap, ops::RangeInclusive};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};

use crate::model::Node;

/// What nice, ionice, taskset and ulimit set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProcessLimits {
    /// From 0 to 19. A task is never less nice than the runner.
    pub nice: Option<u8>,
    pub ionice: Option<IoPriority>,
    /// The CPUs that it may run on.
    pub affinity: Option<CpuList>,
    /// In a cluster: the only node where `affinity` holds. Default: the node where it was submitted.
    pub affinity_node: Option<Node>,
    /// Soft limits, in bytes, seconds or as counts. Each is held within the runner's hard limit.
    pub ulimit: Option<BTreeMap<Rlimit, SoftLimit>>,
}

impl ProcessLimits {
    /// The error is the rest of a sentence about the task.
    pub fn check(&self) -> Result<(), String> {
        match (self.nice, self.ionice) {
            (Some(20..), _) => Err("has a `process_limits.nice` above 19".into()),
            (_, Some(IoPriority::BestEffort(8..))) => Err("has a `process_limits.ionice` level above 7".into()),
            _ => Ok(()),
        }
    }

    /// About the bytes of its record.
    pub fn stored_size(&self) -> usize {
        let texts = self.affinity.iter().map(|cpus| cpus.0.as_str()).chain(self.affinity_node.iter().map(Node::as_str));
        60 + texts.map(str::len).sum::<usize>() + self.ulimit.as_ref().map_or(0, |all| 20 * all.len())
    }
}

/// As a map, so that fields can be left out even where structs are stored as arrays.
impl Serialize for ProcessLimits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { nice, ionice, affinity, affinity_node, ulimit } = self;
        let given = [nice.is_some(), ionice.is_some(), affinity.is_some(), affinity_node.is_some(), ulimit.is_some()];
        let mut map = serializer.serialize_map(Some(given.into_iter().map(usize::from).sum()))?;
        nice.iter().try_for_each(|nice| map.serialize_entry("nice", nice))?;
        ionice.iter().try_for_each(|ionice| map.serialize_entry("ionice", ionice))?;
        affinity.iter().try_for_each(|affinity| map.serialize_entry("affinity", affinity))?;
        affinity_node.iter().try_for_each(|node| map.serialize_entry("affinity_node", node))?;
        ulimit.iter().try_for_each(|ulimit| map.serialize_entry("ulimit", ulimit))?;
        map.end()
    }
}

/// "idle", or a level from 0 (first) to 7 (last).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", expecting = "\"idle\", or a level from 0 to 7")]
pub enum IoPriority {
    Idle,
    #[serde(untagged)]
    BestEffort(u8),
}

/// A number, or "unlimited".
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", expecting = "a number, or \"unlimited\"")]
pub enum SoftLimit {
    Unlimited,
    #[serde(untagged)]
    At(u64),
}

impl From<u64> for SoftLimit {
    fn from(limit: u64) -> Self {
        if limit == u64::MAX { Self::Unlimited } else { Self::At(limit) }
    }
}

impl From<SoftLimit> for u64 {
    fn from(limit: SoftLimit) -> Self {
        if let SoftLimit::At(limit) = limit { limit } else { u64::MAX }
    }
}

macro_rules! rlimits {
    ($($name:ident = $resource:ident,)*) => {
        /// A resource limit, as prlimit(1) names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum Rlimit { $($name,)* }

        impl Rlimit {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn resource(self) -> nix::sys::resource::Resource {
                match self { $(Self::$name => nix::sys::resource::Resource::$resource,)* }
            }
        }
    };
}

rlimits! {
    As = RLIMIT_AS,
    Core = RLIMIT_CORE,
    Cpu = RLIMIT_CPU,
    Data = RLIMIT_DATA,
    Fsize = RLIMIT_FSIZE,
    Locks = RLIMIT_LOCKS,
    Memlock = RLIMIT_MEMLOCK,
    Msgqueue = RLIMIT_MSGQUEUE,
    Nice = RLIMIT_NICE,
    Nofile = RLIMIT_NOFILE,
    Nproc = RLIMIT_NPROC,
    Rss = RLIMIT_RSS,
    Rtprio = RLIMIT_RTPRIO,
    Rttime = RLIMIT_RTTIME,
    Sigpending = RLIMIT_SIGPENDING,
    Stack = RLIMIT_STACK,
}

impl Rlimit {
    /// The soft limit that Linux starts with. `threads_max` is the sysctl of that name.
    pub fn kernel_default(self, threads_max: u64) -> u64 {
        match self {
            Self::Core | Self::Nice | Self::Rtprio => 0,
            Self::Memlock | Self::Stack => 8 << 20,
            Self::Msgqueue => 819_200,
            Self::Nofile => 1024,
            Self::Nproc | Self::Sigpending => threads_max / 2,
            Self::As | Self::Cpu | Self::Data | Self::Fsize | Self::Locks | Self::Rss | Self::Rttime => u64::MAX,
        }
    }
}

/// The numbers of CPUs, such as "0-3,8".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct CpuList(String);

impl CpuList {
    const LONGEST: usize = 4096;

    /// From numbers in rising order.
    pub fn new(cpus: impl IntoIterator<Item = usize>) -> Result<Self, String> {
        let cpus = Vec::from_iter(cpus);
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        Vec::from_iter(runs).join(",").try_into()
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<usize>> {
        self.0.split(',').filter_map(range)
    }
}

fn range(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

impl TryFrom<String> for CpuList {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = text.len() <= Self::LONGEST && text.split(',').all(|part| range(part).is_some());
        if is_valid { Ok(Self(text)) } else { Err("not a list of CPUs, such as \"0-3,8\"".into()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn limits_read_back_from_a_document_and_from_a_record() {
        let ulimit = json!({ "as": 1 << 30, "stack": "unlimited" });
        let documents =
            [json!({ "nice": 5, "ionice": "idle", "ulimit": ulimit }), json!({ "ionice": 7, "affinity": "1" })];
        for document in documents {
            let limits: ProcessLimits = serde_json::from_value(document.clone()).unwrap();
            let stored: ProcessLimits = rmp_serde::from_slice(&rmp_serde::to_vec(&limits).unwrap()).unwrap();
            assert_eq!(json!(stored), document);
        }
    }

    #[test]
    fn a_list_of_cpus_is_written_as_taskset_writes_it() {
        assert_eq!(CpuList::new([0, 1, 2, 5, 7, 8]).unwrap().0, "0-2,5,7-8");
        assert!(["", "3-1", "1,", "a", "1-2-3"].into_iter().all(|text| CpuList::try_from(text.to_owned()).is_err()));
    }
}
