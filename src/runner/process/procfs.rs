//! What /proc says of a process. One can vanish at any moment, so every answer is optional.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    time::{ClockId, clock_gettime},
    unistd::{Pid, SysconfVar, Uid, getpid, sysconf},
};
use rustc_hash::FxHashSet;

use crate::model::{Duration, Size};

/// The unit of times in /proc, whatever the kernel's own tick is.
pub const TICKS_A_SECOND: u64 = 100;
const TICK: Duration = Duration(Duration::SECOND.0 / TICKS_A_SECOND);

#[derive(Clone, Copy)]
pub struct Stat {
    /// A zombie that has no other threads.
    pub dead: bool,
    pub parent: Pid,
    pub session: Pid,
    /// It has not called `execve` since it was forked.
    pub forked: bool,
    /// Of the children that it has waited for.
    pub children_cpu: Duration,
    pub threads: u64,
    pub born: u64,
    /// A page for each of its minor page faults.
    pub faulted: Size,
}

fn read(pid: Pid, file: &str) -> Option<String> {
    // These files claim to be empty, so `fs::read` would grow its buffer over several system calls.
    let mut bytes = Vec::with_capacity(2048);
    File::open(format!("/proc/{pid}/{file}")).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let text = read(pid, "stat")?;
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        dead: matches!(fields[0], "Z" | "X") && field(20)? <= 1,
        parent: Pid::from_raw(field(4)? as i32),
        session: Pid::from_raw(field(6)? as i32),
        forked: field(9)? & libc::PF_FORKNOEXEC as u64 != 0,
        children_cpu: Duration((field(16)? + field(17)?) * TICK.0),
        threads: field(20)?,
        born: field(22)?,
        faulted: pages(field(10)?),
    })
}

pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !stat.dead)
}

/// Whether any of its threads is on a CPU, or waits for one or for a disk.
pub fn is_running(pid: Pid) -> bool {
    has_thread_in(pid, &['R', 'D'])
}

/// Whether any of its threads is on a CPU, or waits for one.
pub fn wants_cpu(pid: Pid) -> bool {
    has_thread_in(pid, &['R'])
}

fn has_thread_in(pid: Pid, states: &[char]) -> bool {
    let mut stats = threads(pid).filter_map(|thread| read(pid, &format!("task/{thread}/stat")));
    stats.any(|text| text.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(states)))
}

/// Its threads, and how long each has waited for a CPU so far.
pub fn waits_for_cpu(pid: Pid) -> impl Iterator<Item = (Pid, Duration)> {
    threads(pid).filter_map(move |thread| {
        let nanoseconds: u64 = read(pid, &format!("task/{thread}/schedstat"))?.split(' ').nth(1)?.parse().ok()?;
        Some((thread, Duration(nanoseconds / 1_000)))
    })
}

pub fn name(pid: Pid) -> Option<String> {
    Some(read(pid, "comm")?.trim_end().into())
}

pub fn pages(count: u64) -> Size {
    Size(count * sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64)
}

/// A process's pages in memory, whoever else has them too.
pub struct Resident {
    pub anonymous: Size,
    /// Shared memory, and files in tmpfs.
    pub shared: Size,
    /// From other files.
    pub mapped: Size,
}

impl Resident {
    /// What the kernel cannot simply drop.
    pub fn needed(&self) -> Size {
        self.anonymous + self.shared
    }
}

pub fn resident(pid: Pid) -> Option<Resident> {
    let text = read(pid, "status")?;
    let [anonymous, shared, mapped] = ["RssAnon:", "RssShmem:", "RssFile:"].map(|name| kibibytes(&text, name));
    Some(Resident { anonymous: anonymous?, shared: shared?, mapped: mapped? })
}

/// `Resident::needed`, with each page divided among the processes that have it. Slow for a large process.
pub fn share_of_memory(pid: Pid) -> Option<Size> {
    let exact = || {
        let text = read(pid, "smaps_rollup")?;
        Some(kibibytes(&text, "Pss_Anon:")? + kibibytes(&text, "Pss_Shmem:")?)
    };
    // That file is closed to us if the process has made itself undumpable, as ssh-agent does.
    exact().or_else(|| if stat(pid)?.forked { None } else { Some(resident(pid)?.anonymous) })
}

/// Whether it runs in its parent's memory, as between `vfork` and `execve`. Both then show all of that as their share.
pub fn borrows_memory(pid: Pid) -> bool {
    const KCMP_VM: usize = 1;
    // SAFETY: the call only compares two processes.
    let compare = |parent: Pid| unsafe { libc::syscall(libc::SYS_kcmp, pid.as_raw(), parent.as_raw(), KCMP_VM, 0, 0) };
    stat(pid).is_some_and(|stat| stat.forked && compare(stat.parent) == 0)
}

/// To any kind of file, by it and the children that it has waited for.
pub fn written(pid: Pid) -> Option<Size> {
    number(&read(pid, "io")?, "wchar:").map(Size)
}

