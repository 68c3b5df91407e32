//! The `[cluster]` section of the configuration, and what a node offers to the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::model::{Capacity, Cpus, Node, Owner, Raw, Resource, Size, Usage};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub etcd: Vec<String>,
    pub node: Node,
    pub listen: SocketAddr,
    /// Where other nodes reach this one, if not at `listen`.
    pub advertise: Option<String>,
    /// The folder with `ca.pem`, and the node's certificate and key.
    pub certificates: PathBuf,
    #[serde(default)]
    pub labels: BTreeSet<String>,
    /// The most of etcd's space to use, if less than the quota that etcd reports.
    pub quota: Option<Size>,
}

impl Cluster {
    pub fn check(&self) -> Result<(), String> {
        check_node_name(self.node.as_str())?;
        if self.etcd.is_empty() {
            return Err("`cluster.etcd` needs at least one address, such as \"https://10.0.0.1:2379\"".into());
        }
        // Whoever can write to the cluster's keys can run commands on it.
        if let Some(open) = self.etcd.iter().find(|address| !address.starts_with("https://") && !is_loopback(address)) {
            return Err(format!(
                "the etcd address {open:?} must start with https://, unless it is http:// on loopback"
            ));
        }
        if self.listen.ip().is_unspecified() && self.advertise.is_none() {
            return Err(format!("other nodes cannot dial {}; add `advertise = \"HOST:PORT\"`", self.listen));
        }
        if !self.certificates.is_absolute() {
            return Err("`cluster.certificates` must be an absolute path".into());
        }
        Ok(())
    }

    pub fn address(&self) -> String {
        self.advertise.clone().unwrap_or(self.listen.to_string())
    }
}

fn is_loopback(address: &str) -> bool {
    let uri = address.parse::<hyper::Uri>().ok().filter(|uri| uri.scheme_str() == Some("http"));
    let host = uri.as_ref().and_then(|uri| uri.host()).unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A node's name is also the host name in its certificate.
pub fn check_node_name(name: &str) -> Result<(), String> {
    let is_label = |label: &str| {
        label.starts_with(|c: char| c.is_ascii_alphabetic())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            && !label.ends_with('-')
            && label.len() < 64
    };
    match name.split('.').all(is_label) {
        true => Ok(()),
        false => Err(format!("{name:?} cannot name a node: use letters, digits and hyphens, as in a host name")),
    }
}

/// A node's budgets as configured, before its runner has said what the machine has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    pub slots: u32,
    pub resources: BTreeMap<String, Resource>,
    pub labels: BTreeSet<String>,
    /// In a cluster: the owners whose tasks it can run.
    pub users: Option<BTreeSet<Owner>>,
    /// Where the node's daemon listens, for its tasks.
    #[serde(default)]
    pub socket: Option<Raw>,
}

impl Offer {
    /// On a machine of which it may use `allowed`.
    pub fn capacity(self, allowed: Usage) -> Capacity {
        let Self { cpus, memory, slots, resources, labels, users, .. } = self;
        let cpus = cpus.filter(|cpus| *cpus != Cpus::ALL).unwrap_or(allowed.cpus);
        Capacity { cpus, memory: Self::memory_budget(memory, allowed), slots, resources, labels, users }
    }

    pub fn memory_budget(configured: Option<Size>, allowed: Usage) -> Size {
        configured.unwrap_or(allowed.memory.scaled(0.8))
    }
}

#[cfg(test)]
mod tests {
    use crate::model::Settings;

    #[test]
    fn only_an_etcd_on_loopback_may_go_without_tls() {
        let accepts = |address: &str| {
            let rest = "node = 'a'\nlisten = '127.0.0.1:9718'\ncertificates = '/etc/duly/certs'";
            Settings::parse("duly.toml", format!("[cluster]\netcd = ['{address}']\n{rest}").as_bytes()).is_ok()
        };
        for address in ["https://etcd.example:2379", "http://127.0.0.1:2379", "http://[::1]:2379", "http://localhost:1"]
        {
            assert!(accepts(address), "{address}");
        }
        for address in ["http://etcd.example:2379", "etcd.example:2379", "http://127.0.0.1@etcd.example:2379", ""] {
            assert!(!accepts(address), "{address}");
        }
    }
}
