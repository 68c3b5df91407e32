//! The other queues, each on a Unix socket in a folder of its own. Starting one that is not installed gives nothing.

use std::{
    fs,
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use crate::rig::{
    self,
    load::{self, TASK},
    process::{Server, command, find, succeed, until},
};

pub const PROGRAMS: [&str; 6] = ["tsp", "xargs", "pueue", "pueued", "beanstalkd", "redis-server"];

/// task-spooler.
pub struct Spooler {
    program: PathBuf,
    folder: TempDir,
}

impl Spooler {
    /// It takes a process and a connection for each queued task, and blocks at about 990.
    pub const CAPACITY: usize = 900;

    pub fn start() -> Option<Self> {
        let spooler = Self { program: find("tsp")?, folder: rig::folder() };
        succeed(&mut spooler.tsp("-S 2"));
        Some(spooler)
    }

    /// With `-n` it keeps no output, which is its fastest.
    pub fn tsp(&self, words: &str) -> Command {
        let mut tsp = command(&self.program);
        tsp.args(words.split_whitespace());
        tsp.env("TS_SOCKET", self.folder.path().join("socket")).env("TMPDIR", self.folder.path());
        tsp
    }
}

impl Drop for Spooler {
    fn drop(&mut self) {
        self.tsp("-K").status().ok();
    }
}

/// A server that stays in the foreground.
pub struct Listener {
    _server: Server,
    folder: TempDir,
}

impl Listener {
    fn start(program: &str, arguments: &str, configuration: &str) -> Option<Self> {
        let (mut command, folder) = (command(find(program)?), rig::folder());
        fs::write(folder.path().join("configuration"), configuration).unwrap();
        command.args(arguments.split(' ')).current_dir(&folder).env("HOME", folder.path()).stderr(Stdio::null());
        let listener = Self { _server: Server(command.spawn().unwrap()), folder };
        until(program, || UnixStream::connect(listener.socket()).ok());
        Some(listener)
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }
}

pub struct Pueue(PathBuf, Listener);

impl Pueue {
    /// Paused, so that it only queues.
    pub fn start() -> Option<Self> {
        let settings = "shared:\n  pueue_directory: .\n  runtime_directory: .\n  unix_socket_path: socket\n";
        let pueue = Self(find("pueue")?, Listener::start("pueued", "-c configuration", settings)?);
        pueue.run("pause");
        Some(pueue)
    }

    pub fn run(&self, words: &str) {
        let (mut pueue, folder) = (command(&self.0), self.1.folder.path());
        succeed(pueue.args(["-c", "configuration"]).args(words.split(' ')).current_dir(folder).env("HOME", folder));
    }
}

/// Durable submissions a second, sent `batch` at a time on each connection, to beanstalkd with a sync after each.
pub fn beanstalkd(connections: usize, batches: usize, batch: usize) -> Option<f64> {
    let server = Listener::start("beanstalkd", "-l unix:socket -b . -f0", "")?;
    let request = format!("put 0 0 60 {}\r\n{TASK}\r\n", TASK.len());
    // It reads no more while its answers lie unread, and a Unix socket holds only so many.
    const PIPELINE: usize = 100;
    let (batches, batch) = (batches * batch.div_ceil(PIPELINE), batch.min(PIPELINE));
    let answer = |connection: &mut _| (0..batch).for_each(|_| assert!(load::line(connection).starts_with("INSERTED")));
    Some(load::rate(&server.socket(), connections, batches, request.repeat(batch).as_bytes(), answer) * batch as f64)
}

/// The same for Redis, where a batch is a pipeline of pushes onto a list, and shares a sync.
pub fn redis(connections: usize, batches: usize, batch: usize) -> Option<f64> {
    let settings =
        "port 0\nunixsocket socket\nappendonly yes\nappendfsync always\nsave \"\"\nauto-aof-rewrite-percentage 0";
    let server = Listener::start("redis-server", "configuration", settings)?;
    let request = format!("*3\r\n$5\r\nRPUSH\r\n$5\r\ntasks\r\n${}\r\n{TASK}\r\n", TASK.len());
    let answer = |connection: &mut _| (0..batch).for_each(|_| assert!(load::line(connection).starts_with(':')));
    Some(load::rate(&server.socket(), connections, batches, request.repeat(batch).as_bytes(), answer) * batch as f64)
}
