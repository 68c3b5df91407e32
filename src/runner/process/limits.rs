//! A task's `limits`, held within the runner's own, in the form that the system calls take.

use std::ffi::c_int;

use nix::{
    sched::{CpuSet, sched_getaffinity},
    sys::resource::getrlimit,
    unistd::Pid,
};

use crate::model::{CpuList, IoPriority, ProcessLimits};

#[derive(Default)]
pub(super) struct GrantedLimits {
    pub nice: Option<c_int>,
    pub io_priority: Option<c_int>,
    pub affinity: Option<CpuSet>,
    /// Each resource, with its soft and its hard limit.
    pub rlimits: Vec<(c_int, [u64; 2])>,
}

impl GrantedLimits {
    pub fn new(limits: &ProcessLimits) -> Self {
        // SAFETY: it takes no pointers, and cannot fail for this process.
        let is_nicer = |nice: &c_int| *nice > unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
        let io_priority = limits.ionice.map(|priority| match priority {
            IoPriority::BestEffort(level) => 2 << 13 | c_int::from(level),
            IoPriority::Idle => 3 << 13,
        });
        let rlimits = limits.ulimit.iter().flatten().filter_map(|(limit, soft)| {
            let (_, hard) = getrlimit(limit.resource()).ok()?;
            Some((limit.resource() as c_int, [hard.min((*soft).into()), hard]))
        });
        Self {
            nice: limits.nice.map(c_int::from).filter(is_nicer),
            io_priority,
            affinity: limits.affinity.as_ref().and_then(among_own_cpus),
            rlimits: rlimits.collect(),
        }
    }
}

/// `None` if the runner has none of the wanted CPUs. The task then runs on any of the runner's.
fn among_own_cpus(wanted: &CpuList) -> Option<CpuSet> {
    let (own, mut granted) = (sched_getaffinity(Pid::from_raw(0)).ok()?, CpuSet::new());
    for range in wanted.ranges() {
        for cpu in range.take_while(|cpu| *cpu < CpuSet::count()).filter(|cpu| own.is_set(*cpu) == Ok(true)) {
            granted.set(cpu).ok()?;
        }
    }
    (granted != CpuSet::new()).then_some(granted)
}
