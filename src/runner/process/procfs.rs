//! What /proc says of a process. One can vanish at any moment, so every answer is optional.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::PathBuf,
};

use nix::{
    time::{ClockId, clock_gettime},
    unistd::{Pid, SysconfVar, Uid, getpid, sysconf},
};
use rustc_hash::FxHashSet;

use crate::model::{Size, Span};

/// The unit of times in /proc, whatever the kernel's own tick is.
pub const TICKS_A_SECOND: u64 = 100;
const TICK: Span = Span(Span::SECOND.0 / TICKS_A_SECOND);

pub struct Stat {
    /// A zombie that has no other threads.
    pub dead: bool,
    pub session: Pid,
    /// With that of the children that it has waited for.
    pub cpu: Span,
    pub born: u64,
    pub resident: Size,
}

fn read(pid: Pid, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into())
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let text = read(pid, "stat")?;
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        dead: matches!(fields[0], "Z" | "X") && field(20)? <= 1,
        session: Pid::from_raw(field(6)? as i32),
        cpu: Span((field(14)? + field(15)? + field(16)? + field(17)?) * TICK.0),
        born: field(22)?,
        resident: Size(field(24)? * sysconf(SysconfVar::PAGE_SIZE).ok()?? as u64),
    })
}

/// Whether the process has called `execve` since it was made.
pub fn has_executed(pid: Pid) -> bool {
    const FORKED_ONLY: u32 = 0x40;
    let flags = || read(pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(6)?.parse::<u32>().ok();
    flags().is_none_or(|flags| flags & FORKED_ONLY == 0)
}

pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !stat.dead)
}

/// Its share of the memory that the kernel cannot simply drop. Exact, but slow for a large process.
pub fn own_memory(pid: Pid) -> Option<Size> {
    let sum = |file, anonymous, shared| {
        let text = read(pid, file)?;
        Some(kibibytes(&text, anonymous)? + kibibytes(&text, shared)?)
    };
    // The first is closed to us if the process has made itself undumpable, as ssh-agent does.
    sum("smaps_rollup", "Pss_Anon:", "Pss_Shmem:").or_else(|| sum("status", "RssAnon:", "RssShmem:"))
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
    Span::from(std::time::Duration::from(time)).0 / TICK.0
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

pub fn all() -> Vec<Pid> {
    numbered("/proc").collect()
}

/// These processes and all below them, each once.
pub fn descendants(roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
    let (mut unvisited, mut found) = (Vec::from_iter(roots), FxHashSet::default());
    while let Some(pid) = unvisited.pop() {
        if found.insert(pid) {
            for thread in numbered(&format!("/proc/{pid}/task")) {
                unvisited.extend(pids(&read(pid, &format!("task/{thread}/children")).unwrap_or_default()));
            }
        }
    }
    found.into_iter().collect()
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
