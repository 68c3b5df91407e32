//! Running programs, all in the same environment, and reading what /proc says of them.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use nix::{time::clock_getcpuclockid, unistd::Pid};

/// As large as a desktop shell's, about 3 KB. Cargo's own would slow every `execve` with its library path.
pub fn environment() -> impl Iterator<Item = (String, String)> {
    let filler = (0..48).map(|number| (format!("SHELL_VARIABLE_{number}"), format!("/usr/share/{number:032}")));
    filler.chain([("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())])
}

pub fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// With no input, and its output thrown away.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment()).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

pub fn shell(script: &str) -> Command {
    let mut command = command("/bin/sh");
    command.args(["-ec", script]);
    command
}

pub fn succeed(command: &mut Command) {
    // A file, since a pipe would stay open in whatever the program leaves running.
    static COMPLAINTS: LazyLock<File> = LazyLock::new(|| tempfile::tempfile().unwrap());
    let (mut complaints, before) = (&*COMPLAINTS, (&*COMPLAINTS).stream_position().unwrap());
    let status = command.stderr(complaints.try_clone().unwrap()).status().unwrap();
    if !status.success() {
        complaints.seek(SeekFrom::Start(before)).unwrap();
        let said = io::read_to_string(complaints).unwrap();
        panic!("{:?} {:?} ended with {status}: {said}", command.get_program(), command.get_args());
    }
}

pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A child that is killed when this is dropped.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A number in the `status` of a process or thread.
fn status(folder: impl Into<PathBuf>, field: &str) -> Option<u64> {
    let status = fs::read_to_string(folder.into().join("status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
}

/// Nothing once it has exited.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    status(format!("/proc/{pid}"), "VmRSS").map(|kibibytes| kibibytes << 10)
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// Each thread's name, and how often it has gone to sleep.
pub fn sleeps(pid: u32) -> impl Iterator<Item = (String, u64)> {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().filter_map(|thread| {
        let thread = thread.ok()?.path();
        Some((fs::read_to_string(thread.join("comm")).ok()?, status(thread, "voluntary_ctxt_switches")?))
    })
}
