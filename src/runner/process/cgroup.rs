//! A cgroup v2 for each attempt, inside a subtree that was delegated to the runner and nowhere else.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::unistd::getpid;

use super::{Marker, procfs};
use crate::model::{Cpus, Size, Span};

/// The `cpu.weight` of one CPU, which is also the kernel's default.
const WEIGHT: f64 = 100.0;

pub struct Subtree(PathBuf);

impl Subtree {
    /// Takes over the cgroup that this process is in.
    pub fn claim() -> io::Result<Self> {
        let own = procfs::cgroup(getpid()).filter(|path| path != "/");
        let root = PathBuf::from(format!("/sys/fs/cgroup{}", own.ok_or(io::Error::other("it is in no cgroup v2"))?));
        let offered = fs::read_to_string(root.join("cgroup.controllers"))?;
        if !["cpu", "memory"].iter().all(|needed| offered.split_whitespace().any(|name| name == *needed)) {
            return Err(io::Error::other("the cpu and memory controllers are not both delegated"));
        }
        // A cgroup that hands controllers down can hold no process itself.
        let leaf = root.join("runner");
        fs::create_dir_all(&leaf)?;
        write(&leaf, "cgroup.procs", 0)?;
        write(&root, "cgroup.subtree_control", "+cpu +memory")?;
        // Caps must fire on time however busy the tasks are.
        write(&leaf, "cpu.weight", 10.0 * WEIGHT)?;
        Ok(Self(root))
    }

    pub fn create(&self, marker: Marker, cpus: Cpus, memory_limit: Option<Size>) -> io::Result<Cgroup> {
        let cgroup = Cgroup(self.0.join(marker.to_string()));
        fs::create_dir(&cgroup.0)?;
        // Whatever the umask: runtimes read their limits here, to size their heaps.
        fs::set_permissions(&cgroup.0, Permissions::from_mode(0o755))?;
        if cpus != Cpus::ONE {
            write(&cgroup.0, "cpu.weight", (cpus.count() * WEIGHT).round().clamp(1.0, 10_000.0))?;
        }
        if let Some(limit) = memory_limit {
            write(&cgroup.0, "memory.max", limit.0)?;
            write(&cgroup.0, "memory.oom.group", 1)?;
            // Or it would swap instead of dying. A kernel that counts no swap lacks the file.
            _ = write(&cgroup.0, "memory.swap.max", 0);
        }
        Ok(cgroup)
    }
}

fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all(value.to_string().as_bytes())
}

/// Removed when dropped, if it is empty by then.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn open(&self) -> io::Result<File> {
        File::open(&self.0)
    }

    pub fn kill(&self) -> io::Result<()> {
        write(&self.0, "cgroup.kill", 1)
    }

    pub fn freeze(&self, frozen: bool) -> io::Result<()> {
        write(&self.0, "cgroup.freeze", u8::from(frozen))
    }

    pub fn cpu(&self) -> Span {
        Span(procfs::number(&self.read("cpu.stat"), "usage_usec").unwrap_or(0))
    }

    /// The page cache is left out: it is no measure of what a task needs.
    pub fn memory(&self) -> Size {
        self.without_cache("memory.current")
    }

    pub fn peak_memory(&self) -> Size {
        self.without_cache("memory.peak")
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let events = self.read("memory.events");
        ["oom", "oom_kill"].iter().all(|event| procfs::number(&events, event) > Some(0))
    }

    pub fn is_empty(&self) -> bool {
        procfs::number(&self.read("cgroup.events"), "populated") != Some(1)
    }

    fn without_cache(&self, file: &str) -> Size {
        let stat = self.read("memory.stat");
        let part = |name| Size(procfs::number(&stat, name).unwrap_or(0));
        Size(self.read(file).trim().parse().unwrap_or(0)) - (part("file") - part("shmem")) - part("slab_reclaimable")
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}
