//! What Prometheus is told. Every series is there from the start, and no label takes a value that users choose.

use std::fs;

use metrics::{Counter, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusRecorder};
use nix::{
    sys::{
        resource::{Resource, UsageWho, getrlimit, getrusage},
        time::TimeValLike,
    },
    unistd::{SysconfVar, sysconf},
};

use crate::{
    model::{Outcome, Queue, Size, State},
    protocol::api::Status,
    scheduler::{Metric, planner::GaveWayTo},
};

const TASK_BUCKETS: &[f64] =
    &[0.001, 0.01, 0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0, 43_200.0, 86_400.0, 604_800.0];
const COMMIT_BUCKETS: &[f64] = &[0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];
/// The recorder keeps each sample until it is told to sort them into their buckets.
const SAMPLES_BETWEEN_UPKEEP: u32 = 1024;
const METADATA: &Metadata = &Metadata::new(module_path!(), Level::INFO, None);

pub struct Metrics {
    registry: Registry,
    submitted: [Counter; Queue::ALL.len()],
    attempts: [Counter; Outcome::ALL.len()],
    promotions: Counter,
    late: Counter,
    slowdowns: [Counter; GaveWayTo::ALL.len()],
    notifications: [Counter; 2],
    waits: [Histogram; Queue::ALL.len()],
    runs: Histogram,
    commits: Histogram,
    samples: u32,
}

impl Metrics {
    pub fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(TASK_BUCKETS);
        let commits = Matcher::Full("duly_commit_seconds".into());
        let builder = builder.and_then(|builder| builder.set_buckets_for_metric(commits, COMMIT_BUCKETS));
        let registry = Registry(builder.expect("there are buckets").build_recorder());
        let submitted = |queue: Queue| {
            registry.counter("duly_tasks_submitted_total", &[("queue", queue.name())], "Tasks accepted.")
        };
        let attempts =
            |end: Outcome| registry.counter("duly_attempts_total", &[("outcome", end.name())], "Attempts that ended.");
        let slowdowns = |to: GaveWayTo| {
            registry.counter("duly_slowdowns_total", &[("to", to.name())], "Times that a task began to give way.")
        };
        let told =
            |result| registry.counter("duly_notifications_total", &[("result", result)], "Runs of notify commands.");
        let waits = |queue: Queue| {
            registry.histogram("duly_wait_seconds", &[("queue", queue.name())], "Time queued before a start.")
        };
        Self {
            submitted: Queue::ALL.map(submitted),
            attempts: Outcome::ALL.map(attempts),
            promotions: registry.counter("duly_promotions_total", &[], "Tasks moved to the urgent queue."),
            late: registry.counter("duly_tasks_late_total", &[], "Tasks that ran out of tolerance."),
            slowdowns: GaveWayTo::ALL.map(slowdowns),
            notifications: ["failure", "success"].map(told),
            waits: Queue::ALL.map(waits),
            runs: registry.histogram("duly_run_seconds", &[], "Run time of attempts, pauses left out."),
            commits: registry.histogram("duly_commit_seconds", &[], "Time to write and sync one commit."),
            samples: 0,
            registry,
        }
    }

    pub fn count(&mut self, metric: Metric) {
        match metric {
            Metric::Submitted(queue, count) => self.submitted[queue as usize].increment(count),
            Metric::Started(queue, waited) => self.waits[queue as usize].record(waited.as_seconds()),
            Metric::Finished(outcome, ran) => {
                self.attempts[outcome as usize].increment(1);
                self.runs.record(ran.as_seconds());
            }
            Metric::Promoted => self.promotions.increment(1),
            Metric::Late => self.late.increment(1),
            Metric::GaveWay { to } => self.slowdowns[to as usize].increment(1),
        }
        self.upkeep();
    }

    pub fn commit(&mut self, seconds: f64) {
        self.commits.record(seconds);
        self.upkeep();
    }

    pub fn notification(&self, succeeded: bool) {
        self.notifications[usize::from(succeeded)].increment(1);
    }

    fn upkeep(&mut self) {
        self.samples = (self.samples + 1) % SAMPLES_BETWEEN_UPKEEP;
        if self.samples == 0 {
            self.registry.0.handle().run_upkeep();
        }
    }

    /// `status` is as an administrator sees it.
    pub fn render(&self, status: &Status, disk_free: Size) -> String {
        let registry = &self.registry;
        for (queue, counts) in &status.queues {
            for state in State::ALL {
                let labels = [("queue", queue.name()), ("state", state.name())];
                registry.gauge("duly_tasks", &labels, counts[state] as f64, "Tasks that are kept.");
            }
        }
        registry.gauge("duly_build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1.0, "The daemon's version.");
        let connected = status.nodes.iter().filter(|node| node.connected).count();
        let (slowed, yielded) = status.giving_way();
        for (name, value, help) in [
            ("duly_cpus_budget", status.cpus_budget, "CPUs that tasks may reserve."),
            ("duly_cpus_reserved", status.cpus_reserved, "CPUs that running tasks hold."),
            ("duly_cpus_yielded", yielded, "CPUs that slowed tasks have given up."),
            ("duly_slowed_tasks", slowed.into(), "Tasks that are slowed or paused to make room."),
            ("duly_memory_budget_bytes", status.memory_budget_bytes as f64, "Memory that tasks may reserve."),
            ("duly_memory_reserved_bytes", status.memory_reserved_bytes as f64, "Memory that tasks hold."),
            ("duly_peak", status.peak.into(), "1 while deferrable tasks are held back."),
            ("duly_backlog_seconds", status.backlog_seconds, "How long the queued work would fill the budget."),
            ("duly_overloaded", status.overloaded.into(), "1 while there is lastingly more work than machine."),
            ("duly_drained", status.drained.into(), "1 while nothing new is admitted."),
            ("duly_overdue_tasks", status.attention.late as f64, "Unfinished tasks that are late."),
            ("duly_disk_free_bytes", disk_free.0 as f64, "Free space on the store's disk."),
            ("duly_disk_low", status.disk_low.into(), "1 while the disk is short of space, quota or inodes."),
            ("duly_runners_connected", connected as f64, "Runners that the daemon can reach."),
            ("process_start_time_seconds", status.started_at.0 as f64 / 1e6, "When the daemon started."),
        ] {
            registry.gauge(name, &[], value, help);
        }
        registry.0.handle().render()
            + &status.leader.as_ref().map(|_| nodes(Some(status))).unwrap_or_default()
            + &process()
    }
}

