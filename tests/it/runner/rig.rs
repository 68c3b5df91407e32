//! A real runner, with the test in the daemon's place.

use std::{
    collections::VecDeque,
    fs,
    io::{IoSlice, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration as StdDuration, Instant},
};

use duly::{
    model::{AttemptId, Cpus, Duration, End, Id, Leftovers, Size, WallTime},
    protocol::{
        paths,
        runner::{Hello, Launch, Purpose, Report, Request, VERSION, encode},
        stream::{self, Tag},
    },
};
use nix::{
    sys::{
        signal::{Signal, kill},
        socket::{ControlMessage, MsgFlags, sendmsg},
    },
    unistd::{Pid, geteuid},
};
use tempfile::TempDir;

const PATIENCE: StdDuration = StdDuration::from_secs(60);

pub struct Rig {
    pub process: Child,
    pub folder: TempDir,
    control: Option<UnixStream>,
    passed_over: VecDeque<Report>,
    tasks: u64,
}

impl Rig {
    pub fn start() -> Self {
        Self::start_after("")
    }

    /// `setup` is shell text for the runner's process to run first.
    pub fn start_after(setup: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let process = spawn(folder.path(), setup);
        let mut rig = Self { process, folder, control: None, passed_over: VecDeque::new(), tasks: 0 };
        assert_eq!(rig.connect().cgroups, in_cgroups());
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    fn socket(&self) -> UnixStream {
        let socket = until("the runner listens", || paths::connect(&paths::runner_socket(&self.path("state"))).ok());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    fn open(&self, purpose: Purpose) -> UnixStream {
        let mut socket = self.socket();
        socket.write_all(&encoded(&purpose)).unwrap();
        socket
    }

    pub fn connect(&mut self) -> Hello {
        self.control = Some(self.open(Purpose::Control { version: VERSION, epoch: 0 }));
        self.report(|report| if let Report::Hello(hello) = report { Some((**hello).clone()) } else { None })
    }

    pub fn disconnect(&mut self) {
        self.control = None;
    }

    pub fn restart(&mut self, signal: Signal) -> Hello {
        kill(self.pid(), signal).unwrap();
        self.process.wait().unwrap();
        self.process = spawn(self.folder.path(), "");
        self.connect()
    }

    pub fn send(&mut self, request: Request) {
        self.control.as_ref().unwrap().write_all(&encoded(&request)).unwrap();
    }

    /// The first report, come or to come, that `pick` takes.
    pub fn report<T>(&mut self, pick: impl Fn(&Report) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(index) = self.passed_over.iter().position(|report| pick(report).is_some()) {
                return pick(&self.passed_over.remove(index).unwrap()).unwrap();
            }
            assert!(Instant::now() < deadline, "the report never came");
            let (mut control, mut length) = (self.control.as_ref().unwrap(), [0; 4]);
            control.read_exact(&mut length).unwrap();
            let mut message = vec![0; u32::from_le_bytes(length) as usize];
            control.read_exact(&mut message).unwrap();
            self.passed_over.push_back(rmp_serde::from_slice(&message).unwrap());
        }
    }

    pub fn launch(&mut self, argv: &[&str]) -> Launch {
        self.tasks += 1;
        Launch {
            attempt: AttemptId::new(Id(self.tasks), 1),
            owner: geteuid().to_string().as_str().into(),
            argv: argv.iter().map(|argument| (*argument).into()).collect(),
            cwd: Some(self.folder.path().as_os_str().to_owned().into()),
            umask: None,
            base_env: None,
            env: Vec::new(),
            stdin: None,
            own_env: None,
            shared: [None; 3],
            cpus: Cpus::ONE,
            memory_limit: None,
            pausable: true,
            cap: None,
            kill_grace: Duration::HOUR,
            leftovers: Leftovers::End,
            log_limit: Size::MIB,
            attached: false,
            limits: Default::default(),
            submitted: WallTime::default(),
        }
    }

    pub fn shell(&mut self, script: &str) -> Launch {
        self.launch(&["/bin/sh", "-c", script])
    }

    pub fn begin(&mut self, launch: Launch) -> AttemptId {
        let attempt = launch.attempt;
        self.send(Request::Start(Box::new(launch)));
        attempt
    }

    pub fn begin_shell(&mut self, script: &str, change: impl FnOnce(&mut Launch)) -> AttemptId {
        let mut launch = self.shell(script);
        change(&mut launch);
        self.begin(launch)
    }

    pub fn end(&mut self, attempt: AttemptId) -> End {
        self.report(|report| match report {
            Report::Finished(finished) if finished.attempt == attempt => Some(finished.end.clone()),
            _ => None,
        })
    }

    /// Its end and its output.
    pub fn run(&mut self, launch: Launch) -> (End, String) {
        let attempt = self.begin(launch);
        let end = self.end(attempt);
        (end, String::from_utf8(self.log(attempt).into_iter().flat_map(|(_, bytes)| bytes).collect()).unwrap())
    }

    pub fn follow(&self, attempt: AttemptId) -> UnixStream {
        self.open(Purpose::Log { attempt, follow: true, written: None })
    }

    pub fn log(&self, attempt: AttemptId) -> Vec<(Tag, Vec<u8>)> {
        frames(self.open(Purpose::Log { attempt, follow: false, written: None }))
    }

    pub fn attach(&self, task: Id) -> UnixStream {
        let ((ours, theirs), mut socket) = (UnixStream::pair().unwrap(), self.socket());
        let (purpose, passed) =
            (encoded(&Purpose::Attach { task, submitted: WallTime::default(), setup: false }), [theirs.as_raw_fd()]);
        let rights = [ControlMessage::ScmRights(&passed)];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&purpose)], &rights, MsgFlags::empty(), None).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        ours
    }

    /// Waits until tasks have written this many pids to the file `pids`, a line each.
    pub fn pids(&self, count: usize) -> Vec<Pid> {
        until("the processes have started", || {
            let text = fs::read_to_string(self.path("pids")).ok()?;
            let pids: Vec<_> = text.lines().map(|line| Pid::from_raw(line.parse().unwrap())).collect();
            (pids.len() == count).then_some(pids)
        })
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        _ = kill(self.pid(), Signal::SIGTERM);
        _ = self.process.wait();
    }
}

