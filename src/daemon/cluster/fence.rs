//! The leader's writes to etcd: each is applied once, and only while its node leads.
//!
//! Every write is conditional on the fence's key being as the leader last left it. `write` changes that key, so a copy
//! of any earlier request that arrives afterwards does nothing. Until then, a copy of an `insert` finds its own key there.

use anyhow::{Context, Result, ensure};
use etcd_client::{Compare, CompareOp, GetOptions, TxnOp};
use tokio::sync::RwLock;

use super::etcd::{Etcd, LEADER, is_absent, only_key, reads};

const FENCE: &str = "duly/fence";
const DEPOSED: &str = "this node no longer leads";

pub struct Fence {
    etcd: Etcd,
    epoch: i64,
    /// The revision at which the fence's key last changed.
    revision: RwLock<i64>,
}

impl Fence {
    pub async fn new(etcd: Etcd, epoch: i64) -> Self {
        let revision = etcd.get_one(FENCE).await.map_or(0, |entry| entry.mod_revision());
        Self { etcd, epoch, revision: revision.into() }
    }

    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    /// Fails if this node no longer leads. Once a call has been dropped half way, later ones may fail too.
    pub async fn write(&self, mut writes: Vec<TxnOp>) -> Result<()> {
        let (mut revision, token) = (self.revision.write().await, fastrand::u64(..).to_be_bytes());
        writes.extend([TxnOp::put(FENCE, token, None), TxnOp::get(FENCE, None)]);
        let answer = self.etcd.transact(self.conditions(*revision), writes, vec![TxnOp::get(FENCE, None)]).await;
        // The key has the token whichever copy of the request was applied.
        let applied = reads(&answer).next().and_then(only_key).filter(|entry| entry.value() == token);
        *revision = applied.context(DEPOSED)?.mod_revision();
        Ok(())
    }

    /// For a key that never gets another value. Unlike `write`, it does not change the fence's key. etcd would store the
    /// token beside the value, and copy the value when it compacts the token away, which doubles a snapshot's size.
    pub async fn insert(&self, key: &str, value: Vec<u8>) -> Result<()> {
        let revision = self.revision.read().await;
        let conditions = [self.conditions(*revision), vec![is_absent(key)]].concat();
        let count = TxnOp::get(key, Some(GetOptions::new().with_count_only()));
        let answer = self.etcd.transact(conditions, vec![TxnOp::put(key, value, None)], vec![count]).await;
        ensure!(answer.succeeded() || reads(&answer).next().is_some_and(|read| read.count() > 0), DEPOSED);
        Ok(())
    }

    fn conditions(&self, revision: i64) -> Vec<Compare> {
        vec![
            Compare::create_revision(LEADER, CompareOp::Equal, self.epoch),
            Compare::mod_revision(FENCE, CompareOp::Equal, revision),
        ]
    }
}
