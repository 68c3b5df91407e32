//! Several machines as one scheduler.
//!
//! Every node has a runner, a copy of the store, and a socket whose requests it passes to the leader. The node that
//! holds the leader's key in etcd also runs the same loop as a single machine, with etcd in front of its store.

pub mod certificates;
mod etcd;
mod fence;
mod front;
mod identity;
mod journal;
mod leader_term;
mod lease;
mod membership;
mod peers;
mod removal;
mod replica;
mod roster;
mod space;
mod tls;
mod upstream;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::{
    net::{TcpListener, UnixStream},
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use self::{
    certificates::Credentials,
    etcd::Etcd,
    leader_term::LeaderTerm,
    replica::Replica,
    roster::Roster,
    tls::{Service, Tls},
    upstream::Upstream,
};
use super::{
    http,
    http::Scrapes,
    process::{Process, service},
    runners::{link::Address, own_runner::OwnRunner},
};
use crate::{
    model::{Cluster, Owner, Settings},
    store::Lock,
};

/// What the parts of a node share.
struct Agent {
    cluster: Cluster,
    /// Whose daemon this is.
    user: Owner,
    settings: watch::Receiver<Arc<Settings>>,
    etcd: Etcd,
    tls: Tls,
    roster: watch::Receiver<Arc<Roster>>,
    /// While this node leads.
    leader_term: watch::Sender<Option<Arc<LeaderTerm>>>,
    upstream: Upstream,
    runner: Address,
    own_runner: Option<Mutex<OwnRunner>>,
    stopping: watch::Sender<bool>,
    /// Why the daemon is about to exit.
    failure: OnceLock<String>,
}

pub(super) async fn serve(mut process: Process, cluster: Cluster) -> Result<()> {
    let folder = process.store_folder()?;
    let credentials = Credentials::read(&cluster.certificates, &cluster.node)?;
    let tls = Tls::new(&credentials).with_context(|| format!("cannot use {}", cluster.certificates.display()))?;
    let etcd = Etcd::connect(&cluster.etcd, &credentials).await?;
    let lock = service::take_store(&folder, &process.socket)?;
    let peers = TcpListener::bind(cluster.listen).await;
    let peers = peers.with_context(|| format!("cannot listen on {}, the `cluster.listen` address", cluster.listen))?;

    let ((new_settings, settings), (new_roster, roster)) =
        (watch::channel(process.settings.clone()), watch::channel(Arc::default()));
    let (runner, own_runner, descriptors) = process.runner()?;
    let agent = Arc::new(Agent {
        cluster,
        user: http::own_name(),
        settings,
        etcd: etcd.clone(),
        tls,
        roster,
        leader_term: watch::Sender::new(None),
        upstream: Upstream::default(),
        runner,
        own_runner: own_runner.map(Mutex::new),
        stopping: watch::Sender::new(false),
        failure: OnceLock::new(),
    });
    let front = front::router(agent.clone());
    let scrapes = Scrapes::start(front.clone(), process.settings.metrics).await;
    let listener = process.listen()?;
    let stopper = agent.clone();
    process.on_signals(scrapes, move || stopper.stop(), move |new| _ = new_settings.send(new))?;
    tokio::spawn(space::clear_alarms(etcd));
    tokio::spawn(peers::serve(peers, agent.clone()));
    tokio::spawn(feed_watchdog(agent.clone()));
    tokio::spawn(http::serve(listener, front, descriptors));
    service::announce(&process.socket, &format!("as the node {}", agent.cluster.node));

    let result = take_part(&agent, (folder, lock), process.socket.clone(), new_roster).await;
    if let Err(error) = &result {
        // The clients that are waiting for a leader are told the cause.
        agent.failure.get_or_init(|| format!("{error:#}"));
        sleep(Duration::from_millis(500)).await;
    }
    process.finish().await;
    result
}

/// Opening the store may change its format, so that waits until the node is known to be of the cluster's version.
async fn take_part(
    agent: &Arc<Agent>,
    (folder, lock): (PathBuf, Lock),
    socket: PathBuf,
    roster: watch::Sender<Arc<Roster>>,
) -> Result<()> {
    tokio::select! {
        () = agent.told_to_stop() => return Ok(()),
        checked = identity::check(&agent.etcd, &folder) => checked?,
    }
    tokio::spawn(Roster::follow(agent.etcd.clone(), roster));
    drop(lock);
    let writer = spawn_blocking(move || service::open_store(&folder, &socket)).await??;
    membership::take_part(agent, Replica::new(writer, agent.etcd.clone())).await
}

impl Agent {
    fn stop(&self) {
        self.stopping.send_replace(true);
    }

    async fn told_to_stop(&self) {
        self.stopping.subscribe().wait_for(|stopping| *stopping).await.ok();
    }

    fn removal_notice(&self) -> String {
        let node = &self.cluster.node;
        format!("this node was removed from the cluster; `duly cluster invite {node}` on another node lets it back in")
    }

    /// Why other nodes could not connect to this one, as far as it can tell by trying.
    async fn own_fault(&self) -> Option<String> {
        let address = self.cluster.address();
        let error = self.tls.dial(&self.cluster.node, &address, Service::Api).await.err()?;
        Some(format!(
            "this node cannot be reached at its own address, {address} ({error}); check its `listen`, its `advertise` \
             and its certificate"
        ))
    }

    /// A new connection to this node's runner, which is started if it is the daemon's own and is not running.
    async fn connect_runner(&self) -> io::Result<UnixStream> {
        const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
        let connect = async {
            loop {
                match (self.runner.connect().await, &self.own_runner) {
                    (Err(_), Some(own)) => own.lock().await.ensure_started()?,
                    (connected, _) => return connected,
                }
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(CONNECT_TIMEOUT, connect).await?
    }
}

/// Feeds systemd's watchdog while this node follows. A leader's loop does that itself.
async fn feed_watchdog(agent: Arc<Agent>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        if agent.leader_term.borrow().is_none() {
            service::report(&[NotifyState::Watchdog]);
        }
        sleep(limit / 3).await;
    }
}
