//! Taking a node out of the cluster, and letting it back in.

use super::{
    etcd::Etcd,
    leader_term::LeaderTerm,
    roster::{self, Roster},
};
use crate::{
    daemon::event_loop::Command,
    model::{Code, Node, Refusal},
};

/// If the leader dies half way the node is still listed, and can be removed again.
pub async fn remove(node: Node, force: bool, leader_term: &LeaderTerm, etcd: &Etcd) -> Result<(), Refusal> {
    let still_there = || {
        let message = format!("the node {node} is still there; drain it, and run `duly stop` on it first");
        Refusal::new(Code::Conflict, message)
    };
    let (roster, _) = Roster::read(etcd).await;
    if !roster.members.contains_key(&node) {
        return Err(Refusal::new(Code::NotFound, format!("there is no node {:?}", node.as_str())));
    }
    if roster.present.contains_key(&node) {
        return Err(still_there());
    }
    let name = node.clone();
    let tasks = leader_term.mailbox.ask(move |core| Ok(core.scheduler.tasks_on(&name))).await?;
    if let Some(first) = tasks.first().filter(|_| !force) {
        let others = if tasks.len() > 1 { format!(" and {} more", tasks.len() - 1) } else { String::new() };
        let message = format!(
            "task {first}{others} may still be running on {node}, since tasks outlive their daemon. Start the daemon \
             there until they have ended. If the machine is off, `--force` counts them as lost, frees their locks \
             and retries them"
        );
        return Err(Refusal::new(Code::Conflict, message));
    }
    leader_term.fence.write(vec![roster::shut_out_unless_present(&node)]).await.map_err(deposed)?;
    if !Roster::read(etcd).await.0.removed.contains(&node) {
        return Err(still_there());
    }
    let forget = roster::forget(&node);
    leader_term.mailbox.request(|reply| Command::RemoveNode { node, reply: Some(reply) }).await?;
    leader_term.fence.write(forget).await.map_err(deposed)
}

/// A node that was never removed needs no invitation.
pub async fn invite(node: Node, leader_term: &LeaderTerm, etcd: &Etcd) -> Result<(), Refusal> {
    let (roster, _) = Roster::read(etcd).await;
    if !roster.removed.contains(&node) && !roster.members.contains_key(&node) {
        let message = format!("no node {:?} has been removed; a new node joins when it is started", node.as_str());
        return Err(Refusal::new(Code::NotFound, message));
    }
    leader_term.fence.write(vec![roster::let_in(&node)]).await.map_err(deposed)
}

fn deposed(error: anyhow::Error) -> Refusal {
    Refusal::new(Code::OutcomeUnknown, format!("{error}; it is safe to try again"))
}
