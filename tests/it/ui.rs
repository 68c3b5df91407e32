//! Whom `duly ui` serves. The page itself is tested in a browser, from web/tests.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use duly::model::Id;
use nix::sys::signal::Signal;

use crate::harness::{Daemon, Process};

struct Ui {
    host: String,
    token: String,
    _process: Process,
}

impl Ui {
    fn start(daemon: &Daemon) -> Self {
        let mut command = Command::new(crate::harness::binary());
        command.args(["ui", "--socket"]).arg(&daemon.socket).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Process(command.spawn().unwrap());
        let link = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (host, token) = link.strip_prefix("http://").unwrap().trim_end_matches('/').split_once('/').unwrap();
        Self { host: host.into(), token: token.into(), _process: process }
    }

    /// The whole answer. `TOKEN` and `HOST` stand for this server's own.
    fn ask(&self, call: &str, headers: &[&str], body: &str) -> String {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let request = format!("{call} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        let (mut stream, mut answer) = (TcpStream::connect(&self.host).unwrap(), String::new());
        stream.write_all(request.replace("TOKEN", &self.token).replace("HOST", &self.host).as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    fn get(&self, path: &str) -> String {
        self.ask(&format!("GET {path}"), &["Host: HOST"], "")
    }
}

fn status(answer: &str) -> &str {
    &answer[9..12]
}

#[test]
fn nothing_is_served_without_the_token() {
    let daemon = Daemon::start("");
    let (ui, other) = (Ui::start(&daemon), Ui::start(&daemon));
    assert!(ui.host.starts_with("127.0.0.1:"));
    for path in ["/", "/main.js", "/v1/status"] {
        assert_eq!(status(&ui.get(&format!("/TOKEN{path}"))), "200", "{path}");
        for prefix in ["", "/", "/TOKEN0", &format!("/{}", other.token), &format!("/{}", &ui.token[..32])] {
            assert_eq!(status(&ui.get(&format!("{prefix}{path}"))), "403", "{prefix}{path}");
        }
    }
    for path in ["/TOKEN/../package.json", "/TOKEN/lib", "/TOKEN/metrics"] {
        assert_eq!(status(&ui.get(path)), "404", "{path}");
    }
}

#[test]
fn nothing_is_done_for_another_origin_or_under_another_name() {
    let daemon = Daemon::start("");
    let ui = Ui::start(&daemon);
    let add = |headers: &[&str]| ui.ask("POST /TOKEN/v1/tasks", headers, r#"{"command": "true"}"#);
    let strangers: [&[&str]; 8] = [
        &[],
        &["Host: example.test"],
        &["Host: 127.0.0.1"],
        &["Host: HOST", "Host: example.test"],
        &["Host: HOST", "Origin: http://127.0.0.1:1"],
        &["Host: HOST", "Origin: null"],
        &["Host: HOST", "Sec-Fetch-Site: cross-site"],
        &["Host: HOST", "Sec-Fetch-Site: same-site"],
    ];
    for headers in strangers {
        assert_eq!(status(&add(headers)), "403", "{headers:?}");
    }
    assert_eq!(daemon.status().tasks.total(), 0);
    assert_eq!(status(&add(&["Host: HOST", "Origin: http://HOST", "Sec-Fetch-Site: same-origin"])), "201");
    assert_eq!(daemon.task(Id(1)).owner, daemon.status().user);
}

#[test]
fn no_answer_hands_on_the_token_or_lets_a_log_be_a_page() {
    let daemon = Daemon::start("");
    let ui = Ui::start(&daemon);
    let id = daemon.finished(daemon.sh("echo '<html>'")).id;
    let log = ui.get(&format!("/TOKEN/v1/tasks/{id}/log"));
    assert!(log.ends_with("\r\n\r\n<html>\n") && log.contains("content-type: ") && !log.contains("text/html"), "{log}");
    for answer in [log, ui.get("/TOKEN/"), ui.get("/")] {
        for header in ["content-security-policy: default-src 'none';", "nosniff", "referrer-policy: no-referrer"] {
            assert!(answer.contains(header), "{answer}");
        }
        assert!(!answer.contains("set-cookie") && !answer.contains(&ui.token), "{answer}");
    }
}

#[test]
fn it_outlasts_the_daemon() {
    let mut daemon = Daemon::start("");
    let ui = Ui::start(&daemon);
    daemon.end(Signal::SIGKILL);
    let answer = ui.get("/TOKEN/v1/status");
    assert!(status(&answer) == "502" && answer.contains(r#""code":"unavailable""#), "{answer}");
    daemon.resume();
    assert_eq!(status(&ui.get("/TOKEN/v1/status")), "200");
}
