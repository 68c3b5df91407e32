//! Calls to etcd that outlast the failure of a member.
//!
//! A call that gets no answer is sent again, so etcd may receive any request twice, and the first copy may arrive long
//! after the second. Each write therefore has a condition that a late copy cannot meet: see `Fence`.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, Error, GetOptions, GetResponse, Identity, KeyValue,
    TlsOptions, Txn, TxnOp, TxnOpResponse, TxnResponse, WatchOptions,
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::certificates::Credentials;

/// How long one member gets to answer before the next is asked.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);
const LARGEST_ANSWER: usize = 256 << 20;

/// Says which cluster this etcd holds, and which version of duly runs it.
pub const IDENTITY: &str = "duly/identity";
/// Holds the leader's name, under its lease. The revision that created it is the leader's epoch.
pub const LEADER: &str = "duly/roster/leader";

#[derive(Clone)]
pub struct Etcd(Arc<Shared>);

struct Shared {
    /// A client for each address: one for them all would go on sending a share of its calls to a dead member.
    members: Vec<(String, Client)>,
    current: AtomicUsize,
    identity: OnceLock<String>,
    fault: Mutex<Option<String>>,
    is_full: Notify,
}

impl Etcd {
    pub async fn connect(addresses: &[String], credentials: &Credentials) -> Result<Self> {
        let mut members = Vec::new();
        for address in addresses {
            let mut options = ConnectOptions::new().with_require_leader(true).with_connect_timeout(REQUEST_TIMEOUT);
            if address.starts_with("https://") {
                let identity = Identity::from_pem(&credentials.certificate, &credentials.key);
                let authority = Certificate::from_pem(&credentials.authority);
                options = options.with_tls(TlsOptions::new().ca_certificate(authority).identity(identity));
            }
            members.push((address.clone(), Client::connect([address], Some(options)).await?));
        }
        let (current, (identity, fault, is_full)) = (fastrand::usize(..members.len()).into(), Default::default());
        Ok(Self(Arc::new(Shared { members, current, identity, fault, is_full })))
    }

    /// Each address, with its client.
    pub fn members(&self) -> &[(String, Client)] {
        &self.0.members
    }

    /// From now on keys are read and written only where `IDENTITY` has this value. An address that comes to serve
    /// another etcd, such as a member that was installed again, then counts as down.
    pub fn require_identity(&self, identity: String) {
        self.0.identity.set(identity).expect("a node is admitted once");
    }

    /// Why etcd cannot be used, while that is so.
    pub fn fault(&self) -> Option<String> {
        self.0.fault.lock().expect("a panic ends the daemon").clone()
    }

    /// Returns whether the fault is the first since etcd last answered, or the answer the first since a fault.
    pub fn set_fault(&self, fault: Option<String>) -> bool {
        let mut known = self.0.fault.lock().expect("a panic ends the daemon");
        std::mem::replace(&mut *known, fault).is_some() != known.is_some()
    }

    /// Notified whenever etcd says that it is out of space.
    pub fn is_full(&self) -> &Notify {
        &self.0.is_full
    }

    /// Asks one member after another until one answers, so the request must be safe to repeat.
    pub async fn call<T, E: Into<anyhow::Error>, F: Future<Output = Result<T, E>>>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> T {
        let Shared { members, current, .. } = &*self.0;
        let (mut failures, mut timeouts) = (0, 0);
        loop {
            let index = current.load(Relaxed);
            let (address, client) = &members[index];
            // If no member is quick enough, the answer may be too large for the network to carry in that time.
            let time_limit = REQUEST_TIMEOUT * (1 + timeouts / members.len() as u32);
            let cause = match timeout(time_limit, request(client.clone())).await {
                Ok(Ok(answer)) => {
                    if self.set_fault(None) {
                        log::info!("etcd answers again");
                    }
                    return answer;
                }
                Ok(Err(error)) => describe(&error.into()),
                Err(_) => {
                    timeouts += 1;
                    "no answer".into()
                }
            };
            if cause.contains("database space exceeded") {
                self.is_full().notify_one();
            }
            failures += 1;
            let fault = format!("no member of etcd can be used ({address}: {cause})");
            if failures > members.len() && self.set_fault(Some(fault.clone())) {
                log::warn!("{fault}; trying on");
            }
            current.compare_exchange(index, (index + 1) % members.len(), Relaxed, Relaxed).ok();
            sleep(PAUSE).await;
        }
    }

