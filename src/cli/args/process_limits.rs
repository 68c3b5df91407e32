//! What `nice`, `ionice`, `taskset` and `ulimit` have done to this process.

use std::{collections::BTreeMap, fs};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::resource::getrlimit,
    unistd::Pid,
};

use crate::model::{CpuList, IoPriority, ProcessLimits, Rlimit, SoftLimit};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Whatever differs from the kernel's defaults, except for priorities that only root can have.
pub fn own() -> Option<ProcessLimits> {
    // SAFETY: it takes no pointers, and cannot fail for this process.
    let nice = u8::try_from(unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }).ok().filter(|nice| *nice > 0);
    let ulimit = Some(ulimit()).filter(|limits| !limits.is_empty());
    Some(ProcessLimits { nice, ionice: ionice(), affinity: affinity(), affinity_node: None, ulimit })
        .filter(|limits| *limits != ProcessLimits::default())
}

fn ionice() -> Option<IoPriority> {
    // SAFETY: it takes no pointers. The arguments mean this process.
    let priority = unsafe { libc::syscall(libc::SYS_ioprio_get, 1, 0) };
    match (priority >> 13, priority as u8 & 7) {
        (3, _) => Some(IoPriority::Idle),
        // Some kernels report the default as level 4.
        (2, level) if level != 4 => Some(IoPriority::BestEffort(level)),
        _ => None,
    }
}

/// Asking for every CPU shows which ones this process would have had without `taskset`.
fn affinity() -> Option<CpuList> {
    let (own, mut all) = (sched_getaffinity(THIS_THREAD).ok()?, CpuSet::new());
    (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu)).ok()?;
    let widest = sched_setaffinity(THIS_THREAD, &all).and_then(|()| sched_getaffinity(THIS_THREAD));
    _ = sched_setaffinity(THIS_THREAD, &own);
    if widest == Ok(own) {
        return None;
    }
    CpuList::new((0..CpuSet::count()).filter(|cpu| own.is_set(*cpu) == Ok(true))).ok()
}

pub fn threads_max() -> Option<u64> {
    fs::read_to_string("/proc/sys/kernel/threads-max").ok()?.trim().parse().ok()
}

fn ulimit() -> BTreeMap<Rlimit, SoftLimit> {
    let threads_max = threads_max().unwrap_or(0);
    let changed = |&limit: &Rlimit| {
        let (soft, _) = getrlimit(limit.resource()).ok()?;
        (soft != limit.kernel_default(threads_max)).then_some((limit, soft.into()))
    };
    Rlimit::ALL.iter().filter_map(changed).collect()
}
