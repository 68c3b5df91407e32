//! Who is in the cluster, who is present and who leads, as etcd has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    etcd::{Etcd, LEADER, is_absent},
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
    /// The nodes of duly 0.1.0 that hold a lease.
    old_nodes: BTreeSet<Node>,
    /// The nodes that may not join until they are invited.
    pub removed: BTreeSet<Node>,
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
    format!("{PREFIX}online/{node}")
}

pub fn member_key(node: &Node) -> String {
    format!("{PREFIX}member/{node}")
}

pub fn removal_key(node: &Node) -> String {
    format!("{PREFIX}removed/{node}")
}

pub fn put_member(node: &Node, member: &Member) -> TxnOp {
    put(member_key(node), member)
}

pub fn put_allowed(node: &Node, allowed: Usage) -> TxnOp {
    put(format!("{PREFIX}allowed/{node}"), &allowed)
}

pub fn put_owner(owner: &Owner) -> TxnOp {
    put(format!("{PREFIX}owner/{owner}"), &())
}

pub fn shut_out_unless_present(node: &Node) -> TxnOp {
    TxnOp::txn(Txn::new().when([is_absent(&presence_key(node))]).and_then([put(removal_key(node), &())]))
}

pub fn let_in(node: &Node) -> TxnOp {
    TxnOp::delete(removal_key(node), None)
}

pub fn forget(node: &Node) -> Vec<TxnOp> {
    [member_key(node), format!("{PREFIX}allowed/{node}")].map(|key| TxnOp::delete(key, None)).into()
}

/// For an upgrade: the conditions that no node holds a lease, and the writes that keep duly 0.1.0 out afterwards.
/// That version checks the cluster's identity, and takes its name under `present/` only later, so the names are taken.
pub fn close_to_old_nodes(roster: &Roster, holder: &str) -> (Vec<Compare>, Vec<TxnOp>) {
    /// Under etcd's limit of 128 operations for a transaction.
    const MOST: usize = 120;
    let has_no_lease = |table| Compare::lease(format!("{PREFIX}{table}/"), CompareOp::Equal, 0).with_prefix();
    let take = |node| TxnOp::put(format!("{PREFIX}present/{node}"), holder, None);
    (["online", "present"].map(has_no_lease).into(), roster.members.keys().take(MOST).map(take).collect())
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

    /// The nodes that hold a lease, of any version.
    pub fn running(&self) -> Vec<&str> {
        self.present.keys().chain(&self.old_nodes).map(Node::as_str).collect()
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
            Some(("online", node)) => _ = self.present.insert(node.into(), (lease, entry.value_str()?.into())),
            Some(("present", node)) if lease != Lease(0) => _ = self.old_nodes.insert(node.into()),
            Some(("removed", node)) => _ = self.removed.insert(node.into()),
            Some(("owner", owner)) => _ = self.owners.insert(owner.into()),
            _ => {}
        }
        Ok(())
    }
}
