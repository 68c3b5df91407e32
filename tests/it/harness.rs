//! A real daemon with its own runner, in a folder of its own, driven through its API.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use duly::{
    model::{Id, State},
    protocol::{
        api::{Event, Status, TaskView, Waited},
        paths,
    },
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The program under test. `DULY_TEST_BINARY` names another build, to see that a test fails without its fix.
pub fn binary() -> &'static str {
    static PATH: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("DULY_TEST_BINARY").ok());
    PATH.as_deref().unwrap_or(env!("CARGO_BIN_EXE_duly"))
}

pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A size for a test that can be run short or long.
pub fn scale(variable: &str, short: u64) -> u64 {
    std::env::var(variable).map_or(short, |text| text.parse().expect("a whole number"))
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).ok();
}

/// Its descriptors stay open for as long as any of its threads is.
pub fn is_alive(pid: u32) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.any(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") Z ")))
}

/// A program beside the daemon, which ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn ok<T: DeserializeOwned>(&self) -> T {
        assert!(self.status < 300, "{} {}", self.status, self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, saying: &str) {
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        let says_so = body["error"]["message"].as_str().is_some_and(|message| message.contains(saying));
        assert!(self.status == status && says_so && body["error"]["code"].is_string(), "{} {body}", self.status);
    }
}

/// A client. It speaks HTTP/1.0, in which a body simply ends with the connection.
#[derive(Clone)]
pub struct Api {
    pub socket: PathBuf,
    /// Where its tasks run.
    pub folder: PathBuf,
}

impl Api {
    pub fn connect(&self) -> io::Result<UnixStream> {
        let stream = paths::connect(&self.socket)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// `call` is a method and a path. Returns the status, and the body still to be read.
    pub fn open(&self, call: &str, content_type: &str, body: &[u8]) -> io::Result<(u16, BufReader<UnixStream>)> {
        let mut stream = self.connect()?;
        let head = format!("{call} HTTP/1.0\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat())?;
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok((head[9..12].parse().unwrap(), stream))
    }

    pub fn try_send(&self, call: &str, content_type: &str, body: &[u8]) -> io::Result<Answer> {
        let ((status, mut stream), mut body) = (self.open(call, content_type, body)?, Vec::new());
        stream.read_to_end(&mut body)?;
        Ok(Answer { status, body })
    }

    pub fn send(&self, call: &str, body: impl AsRef<[u8]>) -> Answer {
        self.try_send(call, "application/json", body.as_ref()).unwrap()
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), "")
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.send(&format!("POST {path}"), body.to_string())
    }

    #[track_caller]
    pub fn add(&self, mut task: Value) -> Id {
        task["cwd"] = json!(self.folder);
        self.post("/v1/tasks", task).ok::<TaskView>().id
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Id {
        self.add(json!({ "command": script }))
    }

    /// The id of the job, whose tasks' ids follow it.
    #[track_caller]
    pub fn submit(&self, mut job: Value) -> Id {
        job["defaults"]["cwd"] = json!(self.folder);
        Id(self.post("/v1/jobs", job).ok::<Value>()["id"].as_u64().unwrap_or(0))
    }

    #[track_caller]
    pub fn task(&self, id: Id) -> TaskView {
        self.get(&format!("/v1/tasks/{id}")).ok()
    }

    pub fn status(&self) -> Status {
        self.get("/v1/status").ok()
    }

    pub fn log(&self, id: Id) -> String {
        self.get(&format!("/v1/tasks/{id}/log")).text()
    }

    pub fn events(&self, query: &str) -> Vec<Event> {
        self.get(&format!("/v1/events?{query}"))
            .text()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The value of one series, written as it is in the scrape.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").text();
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("there is no {series} in\n{text}"))
    }

    /// Without ids, for everything.
    #[track_caller]
    pub fn wait(&self, ids: &[Id]) -> Waited {
        self.post("/v1/wait", json!({ "ids": ids })).ok()
    }

    #[track_caller]
    pub fn finished(&self, id: Id) -> TaskView {
        self.wait(&[id]);
        self.task(id)
    }

