//! Bad input is refused with its cause and place, nothing is half accepted, and the daemon carries on.

use std::io::{Read, Write};

use serde_json::json;

use crate::harness::Daemon;

#[test]
fn each_refusal_names_its_cause() {
    let daemon = Daemon::start("max_tasks = 3");
    let cycle = r#"{"defaults":{"command":"true"},"tasks":[{"name":"a","after":"b"},{"name":"b","after":"a"}]}"#;
    for (call, body, status, saying) in [
        ("POST /v1/tasks", "{\n\"command\": ", 400, "request:2"),
        ("POST /v1/tasks", r#"{"comand":"true"}"#, 400, "did you mean \"command\""),
        ("POST /v1/tasks", r#"{"command":"true","within":5}"#, 400, "needs a unit"),
        ("POST /v1/tasks", r#"{"command":"true","within":"18446744073709551615s 1000ms"}"#, 400, "100 years"),
        ("POST /v1/wait", r#"{"timeout":"18446744073709551615s 1000ms"}"#, 400, "100 years"),
        ("POST /v1/tasks", r#"{"command":"true","cpus":3}"#, 422, "budget is 2"),
        ("POST /v1/tasks", r#"{"command":"true","after":[9]}"#, 404, "depends on 9"),
        ("POST /v1/tasks?replaec=true", "{}", 400, "replaec"),
        ("POST /v1/jobs", cycle, 400, "\"a\" after \"b\" after \"a\""),
        ("POST /v1/jobs", r#"{"tasks":[{"command":"true"},{"name":"x"}]}"#, 400, "task \"x\" has no command"),
        ("POST /v1/jobs", r#"{"defaults":{"command":"true"},"tasks":[{},{},{},{}]}"#, 429, "max_tasks"),
        ("POST /v1/schedules", r#"{"tasks":[{"command":"true"}]}"#, 400, "no `schedule`"),
        ("GET /v1/tasks/seven", "", 400, "not an id"),
        ("GET /v1/tasks/7", "", 404, "no task or job 7"),
        ("GET /v1/tasks/7/log", "", 404, "no task or job 7"),
        ("GET /v1/tasks?state=runing", "", 400, "did you mean \"running\""),
        ("GET /v1/tasks?stat=failed", "", 400, "did you mean \"state\""),
        ("POST /v1/drain?node=", "", 404, "node"),
        ("GET /v1/tasks?limit=many", "", 400, "limit"),
        ("GET /v1/tasks?limit=10001", "", 400, "10000"),
        ("GET /v1/tasks?cursor=x", "", 400, "cursor"),
        ("POST /v1/wait", r#"{"ids":[7]}"#, 404, "no task or job 7"),
        ("POST /v1/edit", "{}", 400, "no field"),
        ("POST /v1/tasks/7/attach", "", 400, "Upgrade"),
        ("POST /v1/drain?node=moon", "", 404, "moon"),
        ("POST /v1/schedules/none/run", "", 404, "no schedule"),
        ("GET /v2/tasks", "", 404, "no call GET /v2/tasks"),
        ("PUT /v1/tasks", "", 405, "no call PUT /v1/tasks"),
    ] {
        daemon.send(call, body).refused(status, saying);
    }
    let file = b"[[tasks]]\ncommand = 'true'\n\n[[tasks]]\nname = 'x'\n";
    daemon.try_send("POST /v1/jobs", "application/toml", file).unwrap().refused(400, "request:4");
    assert_eq!(daemon.status().tasks.total(), 0);
    assert_eq!(daemon.finished(daemon.sh("true")).id.0, 1);
}

#[test]
fn a_request_past_a_limit_is_refused_before_it_costs_much() {
    let daemon = Daemon::start("");
    let (mut stream, mut answer) = (daemon.connect().unwrap(), String::new());
    stream.write_all(b"POST /v1/jobs HTTP/1.0\r\nContent-Length: 134217729\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(" 413 ") && answer.contains("limit of 128M"), "{answer}");

    let empty_tasks = format!("{{\"tasks\":[{}{{}}]}}", "{},".repeat(1_000_000));
    daemon.send("POST /v1/jobs", empty_tasks).refused(413, "limit of 1000000");
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let peak_kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    assert!(peak_kib < Some(100_000), "{peak_kib:?}");
}

#[test]
fn a_request_that_is_cut_short_adds_nothing() {
    let daemon = Daemon::start("");
    let body = json!({ "command": "true" }).to_string();
    let mut stream = daemon.connect().unwrap();
    write!(stream, "POST /v1/tasks HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len() + 1).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut Vec::new()).ok();
    assert_eq!(daemon.status().tasks.total(), 0);
}
