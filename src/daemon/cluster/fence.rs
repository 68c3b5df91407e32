//! The leader's writes to etcd: each is applied once, in order, and only while its node leads.
//!
//! Every write also changes the fence's key, and is conditional on that key being as the write before left it. So a
//! copy of a request that arrives late finds the key changed, and does nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{Compare, CompareOp, TxnOp};
use tokio::{sync::Mutex, time::timeout};

use super::etcd::{Etcd, LEADER, only_key, reads};

/// A leader that keeps its lease and cannot write, as when etcd stays full, must not keep its clients waiting for ever.
const PATIENCE: Duration = Duration::from_secs(30);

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

    /// Fails if this node no longer leads, or should not. After a call that failed or was dropped, later ones may fail.
    pub async fn write(&self, mut writes: Vec<TxnOp>) -> Result<()> {
        let (key, mut revision) = (self.key.as_str(), self.revision.lock().await);
        let token = fastrand::u64(..).to_be_bytes();
        let conditions = vec![
            Compare::create_revision(LEADER, CompareOp::Equal, self.epoch),
            Compare::mod_revision(key, CompareOp::Equal, *revision),
        ];
        writes.extend([TxnOp::put(key, token, None), TxnOp::get(key, None)]);
        let answer = self.etcd.transact(conditions, writes, vec![TxnOp::get(key, None)]);
        let answer = timeout(PATIENCE, answer).await.context("etcd takes no writes")?;
        // The key has the token whichever copy of the request was applied.
        let applied = reads(&answer).next().and_then(only_key).filter(|entry| entry.value() == token);
        *revision = applied.context("this node no longer leads")?.mod_revision();
        Ok(())
    }
}
