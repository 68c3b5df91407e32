//! The configuration file.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{Capacity, Cluster, Cpus, Duration, Hours, Offer, Owner, Raw, Size, Usage, catch_panic, document};

/// What follows `DULY_` in the variables that duly sets or reads itself.
const OWN_VARIABLES: [&str; 8] = ["TASK_ID", "ATTEMPT", "CPUS", "KEY", "SOCKET", "TREE", "LOG", "LOG_FILE"];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// By default all that the daemon may use.
    pub cpus: Option<Cpus>,
    /// By default 80% of what the daemon may use.
    pub memory: Option<Size>,
    pub urgent_within: Duration,
    /// The longest stretch that a task spends at a trickle. Zero turns all slowing off.
    pub max_pause: Option<Duration>,
    pub keep: Duration,
    pub log_limit: Size,
    pub max_tasks: u64,
    pub max_running: u32,
    pub metrics: Option<SocketAddr>,
    pub peak: Peak,
    #[serde(deserialize_with = "resources")]
    pub resources: BTreeMap<String, Resource>,
    pub tiers: BTreeMap<String, Tier>,
    pub notify: Notify,
    pub cluster: Option<Cluster>,
    /// Where the daemon listens. It comes from the command line, and not from the file.
    #[serde(skip)]
    pub socket: Option<Raw>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cpus: None,
            memory: None,
            urgent_within: Duration::seconds(5 * 60),
            max_pause: None,
            keep: Duration::seconds(30 * 86_400),
            log_limit: Size(256 << 20),
            max_tasks: 5_000_000,
            max_running: 1_000,
            metrics: None,
            peak: Peak::default(),
            resources: BTreeMap::new(),
            tiers: BTreeMap::new(),
            notify: Notify::default(),
            cluster: None,
            socket: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Peak {
    pub utilization: f64,
    pub hours: Vec<Hours>,
}

impl Default for Peak {
    fn default() -> Self {
        Self { utilization: 0.8, hours: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub count: u32,
    /// Empty if its units have no names.
    pub items: Vec<String>,
}

/// The resource whose items are set in `CUDA_VISIBLE_DEVICES`.
pub const GPU: &str = "gpu";
const MAX_GPUS: u32 = 1024;

fn resources<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Resource>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a resource is a count, or a list of names in quotes such as [\"0\", \"1\"]")]
    enum Written {
        Count(u32),
        Items(Vec<String>),
    }
    let resource = |name: &str, written| match written {
        // A task can be given GPUs only by their numbers.
        Written::Count(count @ ..=MAX_GPUS) if name == GPU => {
            Resource { count, items: (0..count).map(|number| number.to_string()).collect() }
        }
        Written::Count(count) => Resource { count, items: Vec::new() },
        Written::Items(items) => Resource { count: items.len() as u32, items },
    };
    let written = BTreeMap::<String, Written>::deserialize(deserializer)?;
    Ok(written.into_iter().map(|(name, written)| (name.clone(), resource(&name, written))).collect())
}

/// The share and the limits of each of its users.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tier {
    pub users: Vec<Owner>,
    pub share: f64,
    pub max_cpus: Option<Cpus>,
    /// Unfinished tasks.
    pub max_tasks: Option<u64>,
}

const NO_TIER: &Tier = &Tier { users: Vec::new(), share: 1.0, max_cpus: None, max_tasks: None };

impl Default for Tier {
    fn default() -> Self {
        NO_TIER.clone()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Notify {
    pub command: Option<String>,
    pub waiting: Duration,
}

impl Default for Notify {
    fn default() -> Self {
        Self { command: None, waiting: Duration::HOUR }
    }
}

impl Settings {
    /// `file` is its name, for messages.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, String> {
        let settings: Self = catch_panic(|| document::toml(file, document::text(file, bytes)?))
            .map_err(|fault| format!("{file}: {fault}"))??;
        settings.check().map_err(|fault| format!("{file}: {fault}"))?;
        Ok(settings)
    }

    pub fn check(&self) -> Result<(), String> {
        if self.cpus == Some(Cpus::ZERO) || self.memory == Some(Size::ZERO) || self.max_running == 0 {
            return Err("`cpus`, `memory` and `max_running` must be above zero; `duly drain` stops admission".into());
        }
        if self.max_tasks == 0 || self.keep == Duration::ZERO {
            return Err("`max_tasks` and `keep` must be above zero: zero does not mean that there is no limit".into());
        }
        if self.cluster.as_ref().is_some_and(|cluster| cluster.quota == Some(Size::ZERO)) {
            return Err("`cluster.quota` must be above zero; leave it out to use etcd's".into());
        }
        if !(self.peak.utilization > 0.0 && self.peak.utilization <= 1.0) {
            return Err("`peak.utilization` is a fraction above 0 and up to 1, such as 0.8".into());
        }
        let mut variables = BTreeSet::from(OWN_VARIABLES.map(String::from));
        for (name, resource) in &self.resources {
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
                return Err(format!("the resource {name:?} needs a name of letters, digits, _ and -"));
            }
            if name == GPU && resource.count > MAX_GPUS {
                return Err(format!("`resources.gpu` is over the limit of {MAX_GPUS}"));
            }
            if resource.items.iter().collect::<BTreeSet<_>>().len() < resource.items.len() {
                return Err(format!("the resource {name:?} lists an item twice"));
            }
            if resource.items.iter().any(|item| item.is_empty() || item.contains([',', '\0'])) {
                return Err(format!(
                    "the resource {name:?} has an empty item, or one with a comma; write [\"0\", \"1\"]"
                ));
            }
            let variable = name.to_ascii_uppercase().replace('-', "_");
            if !resource.items.is_empty() && !variables.insert(variable.clone()) {
                return Err(format!("the resource {name:?} needs another name, since DULY_{variable} is taken"));
            }
        }
        let mut tiered = BTreeSet::new();
        for (name, tier) in &self.tiers {
            if !(1e-6..=1e9).contains(&tier.share) {
                return Err(format!("the share of tier {name:?} must be a number from 0.000001 to 1000000000"));
            }
            if tier.max_cpus == Some(Cpus::ZERO) {
                let advice = "leave it out for no limit, or set `max_tasks = 0` to refuse its users' tasks";
                return Err(format!("`max_cpus` of tier {name:?} must be above zero; {advice}"));
            }
            if let Some(user) = tier.users.iter().find(|user| !tiered.insert(*user)) {
                return Err(format!("the user {:?} is listed twice in the tiers", user.as_str()));
            }
        }
        self.cluster.as_ref().map_or(Ok(()), Cluster::check)
    }

    pub fn tier(&self, owner: &Owner) -> &Tier {
        self.tiers.values().find(|tier| tier.users.contains(owner)).unwrap_or(NO_TIER)
    }

    /// What a node with these settings offers, on a machine of which it may use `allowed`.
    pub fn capacity(&self, allowed: Usage) -> Capacity {
        self.offer().capacity(allowed)
    }

    pub fn offer(&self) -> Offer {
        let labels = self.cluster.as_ref().map(|cluster| cluster.labels.clone()).unwrap_or_default();
        let Self { cpus, memory, max_running: slots, .. } = *self;
        Offer {
            cpus,
            memory,
            slots,
            resources: self.resources.clone(),
            labels,
            users: None,
            socket: self.socket.clone(),
        }
    }
}
