//! One term as leader: the loop, with etcd in front of its store and a link to each node's runner.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use axum::Router;
use futures_util::{FutureExt, future::OptionFuture};
use tokio::{
    runtime::Handle,
    sync::watch,
    task::{AbortHandle, JoinSet, spawn_blocking},
    time::{sleep, timeout},
};

use super::{
    Agent,
    fence::Fence,
    journal::Journal,
    lease::Lease,
    peers,
    replica::Replica,
    roster::{self, Roster},
    space::Space,
};
use crate::{
    daemon::{
        event_loop::{Command, Core, CoreView, clock::Alarm, committer, mailbox::Mailbox, run},
        http,
        http::{App, Role},
        runners::link,
        storage::StorageBudget,
    },
    model::Node,
    store,
    store::Update,
};

/// How often the leader looks for owners and machines that the roster does not have yet.
const ROSTER_UPDATE_INTERVAL: Duration = Duration::from_millis(200);

/// What the rest of the node can reach of it.
pub struct LeaderTerm {
    pub router: Router,
    pub mailbox: Mailbox,
    pub fence: Arc<Fence>,
    /// Nothing is sent: it closes when the term ends.
    over: watch::Receiver<()>,
}

impl LeaderTerm {
    pub async fn ended(&self) {
        self.over.clone().changed().await.ok();
    }

    /// Decides nothing more, and waits a little for the last commit.
    pub async fn stop(&self) {
        timeout(Duration::from_secs(3), self.mailbox.stop()).await.ok();
    }
}

/// Ends the term however `lead` ends, its being dropped included.
struct StepDownGuard<'a>(&'a Agent);

impl Drop for StepDownGuard<'_> {
    fn drop(&mut self) {
        self.0.leader_term.send_replace(None);
        log::info!("no longer leading");
    }
}

/// Returns once etcd has refused a commit, or fails with the store.
pub async fn lead(agent: &Arc<Agent>, epoch: i64, replica: &Replica) -> Result<()> {
    let (_lasting, over) = watch::channel(());
    let space = Space::new(agent.etcd.clone(), agent.tls.clone(), agent.cluster.quota).await;
    let fence = Arc::new(Fence::new(agent.etcd.clone(), epoch).await);
    let journal = Arc::new(Journal::new(agent.etcd.clone(), fence.clone(), space).await?);
    let ((mailbox, commands), store) = (Mailbox::new(), replica.store.clone());
    let advise = |error: store::Error| anyhow!(error.advice(store.folder()));

    let batches = committer::start(commit(journal.clone(), replica, over.clone()), mailbox.clone())?;
    let storage = StorageBudget::new(store.clone(), Some(journal.clone()));
    let (copy, settings, user) = (storage.clone(), agent.settings.borrow().clone(), agent.user.clone());
    let core = spawn_blocking(move || Core::recover(copy, batches, settings, user)).await?.map_err(advise)?;
    log::info!("leading, with {}", core.queries().counts());

    // Before the first turn, so that no task is held for want of a node that has not connected yet.
    let mut links = Links { agent, epoch, mailbox: mailbox.clone(), tasks: JoinSet::new(), nodes: BTreeMap::new() };
    links.update(&Roster::read(&agent.etcd).await.0);

    let router = http::router(Arc::new(App::new(mailbox.clone(), storage, Role::Leader(agent.cluster.node.clone()))));
    let leader_term = Arc::new(LeaderTerm { router, mailbox: mailbox.clone(), fence, over });
    agent.leader_term.send_replace(Some(leader_term.clone()));
    let _step_down = StepDownGuard(agent);

    let mut looping = JoinSet::new();
    looping.spawn(run(core, commands, Alarm::new()?));
    tokio::select! {
        Some(ended) = looping.join_next() => match ended?? {
            Err(store::Error::Io(error)) if error.kind() == DEPOSED => Ok(()),
            Err(error) => Err(advise(error)),
            // The daemon is stopping, and will drop this future.
            Ok(_) => std::future::pending().await,
        },
        Err(error) = journal.maintain(store.clone()) => {
            log::warn!("cannot keep etcd in order: {error:#}");
            Ok(())
        }
        _ = update_roster(agent, &leader_term) => Ok(()),
        _ = report_silence(&mailbox) => Ok(()),
        () = links.follow() => Ok(()),
    }
}

const DEPOSED: io::ErrorKind = io::ErrorKind::ConnectionAborted;

