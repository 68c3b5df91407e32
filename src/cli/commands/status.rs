//! `duly status`.

use anyhow::Result;

use crate::{
    cli::{
        client::{Client, Request},
        render::{
            describe,
            output::{Format, Table, count, joined, say},
        },
    },
    model::{Cause, Counts, Size, State, WallTime, printable},
    protocol::api::{NodeView, Status},
};

pub const EXAMPLES: &str = "\
Examples:
  duly status
  duly status --json | jq .backlog_seconds";

pub fn main(format: Format, client: &Client) -> Result<()> {
    format.print(&client.call(&Request::get("/v1/status"))?, |status: Status| {
        let warnings = warnings(&status);
        if !warnings.is_empty() {
            say!("{}\n", console::style(warnings.join("\n")).yellow())?;
        }
        facts(&status, client).print()?;
        if status.leader.is_some() {
            say!()?;
            nodes(&status).print()?;
        }
        Ok(())
    })
}

/// What needs attention, a sentence each.
pub fn warnings(status: &Status) -> Vec<String> {
    let attention = &status.attention;
    let troubles = [
        (attention.failed, "failed"),
        (attention.blocked, "blocked"),
        (attention.held, "held"),
        (attention.late, "late"),
    ];
    let troubles = troubles.iter().filter(|(tasks, _)| *tasks > 0).map(|(tasks, what)| format!("{tasks} {what}"));
    let troubles = joined(troubles, ", ");
    let backlog = describe::seconds(status.backlog_seconds);
    let warnings = [
        (!troubles.is_empty(), format!("Needs attention: {troubles}.")),
        (status.disk_low && status.leader.is_some(), "etcd is near its quota, or the leader's disk is nearly full, so submissions may be refused; `duly rm` frees some room.".into()),
        (status.disk_low && status.leader.is_none(), "The disk is short of space, quota or inodes, so submissions may be refused and output lost; `duly rm` frees some.".into()),
        (status.drained, "Drained: nothing new starts until `duly resume`.".into()),
        (status.overloaded, format!("There is lastingly more work than machine: the backlog is {backlog}.")),
    ];
    let silent = status
        .silent
        .iter()
        .map(|node| format!("Tasks wait, because {}; the daemon's log says more.", printable(&node.silence())));
    silent.chain(warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))).collect()
}

fn facts(status: &Status, client: &Client) -> Table {
    let mut facts = Table::default();
    facts.field("tasks", status.tasks);
    for (queue, tasks) in status.queues.iter().filter(|(_, tasks)| tasks.unfinished() > 0) {
        let unfinished = Counts(State::ALL.map(|state| if state.has_ended() { 0 } else { tasks[state] }));
        facts.field(&format!("  {queue}"), unfinished);
    }
    if status.backlog_seconds > 0.0 {
        facts.field("backlog", format!("about {} of work", describe::seconds(status.backlog_seconds)));
    }
    facts.field("cpus", format!("{} of {} reserved", status.cpus_reserved, status.cpus_budget));
    if let (tasks @ 1.., cpus) = status.giving_way() {
        facts.field("slowed", format!("{}, giving up {cpus} of the CPUs", count(tasks, "task")));
    }
    let (reserved, budget) = (Size(status.memory_reserved_bytes), Size(status.memory_budget_bytes));
    facts.field("memory", format!("{reserved} of {budget} reserved"));
    if let ([node], None) = (&status.nodes[..], &status.leader) {
        for (name, resource) in &node.resources {
            facts.field(&printable(name), format!("{} of {} reserved", resource.reserved, resource.budget));
        }
        facts.field("peak", peak(node, status.now));
        facts.field("runner", runner(node, status));
    }
    let (version, pid, up) = (&status.version, status.pid, (status.now - status.started_at).rounded());
    let supervisor = if status.supervised { ", under systemd" } else { "" };
    facts.field("daemon", format!("duly {version}, pid {pid}, up {up}{supervisor}"));
    facts.field("socket", client.address.socket().display());
    facts
}

fn nodes(status: &Status) -> Table {
    let mut table = Table::new(&["NODE", "RUNNING", "CPUS", "MEMORY", "RESOURCES", "RUNNER", "PEAK"]);
    for node in &status.nodes {
        let resources = node.resources.iter().map(|(name, used)| format!("{name} {}/{}", used.reserved, used.budget));
        table.row([
            printable(node.name.as_str()).into_owned()
                + if status.leader.as_ref() == Some(&node.name) { " (leads)" } else { "" },
            node.running.to_string() + &joined((node.slowed > 0).then(|| format!(" ({} slowed)", node.slowed)), ""),
            format!("{}/{}", node.cpus_reserved, node.cpus_budget),
            format!("{}/{}", Size(node.memory_reserved_bytes), Size(node.memory_budget_bytes)),
            printable(&joined(resources, ", ")).into(),
            runner(node, status) + if node.drained { ", drained" } else { "" },
            peak(node, status.now),
        ]);
    }
    table
}

fn peak(node: &NodeView, now: WallTime) -> String {
    node.peak.as_ref().map_or("no".into(), |cause: &Cause| {
        format!("yes: {}", cause.sentence(now).trim_start_matches("Deferred: ").trim_end_matches('.'))
    })
}

fn runner(node: &NodeView, status: &Status) -> String {
    match (node.connected, node.cgroups) {
        (false, _) if status.silent.contains(&node.name) => console::style("does not answer").red().to_string(),
        (false, _) => console::style("not connected").red().to_string(),
        (true, true) => "with cgroups".into(),
        (true, false) => "with process groups".into(),
    }
}
