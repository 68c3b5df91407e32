//! Starting, stopping, reloading, and talking to a service manager.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{FileExt, PermissionsExt},
            net::{UnixDatagram, UnixListener},
        },
    },
    time::Duration,
};

use duly::model::{State, Topic};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Daemon, signal, until};

fn until_logged(daemon: &Daemon, text: &str) -> String {
    until(&format!("{text:?} is logged"), || Some(daemon.read("daemon.log").split_once(text)?.1.lines().next()?.into()))
}

#[test]
fn of_twenty_daemons_started_at_once_after_a_crash_one_runs() {
    let mut daemon = Daemon::start("");
    let id = daemon.add(json!({ "command": "true", "at": "1h" }));
    daemon.end(Signal::SIGKILL);
    let mut rivals = Vec::from_iter((0..20).map(|_| daemon.command().spawn().unwrap()));
    rivals.retain_mut(|rival| {
        let listens = BufReader::new(rival.stdout.take().unwrap()).read_line(&mut String::new()).unwrap() > 0;
        listens || rival.wait().unwrap().success()
    });
    let (status, task) = (daemon.status(), daemon.task(id));
    rivals.iter_mut().for_each(|rival| drop(rival.kill().and(rival.wait())));
    assert_eq!((Vec::from_iter(rivals.iter().map(|rival| rival.id())), task.state), (vec![status.pid], State::Waiting));
    assert_eq!(daemon.read("daemon.log").matches("a daemon is already running").count(), 19);
}

#[test]
fn the_state_is_private_and_may_be_deep_and_the_first_folder_may_go() {
    let mut daemon = Daemon::new("");
    daemon.move_state(&daemon.folder.join("deep".repeat(50)));
    daemon.setup = "umask 0; mkdir first; cp duly.toml first; cd first".into();
    daemon.resume();
    fs::remove_dir_all(daemon.folder.join("first")).unwrap();
    assert_eq!(daemon.finished(daemon.sh("true")).state, State::Succeeded);
    let mode = |name| fs::metadata(daemon.state.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "duly.sock", "store", "store/db"].map(mode), [0o700, 0o600, 0o700, 0o600]);
}

#[test]
fn a_damaged_or_newer_store_is_refused_with_advice() {
    let mut daemon = Daemon::start("");
    // One for sled, and one that stays in the journal.
    for size in [200_000, 0] {
        daemon.add(json!({ "command": "true", "at": "1h", "stdin": "x".repeat(size) }));
    }
    daemon.post("/v1/stop", json!({})).ok::<Value>();
    assert!(daemon.exit().success());
    let store = daemon.state.join("store");

    fs::write(store.join("format"), "3\n").unwrap();
    assert!(daemon.fail_to_start().contains("a newer duly has written"));
    fs::write(store.join("format"), "2\n").unwrap();
    let damages: [fn(fs::File) -> _; 2] = [|file| file.set_len(0), |file| file.write_all_at(&[7; 300], 0)];
    for (file, damage) in ["journal", "db"].into_iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        let intact = fs::read(store.join(file)).unwrap();
        damage(fs::File::options().write(true).open(store.join(file)).unwrap()).unwrap();
        for _again in 0..2 {
            let complaint = daemon.fail_to_start();
            assert!(complaint.contains("is damaged") && complaint.contains("backup"), "{complaint}");
        }
        fs::write(store.join(file), intact).unwrap();
    }
}

/// They leave sled with pages that nothing describes, at which it panics.
#[test]
fn a_large_store_with_holes_is_refused_with_advice() {
    let mut daemon = Daemon::start("");
    for _ in 0..3 {
        let task = |n| json!({ "command": format!("echo {n}"), "at": "1h" });
        daemon.submit(json!({ "tasks": Vec::from_iter((0..3000).map(task)) }));
    }
    daemon.end(Signal::SIGKILL);
    let log = daemon.state.join("store/db");
    let mut bytes = fs::read(&log).unwrap();
    bytes.chunks_exact_mut(256 << 10).for_each(|chunk| chunk[128 << 10..][..4096].fill(0));
    fs::write(log, bytes).unwrap();
    for _again in 0..2 {
        let complaint = daemon.fail_to_start();
        assert!(complaint.contains("is damaged") && complaint.contains("backup"), "{complaint}");
    }
}

#[test]
fn a_reload_takes_a_good_file_and_refuses_a_bad_one() {
    let mut daemon = Daemon::new("cpus = 0");
    assert!(daemon.fail_to_start().contains("duly.toml: `cpus`"));
    daemon.configure("cpus = 4");
    daemon.resume();
    daemon.post("/v1/drain", json!({})).ok::<Value>();
    let wide = daemon.add(json!({ "command": "true", "cpus": 4 }));

    daemon.configure("cpus = 1\nkepe = '1d'");
    signal(daemon.pid(), Signal::SIGHUP);
    assert!(until_logged(&daemon, "keeping the old configuration").contains("duly.toml:3: unknown field \"kepe\""));
    assert_eq!(daemon.status().cpus_budget, 4.0);

    daemon.configure("cpus = 1\nmetrics = '127.0.0.1:0'");
    signal(daemon.pid(), Signal::SIGHUP);
    daemon.until_state(wide, State::Held);
    assert_eq!(daemon.events("")[0].topic, Topic::Held);
    let address = until_logged(&daemon, "metrics are at http://").replace("/metrics", "");
    let fetch = |path| {
        let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert!(fetch("/metrics").contains("\nduly_cpus_budget 1\n") && fetch("/v1/tasks").contains(" 404 "));
}

#[test]
fn a_service_manager_passes_the_socket_and_hears_of_readiness_life_and_stopping() {
    let mut daemon = Daemon::new("");
    fs::create_dir(&daemon.state).unwrap();
    let listener = UnixListener::bind(&daemon.socket).unwrap();
    let manager = UnixDatagram::bind(daemon.folder.join("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let hear = |state: &str| {
        let mut message = [0; 256];
        until(state, || {
            manager.recv(&mut message).ok().filter(|n| String::from_utf8_lossy(&message[..*n]).contains(state))
        });
    };
    daemon.setup =
        "exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$ WATCHDOG_USEC=300000 WATCHDOG_PID=$$".into();
    let mut command = daemon.command();
    command
        .stdin(OwnedFd::from(listener))
        .env("NOTIFY_SOCKET", daemon.folder.join("notify"))
        .env("JOURNAL_STREAM", "1:1");

    let mut early = daemon.connect().unwrap();
    early.write_all(b"GET /v1/status HTTP/1.0\r\n\r\n").unwrap();
    daemon.spawn(command);
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hear);
    let mut answer = String::new();
    early.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("\"supervised\":true"), "{answer}");
    signal(daemon.pid(), Signal::SIGHUP);
    ["RELOADING=1", "READY=1"].into_iter().for_each(hear);
    signal(daemon.pid(), Signal::SIGTERM);
    hear("STOPPING=1");
    assert!(daemon.exit().success() && daemon.socket.exists());
    assert!(daemon.read("daemon.log").contains("<6>reloaded the configuration\n"));
}

#[test]
fn a_metrics_address_that_is_taken_does_not_keep_tasks_from_running() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let daemon = Daemon::start(&format!("metrics = '{}'", taken.local_addr().unwrap()));
    assert!(daemon.wait(&[daemon.sh("true")]).tasks.all_succeeded());
    assert!(daemon.read("daemon.log").contains("the `metrics` address"));
}
