//! The scheduler's promises, kept with real processes.

use duly::model::{Cause, Duration, Id, Outcome, Queue, State};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Daemon, gate, is_alive};

const ALWAYS_PEAK: &str = "urgent_within = '1s'\n[peak]\nhours = ['00:00-24:00']";

#[test]
fn the_budgets_are_never_exceeded() {
    let daemon = Daemon::start("cpus = 3\nmemory = '1G'");
    let task = |index: i64| {
        let (cpus, megabytes) = (1 + index % 3, 100 + index * 170 % 800);
        let command = format!("echo {cpus} {megabytes} >> use; sleep 0.02; echo -{cpus} -{megabytes} >> use");
        json!({ "command": command, "cpus": cpus, "memory": format!("{megabytes}M") })
    };
    let job = daemon.submit(json!({ "tasks": Vec::from_iter((0..30).map(task)) }));
    assert!(daemon.wait(&[job]).tasks.all_succeeded());

    let (mut used, mut most) = ([0; 2], [0; 2]);
    for line in daemon.until_lines("use", 60) {
        for (resource, change) in line.split(' ').enumerate() {
            used[resource] += change.parse::<i64>().unwrap();
            most[resource] = most[resource].max(used[resource]);
        }
    }
    assert!(most[0] == 3 && most[1] <= 1024, "{most:?}");
}

#[test]
fn an_urgent_task_overtakes_a_backlog() {
    let daemon = Daemon::start("cpus = 1");
    daemon.until_state(daemon.add(json!({ "command": gate("go"), "pausable": false })), State::Running);
    daemon.submit(json!({ "tasks": vec![json!({ "command": "echo backlog >> order" }); 50] }));
    daemon.add(json!({ "command": "echo urgent >> order", "within": "1m" }));
    daemon.write("go", "");
    assert_eq!(daemon.until_lines("order", 51)[0], "urgent");
}

#[test]
fn at_peak_a_deferrable_task_waits_is_promoted_and_starts_in_time() {
    let daemon = Daemon::start(&ALWAYS_PEAK.replace("1s", "10s"));
    let id = daemon.add(json!({ "command": "true", "within": "14s" }));
    let waiting = daemon.task(id);
    assert_eq!((waiting.state, waiting.queue), (State::Queued, Queue::Deferrable));
    assert!(matches!(waiting.reason.unwrap().cause, Cause::PeakHours { .. }));

    let done = daemon.finished(id);
    let started = done.attempts[0].started_at;
    assert!(started - done.submitted_at > Duration::SECOND && started < waiting.start_by.unwrap() && !done.late);
    assert_eq!(daemon.metric("duly_promotions_total"), 1.0);
}

#[test]
fn the_first_deadline_holds_through_restarts() {
    let mut daemon = Daemon::start(ALWAYS_PEAK);
    let id = daemon.add(json!({ "command": "true", "within": "1h" }));
    let first = daemon.task(id).start_by.unwrap();
    for how in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL] {
        daemon.restart(how);
        let now = daemon.task(id).start_by.unwrap();
        assert!((now - first).max(first - now) < Duration::MILLISECOND, "{first} became {now}");
    }
}

#[test]
fn an_urgent_task_pauses_another_on_a_full_machine_which_then_finishes() {
    let daemon = Daemon::start("cpus = 1");
    let count = "mkfifo go; echo $$ > pid; read -r line < go; seq 1000 | tail -1";
    let slow = daemon.add(json!({ "command": count, "within": "10h" }));
    daemon.until_lines("pid", 1);

    let urgent = daemon.add(json!({ "command": gate("seen"), "within": "1s" }));
    assert!(!daemon.until_state(urgent, State::Running).late);
    assert_eq!(daemon.task(slow).state, State::Paused);
    assert!(daemon.task(slow).paused_at > Some(daemon.task(slow).attempts[0].started_at));
    daemon.write("seen", "");
    daemon.write("go", "\n");
    assert!(daemon.wait(&[slow, urgent]).tasks.all_succeeded());
    assert_eq!(daemon.log(slow), "1000\n");
}

