//! The part of the machine that the runner and its tasks may use: its CPUs, and the limits of the cgroups above it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};

use crate::{
    model::{Cpus, Duration, Size},
    runner::process::procfs,
};

/// The numbers of the CPUs that this process may run on, if the kernel says.
pub fn affinity() -> Option<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(0)).ok()?;
    Some((0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect())
}

#[derive(Clone, Copy)]
pub struct CpuQuota {
    pub limit: Cpus,
    /// The CPU time of all that shares the quota, so far.
    pub spent: Duration,
}

pub struct MemoryLimit {
    pub limit: Size,
    /// By all that shares the limit, without the page cache.
    pub used: Size,
}

/// The cgroups that this process is in, of version 1 or 2.
pub struct Cgroups {
    mount: PathBuf,
    /// The text of /proc/self/cgroup.
    membership: String,
}

impl Cgroups {
    pub fn own() -> Self {
        Self { mount: "/sys/fs/cgroup".into(), membership: fs::read_to_string("/proc/self/cgroup").unwrap_or_default() }
    }

    /// The lowest.
    pub fn cpu_quota(&self) -> Option<CpuQuota> {
        let cpus = |time: u64, period: u64| Cpus::from_count(time as f64 / period as f64);
        let version_2 = self.ancestors("").filter_map(|group| {
            let text = self.read("", group, "cpu.max")?;
            let (time, period) = text.trim().split_once(' ')?;
            let limit = cpus(time.parse().ok()?, period.parse().ok()?);
            Some(CpuQuota { limit, spent: Duration(procfs::number(&self.read("", group, "cpu.stat")?, "usage_usec")?) })
        });
        let version_1 = self.ancestors("cpu").filter_map(|group| {
            let number = |file| self.number("cpu", group, file);
            let limit = cpus(number("cpu.cfs_quota_us")?, number("cpu.cfs_period_us")?);
            Some(CpuQuota {
                limit,
                spent: Duration(self.number("cpuacct", group, "cpuacct.usage").unwrap_or(0) / 1_000),
            })
        });
        version_2.chain(version_1).min_by_key(|quota| quota.limit)
    }

    /// Those below `machine`. Above `memory.high` the kernel all but stops a process, so that counts as a limit too.
    pub fn memory_limits(&self, machine: Size) -> Vec<MemoryLimit> {
        let limits = |controller: &'static str, files: &'static [&str], parts: [&'static str; 2]| {
            self.ancestors(controller).filter_map(move |group| {
                let limit = files.iter().filter_map(|file| self.number(controller, group, file)).min();
                let limit = limit.map(Size).filter(|limit| *limit < machine)?;
                let stat = self.read(controller, group, "memory.stat").unwrap_or_default();
                let used = Size(parts.iter().filter_map(|part| procfs::number(&stat, part)).sum());
                Some(MemoryLimit { limit, used })
            })
        };
        limits("", &["memory.max", "memory.high"], ["anon", "shmem"])
            .chain(limits("memory", &["memory.limit_in_bytes"], ["total_rss", "total_shmem"]))
            .collect()
    }

    /// This process's cgroup and those above it, in the hierarchy of a controller. Version 2 has the empty name.
    fn ancestors(&self, controller: &str) -> impl Iterator<Item = &Path> {
        let own = self.membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
        });
        own.into_iter().flat_map(Path::ancestors)
    }

    fn read(&self, controller: &str, group: &Path, file: &str) -> Option<String> {
        fs::read_to_string(self.mount.join(controller).join(group).join(file)).ok()
    }

    fn number(&self, controller: &str, group: &Path, file: &str) -> Option<u64> {
        self.read(controller, group, file)?.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(membership: &str, files: &[(&str, &str)]) {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in files {
            fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            fs::write(mount.path().join(file), text).unwrap();
        }
        let cgroups = Cgroups { mount: mount.path().into(), membership: membership.into() };
        let (quota, memory) = (cgroups.cpu_quota().unwrap(), cgroups.memory_limits(Size::GIB));
        assert_eq!((quota.limit, quota.spent), (Cpus(1_500), Duration(7)));
        assert_eq!(Vec::from_iter(memory.iter().map(|each| (each.limit.0, each.used.0))), [(1_000, 30)]);
    }

    #[test]
    fn limits_are_found_on_any_ancestor() {
        let files = [
            ("a/b/cpu.max", "max 100000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/cpu.max", "150000 100000\n"),
            ("a/cpu.stat", "usage_usec 7\n"),
            ("a/memory.max", "2000\n"),
            ("a/memory.high", "1000\n"),
            ("a/memory.stat", "anon 10\nfile 500\nshmem 20\n"),
        ];
        check("0::/a/b\n", &files);
    }

    #[test]
    fn limits_of_version_1_are_found_where_a_container_sees_only_its_own_cgroup() {
        let files = [
            ("cpu/cpu.cfs_quota_us", "75000\n"),
            ("cpu/cpu.cfs_period_us", "50000\n"),
            ("cpuacct/cpuacct.usage", "7000\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.stat", "total_cache 500\ntotal_rss 10\ntotal_shmem 20\n"),
        ];
        check("4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n0::/\n", &files);
    }
}
