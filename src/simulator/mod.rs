//! `duly simulate`: a workload replayed through the real scheduler, in virtual time.

mod summary;
mod workload;

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use chrono::{NaiveDate, NaiveTime};
use serde::Serialize;

pub use self::summary::Summary;
use self::workload::Event;
use crate::{
    model::{Capacity, Cpus, Node, Owner, Settings, Size, Usage, local_wall},
    scheduler::replay::{Refused, Replay, Run, Trace},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// JSON Lines, or - for standard input: a task or a job a line, with `arrival` and each task's `runtime` in seconds
    file: PathBuf,
    /// The CPU budget of each node [default: the configuration's]
    #[arg(long, value_name = "N", required_unless_present = "config")]
    cpus: Option<Cpus>,
    /// The memory budget of each node [default: the configuration's, or no limit]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// How many such nodes there are
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// A configuration file, for peak hours, tiers, resources and the rest [default: none]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the summary, and the spans in which each task ran, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub summary: Summary,
    /// In order of arrival.
    pub tasks: Vec<TaskReport>,
}

#[derive(Debug, Serialize)]
pub struct TaskReport {
    /// Its name or, without one, its command.
    pub name: String,
    pub owner: Owner,
    /// The start and end of each span in which it ran, in seconds, and then its speed if that was not full.
    pub runs: Vec<Vec<f64>>,
    pub late: bool,
}

