//! Calls to etcd that outlast the failure of a member.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, Error, GetOptions, GetResponse, Identity, TlsOptions, Txn,
    TxnOp, WatchOptions,
};
use tokio::time::{sleep, timeout};

use super::certificates::Credentials;

/// How long one member gets to answer before the next is asked.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);
const LARGEST_ANSWER: usize = 256 << 20;

/// Holds the leader's name, under its lease. The revision that created it is the leader's epoch.
pub const LEADER: &str = "duly/roster/leader";

#[derive(Clone)]
pub struct Etcd(Arc<Members>);

struct Members {
    /// A client for each address: one for them all would go on sending a share of its calls to a dead member.
    clients: Vec<Client>,
    current: AtomicUsize,
    failing: AtomicBool,
}

impl Etcd {
    pub async fn connect(addresses: &[String], credentials: &Credentials) -> Result<Self> {
        let mut clients = Vec::new();
        for address in addresses {
            let mut options = ConnectOptions::new().with_require_leader(true).with_connect_timeout(PATIENCE);
            if address.starts_with("https://") {
                let identity = Identity::from_pem(&credentials.certificate, &credentials.key);
                let authority = Certificate::from_pem(&credentials.authority);
                options = options.with_tls(TlsOptions::new().ca_certificate(authority).identity(identity));
            }
            clients.push(Client::connect([address], Some(options)).await?);
        }
        let current = fastrand::usize(..clients.len()).into();
        Ok(Self(Arc::new(Members { clients, current, failing: false.into() })))
    }

    /// Asks one member after another until one answers, so the request must be safe to repeat.
    pub async fn call<T, F: Future<Output = Result<T, Error>>>(&self, request: impl Fn(Client) -> F) -> T {
        let Members { clients, current, failing } = &*self.0;
        let (mut failures, mut timeouts) = (0, 0);
        loop {
            let index = current.load(Relaxed);
            // If no member is quick enough, the answer may be too large for the network to carry in that time.
            let patience = PATIENCE * (1 + timeouts / clients.len() as u32);
            let fault = match timeout(patience, request(clients[index].clone())).await {
                Ok(Ok(answer)) => {
                    if failing.swap(false, Relaxed) {
                        log::info!("etcd answers again");
                    }
                    return answer;
                }
                Ok(Err(Error::GRpcStatus(status))) => status.message().into(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => {
                    timeouts += 1;
                    "no answer".into()
                }
            };
            failures += 1;
            if failures > clients.len() && !failing.swap(true, Relaxed) {
                log::warn!("no member of etcd can be used ({fault}); trying on");
            }
            current.compare_exchange(index, (index + 1) % clients.len(), Relaxed, Relaxed).ok();
            sleep(PAUSE).await;
        }
    }

    pub async fn get(&self, key: &[u8], options: GetOptions) -> GetResponse {
        let get = |client: Client| {
            let options = Some(options.clone());
            async move { client.kv_client().max_decoding_message_size(LARGEST_ANSWER).get(key, options).await }
        };
        self.call(get).await
    }

    /// Returns whether the condition held.
    pub async fn when(&self, condition: Compare, writes: Vec<TxnOp>) -> bool {
        let transaction = Txn::new().when([condition]).and_then(writes);
        let send = |mut client: Client| {
            let transaction = transaction.clone();
            async move { client.txn(transaction).await }
        };
        self.call(send).await.succeeded()
    }

    pub async fn unless_present(&self, key: &str, write: TxnOp) -> bool {
        self.when(Compare::create_revision(key, CompareOp::Equal, 0), vec![write]).await
    }

    pub async fn as_leader(&self, epoch: i64, writes: Vec<TxnOp>) -> Result<()> {
        if !self.when(Compare::create_revision(LEADER, CompareOp::Equal, epoch), writes).await {
            bail!("this node no longer leads");
        }
        Ok(())
    }

    /// Returns once a key with this prefix may have changed since `revision`. A watch can stall with its member or
    /// miss a compaction, so it is not trusted for long.
    pub async fn changed(&self, prefix: &str, revision: i64) {
        const TRUST: Duration = Duration::from_secs(3);
        let mut client = self.0.clients[self.0.current.load(Relaxed)].clone();
        let watch = async {
            let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
            let mut stream = client.watch(prefix, Some(options)).await?;
            while stream.message().await?.is_some_and(|news| news.events().is_empty() && !news.canceled()) {}
            Ok::<_, Error>(())
        };
        if let Ok(Err(_)) = timeout(TRUST, watch).await {
            sleep(PAUSE).await;
        }
    }
}
