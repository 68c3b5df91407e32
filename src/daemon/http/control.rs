//! The daemon as a whole: its status and metrics, draining it and stopping it.

use std::sync::Arc;

use super::{
    App, Role,
    call::{Answer, Call, json, typed},
};
use crate::{
    daemon::{
        event_loop::{Command, CoreView},
        process::service,
    },
    model::{Caller, Code, Queue, Refusal, Selection, Size, State},
    protocol::api::{Attention, Done, NodeQuery, NodeView, ResourceView, Status},
    scheduler::planner::NodeStatus,
};

pub async fn status(call: Call) -> Answer {
    let app = call.app.clone();
    let status = call.ask(move |core, caller| Ok(describe(&app, core, caller))).await?;
    Ok(json(&Status { pid: call.origin().map_or(status.pid, |origin| origin.pid), ..status }))
}

pub async fn drain(call: Call, drained: bool) -> Answer {
    call.require_admin("drain and resume")?;
    let (NodeQuery { node }, app) = (call.query()?, call.app.clone());
    let drain = |reply| Command::Drain { node, drained, reply };
    let ((), status) = call.request_and_ask(drain, move |core, caller| Ok(describe(&app, core, caller))).await?;
    Ok(json(&status))
}

pub async fn stop(call: Call) -> Answer {
    call.require_admin("stop the daemon")?;
    call.app.stop().await?;
    Ok(json(&Done {}))
}

/// It waits for no commit, so that it still answers when commits are what is wrong.
pub async fn scrape(app: Arc<App>) -> Answer {
    let mailbox = app.mailbox.clone();
    let text = mailbox.peek(move |core| {
        let status = describe(&app, core, &Caller { owner: app.user.clone(), admin: true });
        core.metrics.render(&status, app.store.space().map_or(Size::ZERO, |space| space.free))
    });
    Ok(exposition(text.await?))
}

pub fn exposition(metrics: String) -> axum::response::Response {
    typed("text/plain; version=0.0.4; charset=utf-8", metrics)
}

/// A cluster's leader takes these calls before they get here.
pub async fn change_nodes(_: Call) -> Answer {
    Err(Refusal::new(Code::Conflict, "this daemon is not in a cluster"))
}

fn describe(app: &App, core: &CoreView, caller: &Caller) -> Status {
    // Nothing else would find out that an idle runner hangs.
    core.runners.sessions().for_each(|(_, session)| session.link.probe());
    let queries = core.queries();
    let (nodes, backlog) =
        (Vec::from_iter(queries.nodes().into_iter().map(|status| node(core, status))), queries.backlog());
    let owner = (!caller.admin).then(|| caller.owner.clone());
    let states = vec![State::Failed, State::Blocked, State::Held];
    let (_, stuck) = queries.select(&Selection { owner: owner.clone(), states, ..Selection::default() });
    let (_, late) = queries.select(&Selection { owner, late: true, ..Selection::default() });
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        user: caller.owner.clone(),
        now: core.now.wall,
        started_at: app.started_at,
        supervised: service::is_supervised(),
        cpus_budget: nodes.iter().fold(0.0, |sum, node| sum + node.cpus_budget),
        cpus_reserved: nodes.iter().fold(0.0, |sum, node| sum + node.cpus_reserved),
        memory_budget_bytes: nodes.iter().map(|node| node.memory_budget_bytes).sum(),
        memory_reserved_bytes: nodes.iter().map(|node| node.memory_reserved_bytes).sum(),
        peak: !nodes.is_empty() && nodes.iter().all(|node| node.peak.is_some()),
        drained: queries.drained.everywhere,
        backlog_seconds: backlog.work.as_seconds(),
        overloaded: backlog.overloaded,
        disk_low: app.storage.is_low(),
        tasks: queries.counts(),
        queues: Queue::ALL.map(|queue| (queue, queries.counts_in(queue))).into(),
        attention: Attention {
            failed: stuck[State::Failed],
            blocked: stuck[State::Blocked],
            held: stuck[State::Held],
            late: late.unfinished(),
        },
        leader: if let Role::Leader(node) = &app.role { Some(node.clone()) } else { None },
        nodes,
        silent: core.runners.silent(core.now.steady).map(|(node, _)| node.clone()).collect(),
    }
}

fn node(core: &CoreView, status: NodeStatus) -> NodeView {
    let NodeStatus { node, connected, capacity, reserved, running, slowed, yielded, resources_reserved, peak } = status;
    let hello = core.runners.get(&node).and_then(|runner| runner.session.as_ref()).map(|session| &session.hello);
    let resources = capacity.resources.into_iter().map(|(name, resource)| {
        let reserved = resources_reserved.get(&name).copied().unwrap_or(0);
        (name, ResourceView { budget: resource.count, reserved })
    });
    let drained = core.queries().drained;
    NodeView {
        connected,
        drained: drained.everywhere || drained.nodes.contains(&node),
        cgroups: hello.is_some_and(|hello| hello.cgroups),
        runner_pid: hello.map(|hello| hello.pid),
        cpus_budget: capacity.cpus.count(),
        cpus_reserved: reserved.cpus.count(),
        memory_budget_bytes: capacity.memory.0,
        memory_reserved_bytes: reserved.memory.0,
        running,
        slowed,
        cpus_yielded: yielded.count(),
        peak,
        resources: resources.collect(),
        name: node,
    }
}
