//! A cgroup v2 for each attempt, inside a subtree that was delegated to the runner and nowhere else.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::unistd::getpid;

use super::{Marker, procfs};
use crate::{
    model::{Cpus, Duration, Size},
    protocol::runner::Launch,
};

/// The `cpu.weight` of one CPU, which is also the kernel's default.
const WEIGHT: f64 = 100.0;
/// In microseconds: the period of a quota, and the least quota that the kernel takes.
const QUOTA_PERIOD: f64 = 100_000.0;
const LEAST_QUOTA: f64 = 1_000.0;

pub struct Subtree {
    root: PathBuf,
    /// Which controllers it has. Even with neither, a cgroup holds, pauses and kills a task, and counts its CPU time.
    has_cpu: bool,
    has_memory: bool,
}

impl Subtree {
    /// Takes over the cgroup that this process is in.
    pub fn claim() -> io::Result<Self> {
        let own =
            procfs::cgroup(getpid()).filter(|path| path != "/").ok_or(io::Error::other("it is in no cgroup v2"))?;
        // systemd starts a unit's `ExecReload=` in `.control`, below the unit's own cgroup.
        let root = PathBuf::from(format!("/sys/fs/cgroup{}", own.strip_suffix("/.control").unwrap_or(&own)));
        // Where cgroup v2 is mounted elsewhere, this path may be a plain folder.
        fs::metadata(root.join("cgroup.controllers"))?;
        // A cgroup that hands controllers down can hold no process itself.
        let leaf = root.join("runner");
        fs::create_dir_all(&leaf)?;
        write(&leaf, "cgroup.procs", 0)?;
        let [has_cpu, has_memory] = ["cpu", "memory"].map(|controller| {
            let enabled = write(&root, "cgroup.subtree_control", format!("+{controller}"));
            enabled.inspect_err(|_| log::info!("the {controller} controller is not delegated")).is_ok()
        });
        if has_cpu {
            // Caps must fire on time however busy the tasks are.
            write(&leaf, "cpu.weight", 10.0 * WEIGHT)?;
        }
        Ok(Self { root, has_cpu, has_memory })
    }

    pub fn create(&self, marker: Marker, launch: &Launch) -> io::Result<Cgroup> {
        let (path, weight) = (self.root.join(marker.to_string()), weight(launch));
        let cgroup = Cgroup { path, has_cpu: self.has_cpu, has_memory: self.has_memory, weight };
        fs::create_dir(&cgroup.path)?;
        // Whatever the umask: runtimes read their limits here, to size their heaps.
        fs::set_permissions(&cgroup.path, Permissions::from_mode(0o755))?;
        if self.has_cpu && weight != WEIGHT {
            write(&cgroup.path, "cpu.weight", weight)?;
        }
        if let Some(limit) = launch.memory_limit.filter(|_| self.has_memory) {
            write(&cgroup.path, "memory.max", limit.0)?;
            write(&cgroup.path, "memory.oom.group", 1)?;
            // Or it would swap instead of dying. A kernel that counts no swap lacks the file.
            _ = write(&cgroup.path, "memory.swap.max", 0);
        }
        Ok(cgroup)
    }
}

/// A task that reserves no CPU competes as any one process does. Niceness counts only within a cgroup, so the weight
/// takes the kernel's factor of 1.25 for each step.
fn weight(launch: &Launch) -> f64 {
    let cpus = if launch.cpus == Cpus::ZERO { Cpus::ONE } else { launch.cpus };
    (cpus.count() * WEIGHT / 1.25_f64.powi(launch.limits.nice.unwrap_or(0).into())).round().clamp(1.0, 10_000.0)
}

fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all(value.to_string().as_bytes())
}

/// Removed when dropped, if it is empty by then.
pub struct Cgroup {
    path: PathBuf,
    has_cpu: bool,
    has_memory: bool,
    /// At full speed.
    weight: f64,
}

impl Cgroup {
    /// Without the memory controller, a cgroup neither counts nor limits memory.
    pub fn counts_memory(&self) -> bool {
        self.has_memory
    }

    pub fn limits_cpu(&self) -> bool {
        self.has_cpu
    }

    pub fn limit_cpus(&self, cpus: f64) {
        let quota = (cpus * QUOTA_PERIOD).round().max(LEAST_QUOTA);
        self.set("cpu.max", if quota.is_finite() { format!("{quota} {QUOTA_PERIOD}") } else { "max".into() });
    }

    pub fn scale_weight(&self, factor: f64) {
        self.set("cpu.weight", (self.weight * factor).round().max(1.0));
    }

    /// So far, summed over the CPUs.
    pub fn time_over_quota(&self) -> Duration {
        Duration(procfs::number(&self.read("cpu.stat"), "throttled_usec").unwrap_or(0))
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    pub fn kill(&self) -> io::Result<()> {
        write(&self.path, "cgroup.kill", 1)
    }

    pub fn freeze(&self, frozen: bool) {
        self.set("cgroup.freeze", u8::from(frozen));
    }

    pub fn cpu(&self) -> Duration {
        Duration(procfs::number(&self.read("cpu.stat"), "usage_usec").unwrap_or(0))
    }

    /// What the kernel cannot simply drop, and what is mapped from other files.
    pub fn memory(&self) -> (Size, Size) {
        let stat = self.read("memory.stat");
        let part = |name| Size(procfs::number(&stat, name).unwrap_or(0));
        let needed = ["anon", "shmem", "kernel_stack", "pagetables", "sock", "slab_unreclaimable"];
        (needed.into_iter().map(part).sum(), part("file_mapped"))
    }

    /// At any one time, with the page cache. Linux says so since 5.19.
    pub fn most_charged(&self) -> Option<Size> {
        self.read("memory.peak").trim().parse().ok().map(Size)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let events = self.read("memory.events");
        ["oom", "oom_kill"].iter().all(|event| procfs::number(&events, event) > Some(0))
    }

    pub fn is_empty(&self) -> bool {
        procfs::number(&self.read("cgroup.events"), "populated") != Some(1)
    }

    fn set(&self, file: &str, value: impl ToString) {
        _ = write(&self.path, file, value).inspect_err(|error| log::warn!("cannot set a task's {file}: {error}"));
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file)).unwrap_or_default()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.path);
    }
}