/// tests/vm runs the same tests with cgroups, as root.
fn in_cgroups() -> bool {
    std::env::var_os("DULY_TEST_CGROUPS").is_some()
}

fn spawn(folder: &Path, setup: &str) -> Child {
    let (scope, flag) = match in_cgroups() {
        true => ("systemd-run --scope --quiet -p Delegate=yes", "--delegated"),
        false => ("", ""),
    };
    let script = format!("{setup}\nexec {scope} \"$0\" runner --state state {flag}");
    let mut shell = Command::new("/bin/sh");
    shell.env("DULY_LOG", "error");
    shell.args(["-c", &script, crate::harness::binary()]).current_dir(folder).stdin(Stdio::null()).spawn().unwrap()
}

fn encoded(message: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(message, &mut bytes);
    bytes
}

pub fn until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(StdDuration::from_millis(5));
    }
}

/// Its state's letter, or nothing once it has been reaped.
pub fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn frame(mut socket: impl Read) -> (Tag, Vec<u8>) {
    let mut header = [0; stream::HEADER];
    socket.read_exact(&mut header).unwrap();
    let (tag, length) = stream::parse_header(header).unwrap();
    let mut payload = vec![0; length as usize];
    socket.read_exact(&mut payload).unwrap();
    (tag, payload)
}

/// The frames before `End`, with neighbours of one stream joined.
pub fn frames(mut socket: impl Read) -> Vec<(Tag, Vec<u8>)> {
    let mut joined: Vec<(Tag, Vec<u8>)> = Vec::new();
    loop {
        match (frame(&mut socket), joined.last_mut()) {
            ((Tag::End, _), _) => return joined,
            ((tag, more), Some((last, bytes))) if tag == *last && tag != Tag::Gap => bytes.extend(more),
            (frame, _) => joined.push(frame),
        }
    }
}

/// What `seq` prints.
pub fn numbers(last: u32) -> Vec<u8> {
    (1..=last).flat_map(|number| format!("{number}\n").into_bytes()).collect()
}