/// For a node that does not lead.
#[cfg(feature = "cluster")]
pub fn of_follower() -> String {
    nodes(None) + &process()
}

/// The series that only a cluster has. They are made afresh, so that a removed node's go with it.
fn nodes(leaders: Option<&Status>) -> String {
    let registry = Registry(PrometheusBuilder::new().build_recorder());
    registry.gauge("duly_leader", &[], leaders.is_some().into(), "1 on the node that leads the cluster.");
    for node in leaders.iter().flat_map(|status| &status.nodes) {
        for (name, value, help) in [
            ("duly_node_connected", node.connected.into(), "1 while the leader can reach the node's runner."),
            ("duly_node_drained", node.drained.into(), "1 while nothing new is admitted on the node."),
            ("duly_node_peak", node.peak.is_some().into(), "1 while the node takes no deferrable tasks."),
            ("duly_node_cpus_budget", node.cpus_budget, "CPUs that tasks may reserve on the node."),
            ("duly_node_cpus_reserved", node.cpus_reserved, "CPUs that running tasks hold on the node."),
            ("duly_node_cpus_yielded", node.cpus_yielded, "CPUs that slowed tasks have given up on the node."),
            ("duly_node_slowed_tasks", node.slowed.into(), "Tasks on the node that are slowed or paused to make room."),
            ("duly_node_memory_budget_bytes", node.memory_budget_bytes as f64, "Memory that tasks may reserve there."),
            ("duly_node_memory_reserved_bytes", node.memory_reserved_bytes as f64, "Memory that tasks hold there."),
        ] {
            registry.gauge(name, &[("node", node.name.as_str())], value, help);
        }
    }
    registry.0.handle().render()
}

struct Registry(PrometheusRecorder);

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Registry {
    fn counter(&self, name: &'static str, labels: Labels, help: &'static str) -> Counter {
        self.0.describe_counter(name.into(), None, help.into());
        self.0.register_counter(&key(name, labels), METADATA)
    }

    fn histogram(&self, name: &'static str, labels: Labels, help: &'static str) -> Histogram {
        self.0.describe_histogram(name.into(), None, help.into());
        self.0.register_histogram(&key(name, labels), METADATA)
    }

    fn gauge(&self, name: &'static str, labels: Labels, value: f64, help: &'static str) {
        self.0.describe_gauge(name.into(), None, help.into());
        self.0.register_gauge(&key(name, labels), METADATA).set(value);
    }
}

fn key(name: &'static str, labels: Labels) -> Key {
    Key::from_parts(name, Vec::from_iter(labels.iter().map(|(label, value)| Label::new(*label, value.to_string()))))
}

/// Written out, because the recorder's counters cannot hold a fraction of a second.
fn process() -> String {
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok();
    let cpu = usage.map(|usage| (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6);
    let pages =
        fs::read_to_string("/proc/self/statm").ok().and_then(|line| line.split(' ').nth(1)?.parse::<f64>().ok());
    let resident = pages.zip(sysconf(SysconfVar::PAGE_SIZE).ok().flatten()).map(|(pages, size)| pages * size as f64);
    let open = fs::read_dir("/proc/self/fd").ok().map(|descriptors| descriptors.count() as f64);
    let most = getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _)| soft as f64);
    let series = [
        ("process_cpu_seconds_total", "counter", cpu, "CPU time that the daemon has used."),
        ("process_resident_memory_bytes", "gauge", resident, "Memory that the daemon holds."),
        ("process_open_fds", "gauge", open, "Descriptors that the daemon has open."),
        ("process_max_fds", "gauge", most, "The most that it may open."),
    ];
    let text = |(name, kind, value, help): (_, _, Option<f64>, _)| {
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {}\n", value.unwrap_or(f64::NAN))
    };
    series.map(text).concat()
}
