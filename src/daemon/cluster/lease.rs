//! A node's lease: while it lasts the node counts as present, and may lead.

use std::time::Duration;

use etcd_client::{Client, Error, PutOptions, TxnOp};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::etcd::Etcd;

/// Long enough to outlast an election among etcd's own members.
pub const TTL: Duration = Duration::from_secs(7);
const RENEWAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub i64);

impl Lease {
    pub async fn grant(etcd: &Etcd) -> Self {
        let grant = async |mut client: Client| client.lease_grant(TTL.as_secs() as i64, None).await;
        Self(etcd.call(grant).await.id())
    }

    /// A write that is undone when the lease ends.
    pub fn put(self, key: &str, value: impl Into<Vec<u8>>) -> TxnOp {
        TxnOp::put(key, value, Some(PutOptions::new().with_lease(self.0)))
    }

    /// Renews it, and returns once it has ended or may have.
    pub async fn keep(self, etcd: &Etcd) {
        let renew = async |mut client: Client| match client.lease_keep_alive(self.0).await {
            Err(Error::LeaseKeepAliveError(_)) => Ok(false),
            renewed => renewed.map(|_| true),
        };
        let mut ends = Instant::now() + TTL;
        loop {
            let asked = Instant::now();
            if timeout_at(ends, etcd.call(renew)).await != Ok(true) {
                return;
            }
            ends = asked + TTL;
            sleep(RENEWAL).await;
        }
    }

    /// Spares the others the wait for it to run out, if etcd can be reached.
    pub async fn revoke(self, etcd: &Etcd) {
        let revoke = async |mut client: Client| match client.lease_revoke(self.0).await {
            Err(Error::GRpcStatus(status)) if status.message().contains("lease not found") => Ok(()),
            revoked => revoked.map(drop),
        };
        timeout(3 * RENEWAL, etcd.call(revoke)).await.ok();
    }
}