/// A process's standard input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Other,
    /// A pipe that all writers have closed, and that is empty.
    Drained,
    /// Such a pipe that is not empty.
    Unread,
}

/// Nothing if its `descriptor_name` is `ignored`.
pub fn input(pid: Pid, ignored: Option<&Path>) -> Option<Input> {
    // Only a pipe is really opened: opening anything else may block, or have effects.
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(format!("/proc/{pid}/fd/0")).ok()?;
    let name = descriptor_name(handle.as_fd()).filter(|name| Some(&**name) != ignored)?;
    name.to_str()?.strip_prefix("pipe:")?;
    let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link(handle.as_fd())).ok()?;
    let mut polled = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
    poll(&mut polled, PollTimeout::ZERO).ok()?;
    Some(match polled[0].revents()? {
        events if !events.contains(PollFlags::POLLHUP) => Input::Other,
        events if events.contains(PollFlags::POLLIN) => Input::Unread,
        _ => Input::Drained,
    })
}

/// A path, or the likes of `pipe:[1234]`. Unlike `fstat`, this never waits for a file system.
pub fn descriptor_name(descriptor: BorrowedFd) -> Option<PathBuf> {
    fs::read_link(link(descriptor)).ok()
}

fn link(descriptor: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

pub fn uid(pid: Pid) -> Option<Uid> {
    Some(Uid::from_raw(number(&read(pid, "status")?, "Uid:")? as u32))
}

pub fn variable(pid: Pid, name: &str) -> Option<String> {
    read(pid, "environ")?.split('\0').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
}

/// Its place in the cgroup v2 hierarchy.
pub fn cgroup(pid: Pid) -> Option<String> {
    read(pid, "cgroup")?.lines().find_map(|line| Some(line.strip_prefix("0::")?.into()))
}

/// In a table of a name and a number a line.
pub fn number(table: &str, name: &str) -> Option<u64> {
    table
        .lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == name).then(|| words.next())??.parse().ok())
}

pub fn kibibytes(table: &str, name: &str) -> Option<Size> {
    Some(Size(number(table, name)? * Size::KIB.0))
}

pub fn ticks_since_boot() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock");
    Duration::from(std::time::Duration::from(time)).0 / TICK.0
}

/// The CPU time of the calling thread.
pub fn thread_cpu() -> std::time::Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock").into()
}

/// The anonymous and shared memory of all processes on the machine.
pub fn machine_memory() -> Option<Size> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    Some(kibibytes(&text, "AnonPages:")? + kibibytes(&text, "Shmem:")?)
}

pub fn pid_namespace() -> Option<PathBuf> {
    fs::read_link("/proc/self/ns/pid").ok()
}

fn pids(text: &str) -> impl Iterator<Item = Pid> {
    text.split_ascii_whitespace().flat_map(str::parse).map(Pid::from_raw)
}

fn numbered(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    numbered(&format!("/proc/{pid}/task"))
}

pub fn all() -> Vec<Pid> {
    numbered("/proc").collect()
}

/// These processes and all below them, each once.
pub fn descendants(roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
    let (mut unvisited, mut found) = (Vec::from_iter(roots), FxHashSet::default());
    while let Some(pid) = unvisited.pop() {
        if found.insert(pid) {
            for thread in threads(pid) {
                add_children(pid, thread, &mut unvisited);
            }
        }
    }
    found.into_iter().collect()
}

/// The same, with each one's `Stat`. That spares listing the threads of a process that has only one.
pub fn descendants_with_stats(roots: &[Pid]) -> Vec<(Pid, Stat)> {
    let (mut unvisited, mut seen, mut found) = (roots.to_vec(), FxHashSet::default(), Vec::new());
    while let Some(pid) = unvisited.pop() {
        let Some(stat) = seen.insert(pid).then(|| stat(pid)).flatten() else { continue };
        match stat.threads {
            1 => add_children(pid, pid, &mut unvisited),
            _ => threads(pid).for_each(|thread| add_children(pid, thread, &mut unvisited)),
        }
        found.push((pid, stat));
    }
    found
}

fn add_children(pid: Pid, thread: Pid, list: &mut Vec<Pid>) {
    list.extend(pids(&read(pid, &format!("task/{thread}/children")).unwrap_or_default()));
}

/// The runner's own children, orphans included. It is read after every exit, so the file stays open.
pub struct Children(File);

impl Children {
    pub fn open() -> io::Result<Self> {
        File::open(format!("/proc/self/task/{}/children", getpid())).map(Self)
    }

    pub fn list(&mut self, scratch: &mut [u8]) -> Vec<Pid> {
        let mut length = 0;
        _ = self.0.rewind();
        while let Ok(more @ 1..) = self.0.read(&mut scratch[length..]) {
            length += more;
        }
        pids(str::from_utf8(&scratch[..length]).unwrap_or_default()).collect()
    }
}
