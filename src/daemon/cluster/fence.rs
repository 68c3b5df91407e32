//! The leader's writes to etcd: each is applied once, in order, and only while its node leads.
//!
//! Every write also changes the fence's key, and is conditional on that key being as the write before left it. So a
//! copy of a request that arrives late finds the key changed, and does nothing.

use anyhow::{Context, Result};
use etcd_client::{Compare, CompareOp, TxnOp};
use tokio::sync::Mutex;

use super::etcd::{Etcd, LEADER, only_key, reads};

pub struct Fence {
    etcd: Etcd,
    epoch: i64,
    key: String,
    /// The revision at which the key last changed.
    revision: Mutex<i64>,
}

impl Fence {
    /// Writes behind fences of different names do not wait for each other.
    pub async fn new(etcd: &Etcd, epoch: i64, name: &str) -> Self {
        let key = format!("duly/fence/{name}");
        let revision = etcd.get_one(&key).await.map_or(0, |entry| entry.mod_revision());
        Self { etcd: etcd.clone(), epoch, key, revision: revision.into() }
    }

    /// Fails if this node no longer leads. Once a call has been dropped half way, later ones may fail too.
    pub async fn write(&self, mut writes: Vec<TxnOp>) -> Result<()> {
        let (key, mut revision) = (self.key.as_str(), self.revision.lock().await);
        let token = fastrand::u64(..).to_be_bytes();
        let conditions = vec![
            Compare::create_revision(LEADER, CompareOp::Equal, self.epoch),
            Compare::mod_revision(key, CompareOp::Equal, *revision),
        ];
        writes.extend([TxnOp::put(key, token, None), TxnOp::get(key, None)]);
        let answer = self.etcd.transact(conditions, writes, vec![TxnOp::get(key, None)]).await;
        // The key has the token whichever copy of the request was applied.
        let applied = reads(&answer).next().and_then(only_key).filter(|entry| entry.value() == token);
        *revision = applied.context("this node no longer leads")?.mod_revision();
        Ok(())
    }
}
