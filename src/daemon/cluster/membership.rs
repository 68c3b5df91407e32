//! A node's life in the cluster: it takes a lease, says what it offers, follows, and leads when nobody else does.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use etcd_client::{Compare, CompareOp};
use nix::unistd::{User, geteuid, gethostname};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    Agent,
    etcd::{LEADER, is_absent},
    leader_term,
    lease::Lease,
    replica::Replica,
    roster::{self, Member, Roster},
};
use crate::model::{Offer, Owner};

/// How often a follower reads the log.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(300);
/// How often a node looks for accounts that have been added or removed.
const ACCOUNT_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Returns when the daemon is told to stop, or cannot go on.
pub async fn take_part(agent: &Arc<Agent>, replica: Replica) -> Result<()> {
    loop {
        let lease = tokio::select! {
            biased;
            () = agent.told_to_stop() => return Ok(()),
            joined = join(agent, &replica) => joined?,
        };
        let ending = tokio::select! {
            biased;
            () = lease.keep(&agent.etcd) => None,
            () = stopped(agent) => Some(Ok(())),
            failed = advertise(agent, lease) => Some(failed.map(|never| match never {})),
            led = follow_and_lead(agent, lease, &replica) => led.err().map(Err),
        };
        lease.revoke(&agent.etcd).await;
        match ending {
            Some(result) => return result,
            None => log::warn!("lost the lease in etcd; joining again"),
        }
    }
}

/// A leader first commits what it has decided.
async fn stopped(agent: &Agent) {
    agent.told_to_stop().await;
    let leader_term = agent.leader_term.borrow().clone();
    if let Some(leader_term) = leader_term {
        leader_term.stop().await;
    }
}

async fn join(agent: &Agent, replica: &Replica) -> Result<Lease> {
    let Agent { etcd, cluster, .. } = agent;
    let origin = format!("{}:{}", gethostname()?.display(), replica.store.folder().display());
    let (key, removal) = (roster::presence_key(&cluster.node), roster::removal_key(&cluster.node));
    loop {
        let (roster, _) = Roster::read(etcd).await;
        if roster.removed.contains(&cluster.node) {
            log::warn!("{}", agent.removal_notice());
            while let (roster, revision) = Roster::read(etcd).await
                && roster.removed.contains(&cluster.node)
            {
                etcd.changed(&removal, revision).await;
            }
            continue;
        }
        if let Some((lease, holder)) = roster.present.get(&cluster.node) {
            ensure!(*holder == origin, "the name {} is in use by {holder}; each node needs its own", cluster.node);
            // This process has the lock on that folder, so the one that had the lease is gone.
            lease.revoke(etcd).await;
        }
        let lease = Lease::grant(etcd).await;
        let take_name = async {
            etcd.when(vec![is_absent(&key), is_absent(&removal)], lease.put(&key, origin.clone())).await;
            etcd.get_one(&key).await.is_some_and(|entry| entry.lease() == lease.0)
        };
        tokio::select! {
            true = take_name => return Ok(lease),
            () = lease.keep(etcd) => {}
            () = sleep(Duration::from_secs(3)) => {}
        }
    }
}

/// Keeps the node's entry in the roster true.
async fn advertise(agent: &Agent, lease: Lease) -> Result<Infallible> {
    let (mut roster, mut settings, node) = (agent.roster.clone(), agent.settings.clone(), &agent.cluster.node);
    loop {
        let known = roster.borrow_and_update().clone();
        let offer = settings.borrow_and_update().offer();
        let member = Member {
            address: agent.cluster.address(),
            offer: Offer { users: Some(users(agent, &known).await?), ..offer },
        };
        if known.members.get(node) != Some(&member) {
            let is_present = Compare::lease(roster::presence_key(node), CompareOp::Equal, lease.0);
            // A late copy of this request must not put an old offer back.
            let key = roster::member_key(node);
            let revision = agent.etcd.get_one(&key).await.map_or(0, |entry| entry.mod_revision());
            let is_unchanged = Compare::mod_revision(key, CompareOp::Equal, revision);
            agent.etcd.when(vec![is_present, is_unchanged], roster::put_member(node, &member)).await;
        }
        tokio::select! {
            _ = roster.changed() => {}
            _ = settings.changed() => {}
            () = sleep(ACCOUNT_CHECK_INTERVAL) => {}
        }
    }
}

/// The owners whose tasks this node can run. A runner that an ordinary user started can run only that user's.
async fn users(agent: &Agent, roster: &Roster) -> Result<BTreeSet<Owner>> {
    let serves_others = geteuid().is_root() || agent.own_runner.is_none();
    let mut users = if serves_others { roster.owners.clone() } else { BTreeSet::new() };
    let own = agent.user.clone();
    let look_up = move || {
        users.retain(|owner| User::from_name(owner.as_str()).is_ok_and(|user| user.is_some()));
        users.insert(own);
        users
    };
    Ok(spawn_blocking(look_up).await?)
}

/// Returns once this node has led, and no longer does.
async fn follow_and_lead(agent: &Arc<Agent>, lease: Lease, replica: &Replica) -> Result<()> {
    let (mut roster, mut checked_under, mut has_warned) = (agent.roster.clone(), None, false);
    loop {
        let leader = roster.borrow_and_update().leader.clone();
        if checked_under.replace(leader.clone()).as_ref() != Some(&leader) {
            replica.discard_if_diverged().await?;
        }
        replica.catch_up().await?;
        match leader {
            // The roster was read before catching up, so the copy has every commit of the former leaders.
            Some(leader) if leader.lease == lease => return leader_term::lead(agent, leader.epoch, replica).await,
            Some(_) => {}
            None => match agent.own_fault().await {
                None => {
                    _ = agent.etcd.when(vec![is_absent(LEADER)], lease.put(LEADER, agent.cluster.node.as_str())).await
                }
                Some(fault) if !std::mem::replace(&mut has_warned, true) => log::warn!("not leading, since {fault}"),
                Some(_) => {}
            },
        }
        timeout(FOLLOW_INTERVAL, roster.changed()).await.ok();
    }
}