    pub fn until_state(&self, id: Id, state: State) -> TaskView {
        until(&format!("task {id} is {state}"), || Some(self.task(id)).filter(|task| task.state == state))
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.folder.join(file), text).unwrap();
    }

    /// Empty if the file is not there.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default()
    }

    pub fn until_lines(&self, file: &str, count: usize) -> Vec<String> {
        let whole = |text: &String| text.ends_with('\n') && text.lines().count() >= count;
        until(&format!("{file} has {count} lines"), || Some(self.read(file)).filter(whole))
            .lines()
            .map(Into::into)
            .collect()
    }
}

/// Shell text that waits until the test writes this file.
pub fn gate(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.01; done")
}

pub struct Daemon {
    api: Api,
    pub state: PathBuf,
    /// Shell text for the daemon's process to run first.
    pub setup: String,
    process: Option<Child>,
    _folder: TempDir,
}

impl std::ops::Deref for Daemon {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Daemon {
    pub fn start(config: &str) -> Self {
        let mut daemon = Self::new(config);
        daemon.resume();
        daemon
    }

    /// One that is not running yet.
    pub fn new(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let state = folder.path().join("state");
        let api = Api { socket: paths::socket(&state), folder: folder.path().into() };
        let daemon = Self { api, state, setup: String::new(), process: None, _folder: folder };
        daemon.configure(config);
        daemon
    }

    pub fn move_state(&mut self, state: &Path) {
        (self.state, self.api.socket) = (state.into(), paths::socket(state));
    }

    /// Unless the test says otherwise there are two CPUs, and no load makes a peak.
    pub fn configure(&self, config: &str) {
        let cpus = if config.starts_with("cpus") { "" } else { "cpus = 2" };
        let peak = if config.contains("[peak]") { "" } else { "[peak]\nutilization = 1.0" };
        self.write("duly.toml", &format!("{cpus}\n{config}\n{peak}\n"));
    }

    pub fn command(&self) -> Command {
        let log = File::options().create(true).append(true).open(self.folder.join("daemon.log")).unwrap();
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(format!("{}\nexec \"$0\" daemon --config duly.toml --state \"$1\"", self.setup));
        command.arg(binary()).arg(&self.state).current_dir(&self.folder);
        command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        command
    }

    /// Starts the process, and does not wait for it.
    pub fn spawn(&mut self, mut command: Command) {
        assert!(self.process.replace(command.spawn().unwrap()).is_none(), "it is running already");
    }

    /// Whether the process that was spawned came to listen.
    pub fn is_listening(&mut self) -> bool {
        let output = self.process.as_mut().and_then(|process| process.stdout.take());
        output.is_none_or(|output| BufReader::new(output).read_line(&mut String::new()).unwrap() > 0)
    }

    #[track_caller]
    pub fn resume(&mut self) {
        self.spawn(self.command());
        assert!(self.is_listening(), "the daemon did not start");
    }

    /// What it said.
    pub fn fail_to_start(&mut self) -> String {
        self.write("daemon.log", "");
        self.spawn(self.command());
        assert!(!self.is_listening(), "the daemon started");
        assert_eq!(self.exit().code(), Some(1));
        self.read("daemon.log")
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("it is running").id()
    }

    pub fn runner_pid(&self) -> u32 {
        until("a runner is connected", || self.status().nodes.first()?.runner_pid)
    }

    pub fn exit(&mut self) -> ExitStatus {
        self.process.take().expect("it is running").wait().unwrap()
    }

    pub fn end(&mut self, how: Signal) -> ExitStatus {
        signal(self.pid(), how);
        self.exit()
    }

    pub fn restart(&mut self, how: Signal) {
        self.end(how);
        self.resume();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
        if self.process.is_some() {
            self.end(Signal::SIGKILL);
        }
        // A runner that is told to stop ends its tasks.
        if let Ok(runner) = paths::connect(&paths::runner_socket(&paths::runner_state(&self.state))) {
            let pid = getsockopt(&runner, PeerCredentials).unwrap().pid() as u32;
            signal(pid, Signal::SIGTERM);
            until("the runner has stopped", || (!is_alive(pid)).then_some(()));
        }
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.read("daemon.log"));
        }
    }
}