/// What the writer's thread does with a group of entries: etcd first, and then the copy.
fn commit(
    journal: Arc<Journal>,
    replica: &Replica,
    mut over: watch::Receiver<()>,
) -> impl FnMut(Vec<Update>) -> store::Result<()> + use<> {
    // The epoch would not do as the term's number: an etcd that is restored from a backup gives epochs out again.
    let (writer, runtime, term) = (replica.writer(), Handle::current(), fastrand::u64(..));
    move |mut entries| {
        entries.push(Update::LeaderTerm(term));
        let mut writer = writer.lock().expect("a panic ends the daemon");
        let commit = writer.resolve(entries)?;
        let appended = runtime.block_on(async {
            tokio::select! {
                biased;
                _ = over.changed() => false,
                appended = journal.append(&commit) => appended.is_ok(),
            }
        });
        if appended { writer.apply(commit) } else { Err(io::Error::from(DEPOSED).into()) }
    }
}

/// Puts into the roster what only the leader learns: new owners, and what each runner may use.
async fn update_roster(agent: &Agent, leader_term: &LeaderTerm) -> Result<()> {
    loop {
        sleep(ROSTER_UPDATE_INTERVAL).await;
        let roster = agent.roster.borrow().clone();
        let writes = leader_term.mailbox.ask(move |core| {
            let owners = core.queries().owners().filter(|owner| !roster.owners.contains(owner)).map(roster::put_owner);
            let allowed = core.runners.sessions().map(|(node, session)| (node, session.hello.allowed));
            let changed = allowed.filter(|(node, allowed)| roster.allowed.get(node) != Some(allowed));
            Ok(Vec::from_iter(owners.chain(changed.map(|(node, allowed)| roster::put_allowed(node, allowed)))))
        });
        for write in writes.await.unwrap_or_default() {
            leader_term.fence.write(vec![write]).await?;
        }
    }
}

/// Has every runner pinged, even an idle one, and tells the scheduler once of each that has gone silent.
async fn report_silence(mailbox: &Mailbox) {
    let mut known = BTreeSet::new();
    loop {
        sleep(Duration::from_secs(1)).await;
        let find_silent = |core: &mut CoreView| {
            core.runners.sessions().for_each(|(_, session)| session.link.probe());
            Ok(BTreeSet::from_iter(core.runners.silent(core.now.steady).map(|(node, _)| node.clone())))
        };
        let silent = mailbox.ask(find_silent).await.unwrap_or_default();
        for node in silent.difference(&known) {
            log::warn!("the node {node} has gone silent");
            mailbox.send(Command::NodeSilent(node.clone()));
        }
        known = silent;
    }
}

/// Keeps the loop's nodes as the roster has them.
struct Links<'a> {
    agent: &'a Arc<Agent>,
    epoch: i64,
    mailbox: Mailbox,
    tasks: JoinSet<()>,
    /// Each node's lease, if it is present, its address, and the task that keeps its link.
    nodes: BTreeMap<Node, (Option<Lease>, String, AbortHandle)>,
}

impl Links<'_> {
    async fn follow(mut self) {
        let (mut roster, mut settings) = (self.agent.roster.clone(), self.agent.settings.clone());
        settings.mark_changed();
        roster.mark_changed();
        loop {
            tokio::select! {
                // Read afresh, since the shared copy can be older than what this has seen.
                Ok(()) = roster.changed() => self.update(&Roster::read(&self.agent.etcd).await.0),
                Ok(()) = settings.changed() => {
                    let settings = settings.borrow_and_update().clone();
                    self.mailbox.send(Command::Configure(settings));
                }
                Some(_) = self.tasks.join_next() => {}
                else => return,
            }
        }
    }

    fn update(&mut self, roster: &Roster) {
        let listed: BTreeSet<_> = roster.members.keys().collect();
        for (node, (.., task)) in self.nodes.extract_if(.., |node, _| !listed.contains(node)) {
            task.abort();
            self.mailbox.send(Command::RemoveNode { node, reply: None });
        }
        for (node, member) in &roster.members {
            let address = peers::runner_address(self.agent.tls.clone(), node.clone(), member.address.clone());
            let (offer, allowed) = (Some(member.offer.clone().into()), roster.allowed.get(node).copied());
            self.mailbox.send(Command::SetNode { node: node.clone(), address: address.clone(), offer, allowed });

            let lease = roster.present.get(node).map(|(lease, _)| *lease);
            if self.nodes.get(node).is_some_and(|(known, at, _)| (*known, at) == (lease, &member.address)) {
                continue;
            }
            if let Some((.., task)) = self.nodes.remove(node) {
                task.abort();
                self.mailbox.send(Command::RunnerLeft { node: node.clone(), is_silent: false });
            }
            let link = link::maintain(node.clone(), address, self.epoch.unsigned_abs(), None, self.mailbox.clone());
            let task = self.tasks.spawn(OptionFuture::from(lease.map(|_| link)).map(drop));
            self.nodes.insert(node.clone(), (lease, member.address.clone(), task));
        }
    }
}
