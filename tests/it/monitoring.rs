//! The files in dashboards/, against Debian's Prometheus. `.ci/monitoring` runs these.

use std::{
    fs::File,
    net::TcpListener,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::harness::{Daemon, Process, gate, until};

const DASHBOARD: &str = include_str!("../../dashboards/grafana.json");
const ALERTS: &str = include_str!("../../dashboards/alerts.yml");
const SCRAPE: &str = include_str!("../../dashboards/prometheus.yml");

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    /// With the shipped configuration, but for the daemon's address and the pace.
    fn start(daemon: &Daemon, target: &str) -> Self {
        daemon.write("prometheus.yml", &SCRAPE.replace("127.0.0.1:9717", target).replace("15s", "500ms"));
        daemon.write("alerts.yml", ALERTS);
        let address = free_address();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address", &address]);
        let process = command.current_dir(&daemon.folder).stderr(Stdio::null()).spawn();
        Self { url: format!("http://{address}"), _process: Process(process.expect("prometheus is installed")) }
    }

    fn has_numbers_for(&self, query: &str) -> bool {
        let output = Command::new("promtool").args(["query", "-o", "json", "instant", &self.url, query]).output();
        let samples: Vec<Value> = serde_json::from_slice(&output.unwrap().stdout).unwrap_or_default();
        let is_number = |sample: &Value| sample["value"][1].as_str().unwrap().parse::<f64>().unwrap().is_finite();
        !samples.is_empty() && samples.iter().all(is_number)
    }
}

/// Work that succeeds, fails, is capped, is late and is blocked, with some in each of the three queues.
fn mixed_load(daemon: &Daemon) {
    let wide = daemon.add(json!({ "command": gate("go"), "cpus": "all", "pausable": false }));
    let late = daemon.add(json!({ "command": "true", "within": "1ms" }));
    until("a task is late", || daemon.task(late).late.then_some(()));
    daemon.add(json!({ "command": "true", "within": "4h" }));
    daemon.add(json!({ "command": "sleep 60", "cap": "50ms" }));
    daemon.submit(json!({ "tasks": [{ "name": "a", "command": "false" }, { "command": "true", "after": "a" }] }));
    daemon
        .submit(json!({ "name": "yearly", "schedule": "0 0 1 1 *", "tasks": [{ "command": "true", "within": "4h" }] }));
    daemon.post("/v1/schedules/yearly/run", json!({})).ok::<Value>();
    daemon.write("go", "");
    daemon.wait(&[]);
    daemon.add(json!({ "command": "true", "at": "1h", "after": [wide] }));
    daemon.sh(&gate("never"));
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn every_panel_and_alert_has_data() {
    let target = free_address();
    let daemon = Daemon::start(&format!("metrics = {target:?}"));
    let prometheus = Prometheus::start(&daemon, &target);
    let expect = |query: &str| until(&format!("{query} has data"), || prometheus.has_numbers_for(query).then_some(()));
    // A rate needs a sample from before the work.
    expect("duly_build_info");
    mixed_load(&daemon);

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let variables = [("$job", "duly"), ("$instance", &target), ("$__rate_interval", "5m"), ("$__range", "1h")];
    for panel in dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{panel}");
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().to_owned();
            expect(&variables.iter().fold(query, |query, (name, value)| query.replace(name, value)));
        }
    }
    let (of_one_machine, _) = ALERTS.split_once("name: duly-cluster").unwrap();
    let words = of_one_machine.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("duly_")).for_each(expect);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_all_are_there_from_the_start() {
    let daemon = Daemon::start("");
    let checked_series = || {
        let text = daemon.get("/metrics").text();
        daemon.write("metrics", &text);
        let input = File::open(daemon.folder.join("metrics")).unwrap();
        assert!(Command::new("promtool").args(["check", "metrics"]).stdin(input).status().unwrap().success());
        let samples = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        samples.map(|(series, _)| series.to_owned()).collect::<std::collections::BTreeSet<_>>()
    };
    let at_first = checked_series();
    mixed_load(&daemon);
    assert_eq!(checked_series(), at_first);
}

#[test]
fn the_dashboard_offers_every_node_and_follows_the_leader() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let instance = &dashboard["templating"]["list"][2];
    // Only a leader has duly's series about tasks, and every node has `up`.
    assert_eq!(instance["query"], r#"label_values(up{job="$job"}, instance)"#);
    assert_eq!(json!([instance["current"]["value"], instance["allValue"]]), json!(["$__all", ".*"]));
    assert!(!DASHBOARD.contains(r#"instance=\"$instance"#), "`All` needs a match by pattern");
}