    /// Does `then` if all the conditions hold, and else `otherwise`.
    pub async fn transact(
        &self,
        mut conditions: Vec<Compare>,
        then: Vec<TxnOp>,
        mut otherwise: Vec<TxnOp>,
    ) -> TxnResponse {
        let identity = self.0.identity.get();
        conditions.extend(identity.map(|ours| Compare::value(IDENTITY, CompareOp::Equal, ours.as_str())));
        otherwise.push(TxnOp::get(IDENTITY, None));
        let transaction = Txn::new().when(conditions).and_then(then).or_else(otherwise);
        let send = |client: Client| {
            let transaction = transaction.clone();
            async move {
                let answer = client.kv_client().txn(transaction).await?;
                if !answer.succeeded() {
                    self.check_identity(reads(&answer).last())?;
                }
                anyhow::Ok(answer)
            }
        };
        self.call(send).await
    }

    /// Two requests, since a full etcd refuses even a transaction that only reads.
    pub async fn get(&self, key: &[u8], options: GetOptions) -> GetResponse {
        let get = |mut client: Client| {
            let (mut reader, options) = (client.kv_client().max_decoding_message_size(LARGEST_ANSWER), options.clone());
            async move {
                let (answer, identity) = tokio::try_join!(reader.get(key, Some(options)), client.get(IDENTITY, None))?;
                self.check_identity(Some(identity)).map(|()| answer)
            }
        };
        self.call(get).await
    }

    fn check_identity(&self, read: Option<GetResponse>) -> Result<()> {
        let theirs = read.and_then(only_key);
        let is_ours = |ours: &String| theirs.is_some_and(|theirs| theirs.value() == ours.as_bytes());
        ensure!(self.0.identity.get().is_none_or(is_ours), "it does not hold this cluster, or that has been upgraded");
        Ok(())
    }

    pub async fn get_one(&self, key: &str) -> Option<KeyValue> {
        only_key(self.get(key.as_bytes(), GetOptions::new()).await)
    }

    /// Returns whether the conditions held. They may also fail because an earlier copy of this request was applied.
    pub async fn when(&self, conditions: Vec<Compare>, write: TxnOp) -> bool {
        self.transact(conditions, vec![write], Vec::new()).await.succeeded()
    }

    /// Returns once a key with this prefix may have changed since `revision`. A watch can stall with its member or
    /// miss a compaction, so it is not trusted for long.
    pub async fn changed(&self, prefix: &str, revision: i64) {
        const WATCH_TIMEOUT: Duration = Duration::from_secs(3);
        let mut client = self.0.members[self.0.current.load(Relaxed)].1.clone();
        let watch = async {
            let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
            let mut stream = client.watch(prefix, Some(options)).await?;
            while stream.message().await?.is_some_and(|response| response.events().is_empty() && !response.canceled()) {
            }
            Ok::<_, Error>(())
        };
        if let Ok(Err(_)) = timeout(WATCH_TIMEOUT, watch).await {
            sleep(PAUSE).await;
        }
    }
}

pub fn is_absent(key: &str) -> Compare {
    Compare::create_revision(key, CompareOp::Equal, 0)
}

/// The answers to a transaction's reads, in order.
pub fn reads(answer: &TxnResponse) -> impl Iterator<Item = GetResponse> + use<> {
    answer.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Get(read) => Some(read),
        _ => None,
    })
}

pub fn only_key(mut read: GetResponse) -> Option<KeyValue> {
    read.take_kvs().pop()
}

/// gRPC calls every failure of a connection a "transport error", and keeps the cause, such as a wrong certificate, below.
pub fn describe(error: &anyhow::Error) -> String {
    let Some(Error::GRpcStatus(status)) = error.downcast_ref() else { return error.to_string() };
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or(status.message().into(), ToString::to_string)
}
