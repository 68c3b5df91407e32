//! A daemon with two CPUs and a folder of its own.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    load,
    process::{self, Server},
};

pub fn binary() -> PathBuf {
    env::var_os("DULY_BINARY").map_or(env!("CARGO_BIN_EXE_duly").into(), PathBuf::from)
}

pub struct Daemon {
    server: Option<Server>,
    runner: u32,
    folder: TempDir,
}

impl Daemon {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(configuration: &str) -> Self {
        let mut daemon = Self { server: None, runner: 0, folder: super::folder() };
        daemon.write("duly.toml", configuration);
        daemon.start();
        daemon
    }

    /// Returns once it has answered.
    pub fn start(&mut self) {
        let mut command = self.duly("daemon --config duly.toml --state . --cpus 2");
        let mut child = command.env("DULY_LOG", "error").stdout(Stdio::piped()).spawn().unwrap();
        let announced = BufReader::new(child.stdout.take().unwrap()).lines().next();
        self.server = Some(Server(child));
        assert!(announced.is_some(), "the daemon did not start");
        self.runner = self.get("/v1/status")["nodes"][0]["runner_pid"].as_u64().unwrap() as u32;
    }

    pub fn stop(&mut self) {
        self.post("/v1/stop", &json!({}));
        self.server.take().unwrap().0.wait().unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("duly.sock")
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// The daemon's and the runner's.
    pub fn pids(&self) -> [u32; 2] {
        [self.server.as_ref().unwrap().0.id(), self.runner]
    }

    pub fn resident_bytes(&self) -> f64 {
        self.pids().map(|pid| process::resident_bytes(pid).unwrap()).iter().sum::<u64>() as f64
    }

    /// A command in its folder, with these words as arguments. They may end in `< file` or `> file`.
    pub fn duly(&self, words: &str) -> Command {
        let mut command = process::command(binary());
        let words = match (words.split_once(" < "), words.split_once(" > ")) {
            (Some((words, file)), _) => (words, command.stdin(File::open(self.path(file)).unwrap())).0,
            (_, Some((words, file))) => (words, command.stdout(File::create(self.path(file)).unwrap())).0,
            _ => words,
        };
        command.args(words.split(' ')).env("DULY_SOCKET", self.socket()).current_dir(&self.folder);
        command
    }

    pub fn run(&self, words: &str) {
        process::succeed(&mut self.duly(words));
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Vec<u8> {
        let mut connection = load::connect(&self.socket());
        connection.get_mut().write_all(&load::http_request(method, path, body)).unwrap();
        load::http_answer(&mut connection)
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_slice(&self.call("GET", path, "")).unwrap()
    }

    pub fn post(&self, path: &str, body: &Value) -> Value {
        serde_json::from_slice(&self.call("POST", path, &body.to_string())).unwrap()
    }

    pub fn count(&self, state: &str) -> usize {
        self.get("/v1/status")["tasks"][state].as_u64().unwrap_or(0) as usize
    }

    /// Takes all the room, so that what follows stays queued.
    pub fn occupy(&self) {
        self.run("add --cpus all -- sleep 1h");
        process::until("the first task to start", || (self.count("running") == 1).then_some(()));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.server = None;
        // The runner outlives the daemon, and ends its tasks at this signal.
        let is_alive = || process::resident_bytes(self.runner).is_some();
        if is_alive() {
            kill(Pid::from_raw(self.runner as i32), Signal::SIGTERM).ok();
        }
        process::until("the runner to exit", || (!is_alive()).then_some(()));
    }
}

/// A job file with `count` tasks.
pub fn job(count: usize, task: impl FnMut(usize) -> Value) -> String {
    let tasks: Vec<_> = (0..count).map(task).map(|task| task.to_string()).collect();
    format!(r#"{{"tasks":[{}]}}"#, tasks.join(","))
}