#[test]
fn a_cap_and_a_memory_limit_each_kill_a_whole_tree() {
    let daemon = Daemon::start("");
    let escape = "setsid sleep 999 & echo $! >> pids;";
    let capped = daemon.add(json!({ "command": format!("{escape} sleep 999"), "cap": "3s" }));
    let greedy = daemon
        .add(json!({ "command": format!("{escape} (head -c 200M /dev/zero; sleep 999) | tail"), "memory": "30M" }));
    let outcome = |id: Id| daemon.finished(id).attempts[0].outcome;
    assert_eq!([capped, greedy].map(outcome), [Some(Outcome::Cap), Some(Outcome::Memory)]);
    assert!(daemon.until_lines("pids", 2).iter().all(|pid| !is_alive(pid.parse().unwrap())));
}

#[test]
fn a_task_sees_its_own_variables_and_none_of_the_daemons() {
    let mut daemon = Daemon::new("[resources]\ngpu = ['4', '7']");
    daemon.setup = "export A=1".into();
    daemon.resume();
    let command =
        "echo ${A-none} $B $C $DULY_TASK_ID $DULY_ATTEMPT $DULY_CPUS $DULY_KEY $DULY_GPU $CUDA_VISIBLE_DEVICES; cat";
    let id = daemon.add(json!({
        "command": command, "base_env": { "B": "base", "C": "base", "PATH": "/bin" }, "env": { "C": "own" },
        "cpus": 1.5, "key": "k", "needs": { "gpu": 2 }, "stdin": "input",
    }));
    daemon.wait(&[id]);
    assert_eq!(daemon.log(id), "none base own 1 1 1.5 k 4,7 4,7\ninput");
}

#[test]
fn with_few_descriptors_tasks_wait_and_do_not_fail() {
    let mut daemon = Daemon::new("");
    daemon.setup = "ulimit -n 80".into();
    daemon.resume();
    let job = daemon.submit(json!({ "tasks": vec![json!({ "command": ["sleep", "0.05"], "cpus": 0 }); 100] }));
    let idle = Vec::from_iter((0..100).map(|_| daemon.connect().unwrap()));
    drop(idle);
    assert!(daemon.wait(&[job]).tasks.all_succeeded());
}

#[test]
fn a_paused_task_lets_go_of_a_file_lock_that_the_urgent_one_needs() {
    let daemon = Daemon::start("cpus = 1");
    let slow =
        daemon.add(json!({ "command": format!("flock lock sh -c 'echo > held; {}'", gate("go")), "within": "10h" }));
    daemon.until_lines("held", 1);
    let urgent = daemon.add(json!({ "command": "touch go; flock lock true", "within": "1s" }));
    assert!(daemon.wait(&[slow, urgent]).tasks.all_succeeded());
}

#[test]
fn the_metrics_say_who_gives_way_to_whom() {
    let daemon = Daemon::start("");
    let series = ["duly_slowed_tasks", "duly_cpus_yielded", "duly_slowdowns_total{to=\"urgent\"}"];
    let batch = daemon.add(json!({ "command": gate("end"), "cpus": 2 }));
    daemon.until_state(batch, State::Running);
    assert_eq!(series.map(|name| daemon.metric(name)), [0.0; 3]);
    let urgent = daemon.add(json!({ "command": gate("go"), "within": "1s", "cpus": 0.5 }));
    daemon.until_state(urgent, State::Running);
    assert_eq!(series.map(|name| daemon.metric(name)), [1.0, 0.5, 1.0]);
    daemon.write("go", "");
    daemon.finished(urgent);
    assert_eq!(series.map(|name| daemon.metric(name)), [0.0, 0.0, 1.0]);
    assert_eq!(daemon.metric("duly_slowdowns_total{to=\"outside\"}"), 0.0);
}
