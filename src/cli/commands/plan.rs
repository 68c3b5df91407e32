//! `duly plan`.

use std::path::PathBuf;

use anyhow::Result;

use super::submit;
use crate::{
    cli::{
        client::{Client, Request},
        render::{
            describe::seconds,
            output::{Format, Table, count, joined, note, say},
        },
    },
    model::{Cpus, Id, JobSpec, Plan, PlannedTask, printable},
    protocol::api::PlanQuery,
};

pub const EXAMPLES: &str = "\
Examples:
  duly plan nightly.toml --cpus 4
  duly plan 12 --dot | dot -Tsvg > job.svg";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A job file, - for standard input, or the id of a job
    #[arg(value_name = "FILE|ID")]
    job: PathBuf,
    /// Plan for this budget [default: unlimited room]
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// Draw the graph for Graphviz
    #[arg(long, conflicts_with_all = ["mermaid", "json"])]
    dot: bool,
    /// Draw the graph for Mermaid
    #[arg(long, conflicts_with = "json")]
    mermaid: bool,
    #[command(flatten)]
    format: Format,
}

pub fn main(options: Options, client: &Client) -> Result<()> {
    let query = PlanQuery { cpus: options.cpus };
    let answer = match options.job.to_str().and_then(|text| text.parse::<Id>().ok()) {
        Some(id) => client.call(&Request::get(format!("/v1/jobs/{id}/plan")).query(&query))?,
        None => submit::with_job(&options.job, |job| {
            let one_run = JobSpec { schedule: None, timezone: None, overlap: None, catch_up: None, ..job };
            client.call(&Request::post("/v1/plan").query(&query).json(&one_run).within_limit()?)
        })?,
    };
    options.format.print(&answer, |plan: Plan| match (options.dot, options.mermaid) {
        (true, _) => Ok(say!("{}", dot(&plan))?),
        (_, true) => Ok(say!("{}", mermaid(&plan))?),
        _ => summary(&plan, options.cpus),
    })
}

fn summary(plan: &Plan, cpus: Option<Cpus>) -> Result<()> {
    let mut waves = Table::new(&["WAVE", "TASKS", ""]);
    for (number, names) in (1..).zip(&plan.waves) {
        waves.row([format!("{number}"), names.len().to_string(), printable(&names.join(", ")).into()]);
    }
    waves.print()?;
    say!()?;
    let mut facts = Table::default();
    facts.field("critical path", printable(&plan.critical_path.join(" → ")));
    let room = cpus.map_or("unlimited room".into(), |cpus| format!("a budget of {cpus} CPUs"));
    facts.field("finishes in", format!("{}, with {room}", seconds(plan.makespan_seconds)));
    facts.print()?;
    match plan.tasks.iter().filter(|task| task.guessed).count() {
        0 => {}
        guessed => note!("Run times are guessed for {} with no `estimate` and no earlier run.", count(guessed, "task")),
    }
    Ok(())
}

/// Each dependency, as the task depended on, its dependent, and whether any end will do.
fn edges(plan: &Plan) -> impl Iterator<Item = (u32, usize, bool)> {
    plan.tasks.iter().enumerate().flat_map(|(to, task)| {
        let strict = task.after.iter().map(move |from| (*from, to, false));
        strict.chain(task.after_any.iter().map(move |from| (*from, to, true)))
    })
}

fn label(task: &PlannedTask) -> String {
    format!("{} ({})", printable(&task.name), seconds(task.estimate_seconds))
}

fn dot(plan: &Plan) -> String {
    let nodes = plan.tasks.iter().enumerate().map(|(index, task)| {
        let label = label(task).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
        format!("  t{index} [label=\"{label}\"{}];\n", if task.critical { ", penwidth=3" } else { "" })
    });
    let edges =
        edges(plan).map(|(from, to, any)| format!("  t{from} -> t{to}{};\n", if any { " [style=dashed]" } else { "" }));
    format!("digraph {{\n  rankdir=LR;\n  node [shape=box, style=rounded];\n{}}}", joined(nodes.chain(edges), ""))
}

fn mermaid(plan: &Plan) -> String {
    // Mermaid reads HTML and Markdown in labels, so only what is plainly text goes in as it is.
    let escape =
        |c: char| if c.is_alphanumeric() || " .,-/()".contains(c) { c.into() } else { format!("#{};", c as u32) };
    let nodes = plan.tasks.iter().enumerate().map(|(index, task)| {
        let label: String = label(task).chars().map(escape).collect();
        format!("  t{index}[\"{label}\"]{}\n", if task.critical { ":::critical" } else { "" })
    });
    let edges = edges(plan).map(|(from, to, any)| format!("  t{from} {} t{to}\n", if any { "-.->" } else { "-->" }));
    format!("flowchart LR\n{}  classDef critical stroke-width:3px", joined(nodes.chain(edges), ""))
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    #[test]
    fn names_stay_text_in_drawings() {
        let task = |name: &str| PlannedTask { name: name.into(), estimate_seconds: 5.0, ..PlannedTask::default() };
        let tasks = vec![
            PlannedTask { critical: true, ..task("a\"]; <b>\\") },
            PlannedTask { after_any: vec![0], ..task("x\ny") },
        ];
        let plan = Plan { tasks, ..Plan::default() };
        expect![[r#"
            digraph {
              rankdir=LR;
              node [shape=box, style=rounded];
              t0 [label="a\"]; <b>\\ (5s)", penwidth=3];
              t1 [label="x\\ny (5s)"];
              t0 -> t1 [style=dashed];
            }"#]]
        .assert_eq(&dot(&plan));
        expect![[r#"
            flowchart LR
              t0["a#34;#93;#59; #60;b#62;#92; (5s)"]:::critical
              t1["x#92;ny (5s)"]
              t0 -.-> t1
              classDef critical stroke-width:3px"#]]
        .assert_eq(&mermaid(&plan));
    }
}
