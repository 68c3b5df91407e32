//! Who is in the cluster, who is present and who leads, as etcd has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use etcd_client::{DeleteOptions, GetOptions, KeyValue, TxnOp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    etcd::{Etcd, LEADER},
    lease::Lease,
};
use crate::model::{Node, Offer, Owner, Usage};

const PREFIX: &str = "duly/roster/";

#[derive(Debug, Default, PartialEq)]
pub struct Roster {
    pub leader: Option<Leader>,
    pub members: BTreeMap<Node, Member>,
    /// What each node's runner last said that it may use.
    pub allowed: BTreeMap<Node, Usage>,
    /// The nodes that hold a lease, each with the machine and folder that it runs from.
    pub present: BTreeMap<Node, (Lease, String)>,
    /// Everyone who has had a task. Each node says which of them it has accounts for.
    pub owners: BTreeSet<Owner>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leader {
    pub node: Node,
    pub lease: Lease,
    /// Higher for each leader than for the one before.
    pub epoch: i64,
}

/// What a node says of itself. It stays until an administrator removes the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub address: String,
    pub offer: Offer,
}

pub fn presence_key(node: &Node) -> String {
    format!("{PREFIX}present/{node}")
}

pub fn put_member(node: &Node, member: &Member) -> TxnOp {
    put(format!("{PREFIX}member/{node}"), member)
}

pub fn put_allowed(node: &Node, allowed: Usage) -> TxnOp {
    put(format!("{PREFIX}allowed/{node}"), &allowed)
}

pub fn put_owner(owner: &Owner) -> TxnOp {
    put(format!("{PREFIX}owner/{owner}"), &())
}

pub fn remove(node: &Node) -> Vec<TxnOp> {
    ["member", "allowed"].map(|table| TxnOp::delete(format!("{PREFIX}{table}/{node}"), None::<DeleteOptions>)).into()
}

fn put(key: String, value: &impl Serialize) -> TxnOp {
    TxnOp::put(key, serde_json::to_vec(value).expect("the roster serialises"), None)
}

impl Roster {
    /// With the revision that it was read at.
    pub async fn read(etcd: &Etcd) -> (Self, i64) {
        let answer = etcd.get(PREFIX.as_bytes(), GetOptions::new().with_prefix()).await;
        let mut roster = Self::default();
        for entry in answer.kvs() {
            if let Err(error) = roster.add(entry) {
                log::warn!("ignoring the key {} in etcd: {error}", entry.key().escape_ascii());
            }
        }
        (roster, answer.header().map_or(0, |header| header.revision()))
    }

    /// Keeps `latest` up to date.
    pub async fn follow(etcd: Etcd, latest: watch::Sender<Arc<Self>>) {
        loop {
            let (roster, revision) = Self::read(&etcd).await;
            latest.send_if_modified(|known| (**known != roster).then(|| *known = roster.into()).is_some());
            etcd.changed(PREFIX, revision).await;
        }
    }

    fn add(&mut self, entry: &KeyValue) -> anyhow::Result<()> {
        let (key, lease) = (entry.key_str()?, Lease(entry.lease()));
        if key == LEADER {
            self.leader = Some(Leader { node: entry.value_str()?.into(), lease, epoch: entry.create_revision() });
        }
        match key[PREFIX.len()..].split_once('/') {
            Some(("member", node)) => _ = self.members.insert(node.into(), serde_json::from_slice(entry.value())?),
            Some(("allowed", node)) => _ = self.allowed.insert(node.into(), serde_json::from_slice(entry.value())?),
            Some(("present", node)) => _ = self.present.insert(node.into(), (lease, entry.value_str()?.into())),
            Some(("owner", owner)) => _ = self.owners.insert(owner.into()),
            _ => {}
        }
        Ok(())
    }
}
