//! What scheduling costs as the nodes and the backlog grow.
//!
//!     cargo bench --bench scheduling

use std::{hint::black_box, sync::Arc, time::Instant};

use duly::{
    model::*,
    scheduler::planner::{Candidate, Decision, Planner},
    simulator::simulate,
};
use fastrand::Rng;
use serde_json::json;

const OWNERS: u32 = 20;

/// Mixed tasks on nodes of 16 CPUs, at 90% load, through all of the scheduler.
fn cluster(nodes: u32) {
    const TASKS: u32 = 100_000;
    let (mut random, mut arrival) = (Rng::with_seed(1), 0.0);
    let line = |_| {
        let (cpus, runtime) = (random.choice([1, 1, 2, 4, 8]).expect("there are some"), random.u32(10..600));
        arrival += f64::from(cpus * runtime) / (0.9 * 16.0 * f64::from(nodes));
        let task = json!({
            "arrival": arrival, "runtime": runtime, "owner": format!("u{}", random.u32(..OWNERS)), "command": "work",
            "cpus": cpus, "memory": format!("{}G", random.u32(1..8)), "cap": "10m",
            "within": random.choice([None, Some("1m"), Some("1h"), Some("8h")]),
        });
        format!("{task}\n")
    };
    let workload = String::from_iter((0..TASKS).map(line));
    let settings = Settings { cpus: Some(Cpus(16_000)), memory: Some(Size(64 << 30)), ..Settings::default() };
    let summary = simulate("workload", workload.as_bytes(), settings, nodes).expect("it is valid").summary;
    let each = |count: f64| summary.simulation_seconds * 1e6 / count;
    println!("| {nodes} | {:.1} µs | {:.1} µs | {} |", each(TASKS.into()), each(summary.passes as f64), summary.late);
}

/// The planner alone, with two CPUs and this many tasks of mixed sizes, tolerances and owners kept queued.
fn backlog(queued: u64) {
    const STARTS: u64 = 20_000;
    let mut random = Rng::with_seed(1);
    let owners = Vec::from_iter((0..OWNERS).map(|number| Owner::from(format!("u{number}").as_str())));
    let requirements = |index: u32| Requirements {
        cpus: Some(Cpus(500 << (index % 3))),
        memory: Some(Size(u64::from(1 + index / 3 % 16) << 28)),
        within: [None, Some(Duration::HOUR), Some(Duration::DAY)][index as usize / 48],
        ..Requirements::default()
    };
    let requirements = Vec::from_iter((0..144).map(requirements).map(Arc::new));
    let mut candidate = |id, now: Now| Candidate {
        id: Id(id),
        job: None,
        owner: owners[random.usize(..owners.len())].clone(),
        requirements: requirements[random.usize(..requirements.len())].clone(),
        history_key: HistoryKey { name: 0, command: 2, ..HistoryKey::default() },
        path: Duration::ZERO,
        since: now.steady,
        delay: Duration::ZERO,
        inherited: None,
        late: false,
        warned: false,
        periodic: false,
    };
    let settings = Settings { peak: Peak { utilization: 1.0, hours: Vec::new() }, ..Settings::default() };
    let (capacity, mut now) = (settings.capacity(Usage { cpus: Cpus(2_000), memory: Size(8 << 30) }), Now::default());
    let mut planner = Planner::new(settings.into());
    planner.set_node(Node::local(), capacity, true);

    let before = resident();
    let enqueue = microseconds(queued, |id| planner.enqueue(candidate(id, now), now));
    let bytes = (resident() - before) / queued;
    let (mut running, mut last) = (std::collections::VecDeque::new(), queued - 1);
    let end = End { ran: Duration::MILLISECOND, ..End::bare(now.wall, Outcome::Success) };
    let cycle = microseconds(STARTS, |_| {
        now = now + Duration(500);
        if let Some(id) = running.pop_front() {
            last += 1;
            planner.finish(id, &end, now);
            planner.enqueue(candidate(last, now), now);
        }
        let started = |decision| if let Decision::Start(id, _) = decision { Some(id) } else { None };
        running.extend(planner.pass(&|_| false, now).into_iter().filter_map(started));
    });
    planner.enqueue(candidate(last + 1, now), now);
    let why = microseconds(1_000, |_| {
        _ = black_box((planner.explain(Id(last + 1), now), planner.forecast_of(Id(last + 1), now)))
    });
    let backlog = microseconds(1_000, |_| _ = black_box(planner.backlog(now)));
    let bytes = if queued < 100_000 { String::new() } else { format!("{bytes} B") };
    println!("| {queued} | {enqueue:.2} µs | {cycle:.1} µs | {why:.0} µs | {backlog:.1} µs | {bytes} |");
}

fn microseconds(times: u64, step: impl FnMut(u64)) -> f64 {
    let began = Instant::now();
    (0..times).for_each(step);
    began.elapsed().as_secs_f64() * 1e6 / times as f64
}

fn resident() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has it");
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok());
    1024 * kibibytes.unwrap_or(0)
}

fn main() {
    println!("| queued | enqueue | an end, a submission and a pass | `why` | backlog | memory a task |");
    println!("|---|---|---|---|---|---|");
    [100, 10_000, 1_000_000].into_iter().for_each(backlog);
    println!("\n| nodes | a task | a pass | late, of 100,000 |\n|---|---|---|---|");
    [1, 10, 100, 1_000].into_iter().for_each(cluster);
}