pub fn main(options: Options) -> Result<()> {
    let read = |path: &PathBuf| {
        let name = path.display().to_string();
        let bytes = std::fs::read(if name == "-" { "/dev/stdin".as_ref() } else { path.as_path() });
        bytes.with_context(|| format!("cannot read {name}")).map(|bytes| (name, bytes))
    };
    let mut settings = match options.config.as_ref().map(read).transpose()? {
        Some((name, bytes)) => Settings::parse(&name, &bytes).map_err(|fault| anyhow!(fault))?,
        None => Settings::default(),
    };
    settings.cpus = options.cpus.or(settings.cpus);
    settings.memory = options.memory.or(settings.memory);
    let (name, bytes) = read(&options.file)?;
    let report = simulate(&name, &bytes, settings, options.nodes).map_err(|fault| anyhow!(fault))?;
    let text = if options.json { serde_json::to_string(&report)? } else { report.summary.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Replays the workload in `bytes`, whose name in messages is `file`, from a Monday at 00:00 local time.
pub fn simulate(file: &str, bytes: &[u8], settings: Settings, nodes: u32) -> Result<Report, String> {
    settings.check()?;
    let cpus =
        settings.cpus.filter(|cpus| *cpus != Cpus::ALL).ok_or("a simulation needs a number of CPUs: give --cpus")?;
    let capacity = settings.capacity(Usage { cpus, memory: Size::MAX });
    let name = |number| if nodes == 1 { Node::local() } else { format!("node{number}").as_str().into() };
    let machines = (1..=nodes).map(|number| -> (Node, Capacity) { (name(number), capacity.clone()) });
    let monday = NaiveDate::from_ymd_opt(2024, 1, 1).expect("it is a date").and_time(NaiveTime::MIN);
    let entries = workload::parse(file, bytes)?;

    let began = Instant::now();
    let mut replay = Replay::new(settings.clone().into(), machines, local_wall(monday));
    let (mut lines, mut titles) = (Vec::new(), Vec::new());
    let locate = |lines: &[usize], (number, refusal): Refused| format!("{file}:{}: {refusal}", lines[number]);
    for entry in entries {
        replay.run_until(entry.arrival).map_err(|refused| locate(&lines, refused))?;
        match entry.event {
            Event::Load(usage) => replay.set_outside_load(usage),
            Event::Submission(submission, runtimes) => {
                let names = submission.tasks.iter().map(|task| &task.exec);
                let names = names.map(|exec| exec.name.clone().unwrap_or_else(|| exec.command.to_string()));
                titles.extend(names.map(|name| (name, submission.owner.clone())));
                lines.push(entry.line);
                replay.submit(*submission, &runtimes);
            }
        }
    }
    replay.run_out().map_err(|refused| locate(&lines, refused))?;

    let effort = summary::Effort { promotions: replay.promotions, passes: replay.passes, took: began.elapsed().into() };
    let traces = replay.into_traces();
    let summary = Summary::of(&traces, &settings, &capacity, nodes, effort);
    let span = |&Run { start, end, speed }: &Run| {
        [start.as_seconds(), end.as_seconds()].into_iter().chain((speed < 1.0).then_some(speed)).collect()
    };
    let report = |((name, owner), Trace { runs, late, .. })| {
        let runs = runs.iter().map(span).collect();
        TaskReport { name, owner, runs, late }
    };
    Ok(Report { summary, tasks: titles.into_iter().zip(traces).map(report).collect() })
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    fn run(workload: &str) -> Result<Report, String> {
        simulate("w.jsonl", workload.as_bytes(), Settings { cpus: Some(Cpus::ONE), ..Settings::default() }, 1)
    }

    #[test]
    fn a_workload_in_any_order_is_replayed_and_summed_up() {
        let report = run(r#"{"arrival": 30, "name": "due", "command": "c", "within": "1m", "runtime": 10}
            {"arrival": 0, "defaults": {"command": "c", "runtime": 100, "pausable": false}, "tasks": [{"name": "a"}, {"after": "a", "cap": "20s"}]}
            {"arrival": 0, "load": {"cpus": 1}}
            {"arrival": 40, "name": "night", "command": "c", "within": "8h", "runtime": 60}
            {"arrival": 600, "load": {}}"#);
        let Report { summary, tasks } = report.unwrap();
        let runs = Vec::from_iter(tasks.iter().map(|task| (task.name.as_str(), [task.runs[0][0], task.runs[0][1]])));
        assert_eq!(runs, [("a", [0., 100.]), ("c", [110., 130.]), ("due", [100., 110.]), ("night", [600., 660.])]);
        expect![[r#"
            tasks        4 in 11m
            late         1 (25.0%), the worst by 10s
            failed       1, by a cap or blocked by one
            promoted     0
            slowed       0
            paused       0
            utilisation  29% of the CPUs, 0% of the memory

            queue          tasks     late  median wait       95%   longest
            urgent             1        1        1m10s     1m10s     1m10s
            no within          2        0          10s       10s       10s
            deferrable         1        0        9m20s     9m20s     9m20s"#]]
        .assert_eq(&summary.to_string());
    }

    #[test]
    fn a_span_below_full_speed_says_its_speed() {
        let report = run(r#"{"arrival": 0, "command": "plain", "runtime": 100}
            {"arrival": 30, "command": "due", "within": "1m", "runtime": 10}"#);
        let runs = Vec::from_iter(report.unwrap().tasks.into_iter().map(|task| task.runs));
        assert_eq!(
            serde_json::to_string(&runs).unwrap(),
            "[[[0.0,30.0],[30.0,50.0,0.5],[50.0,110.0]],[[30.0,50.0,0.5]]]"
        );
    }

    #[test]
    fn a_bad_line_is_named_with_its_fault() {
        let lines = [
            r#"{"command": "c", "runtime": 1}"#,
            r#"{"arrival": -1, "command": "c", "runtime": 1}"#,
            r#"{"arrival": 1, "tasks": [{"name": "a", "command": "c"}]}"#,
            r#"{"arrival": 1, "command": "c", "runtime": 1, "witin": "1h"}"#,
            r#"{"arrival": 1, "command": "c", "runtime": 1, "cpus": 2}"#,
            r#"{"arrival": 1, "command""#,
        ];
        expect![[r#"
            w.jsonl:2: `arrival` is missing: the seconds from the start
            w.jsonl:2: `arrival` is a number of seconds, from 0 to a hundred years, not -1
            w.jsonl:2: task "a" has no `runtime`: the seconds that it takes
            w.jsonl:2: unknown field "witin"; did you mean "within"?
            w.jsonl:2: the task needs 2 CPUs, and the budget is 1
            w.jsonl:2: EOF while parsing an object"#]]
        .assert_eq(&lines.map(|line| run(&format!("\n{line}")).unwrap_err()).join("\n"));
    }
}
