//! Real processes on a full machine of two CPUs: `cargo bench --bench giving_way [-- GROUP…]`.

mod cpus;
mod memory;
#[path = "../rig/mod.rs"]
mod rig;
mod thousand;

use std::{thread, time::Duration};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};

const GROUPS: &[(&str, fn())] = &[
    ("due", cpus::due),
    ("idle", cpus::idle),
    ("outside", cpus::outside),
    ("memory", memory::unstated),
    ("thousand", thousand::cost),
];

/// Deferrable tasks start however busy the machine is.
const NO_PEAK: &str = "[peak]\nutilization = 1.0\n";

fn main() {
    memory::act_as_task_if_asked();
    let groups = rig::chosen(GROUPS);
    rig::describe_machine();
    let mut two = CpuSet::new();
    own_cpus().into_iter().take(2).for_each(|cpu| two.set(cpu).unwrap());
    sched_setaffinity(Pid::from_raw(0), &two).unwrap();
    rig::table::heading();
    groups.for_each(|(_, measure)| measure());
}

fn own_cpus() -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu).unwrap()).collect()
}

fn sleep(seconds: usize) {
    thread::sleep(Duration::from_millis(rig::size(seconds * 1000) as u64));
}

/// How many CPUs these processes use together over the next seconds.
fn cpus_used(pids: &[u32], seconds: usize) -> f64 {
    let total = || pids.iter().map(|pid| rig::process::cpu_seconds(*pid)).sum::<f64>();
    let before = total();
    let elapsed = rig::samples::seconds(|| sleep(seconds));
    (total() - before) / elapsed
}
