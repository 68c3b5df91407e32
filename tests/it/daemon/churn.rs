//! With short retention, nothing grows however many tasks go through.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use serde_json::json;

use crate::harness::{Daemon, scale, until};

const JOB: u64 = 500;

fn disk_bytes(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_bytes(&entry.path()));
    fs::metadata(path).map_or(0, |file| file.blocks() * 512) + inside.sum::<u64>()
}

/// Memory in KiB and descriptors, of the daemon and the runner together, and their disk in KiB.
fn footprint(daemon: &Daemon) -> [u64; 3] {
    let both = |measure: fn(u32) -> u64| measure(daemon.pid()) + measure(daemon.runner_pid());
    let memory = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    [
        both(memory),
        both(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64),
        disk_bytes(&daemon.state) >> 10,
    ]
}

/// `DULY_TEST_CHURN=1000000` is the long form.
#[test]
fn memory_descriptors_and_disk_stay_flat() {
    let daemon = Daemon::start("keep = '1s'");
    let jobs = scale("DULY_TEST_CHURN", 2_000) / JOB;
    let mut samples = Vec::new();
    for job in 0..jobs {
        let task = |n| json!({ "command": if n % 50 == 0 { json!(["false"]) } else { json!(["echo", "output"]) } });
        let defaults = json!({ "env": { "JOB": format!("{job:02000}") } });
        daemon.wait(&[daemon.submit(json!({ "defaults": defaults, "tasks": Vec::from_iter((0..JOB).map(task)) }))]);
        samples.push(footprint(&daemon));
    }
    let most = |samples: &[[u64; 3]]| [0, 1, 2].map(|kind| samples.iter().map(|sample| sample[kind]).max().unwrap());
    let (first, second) = samples.split_at(samples.len() / 2);
    let (first, second) = (most(first), most(second));
    println!("KiB of memory, descriptors, KiB of disk: at most {first:?} in the first half, {second:?} in the second");
    // The slack is for a short run, which ends before the caches and sled's first segments have filled.
    for (kind, slack) in [8 << 10, 8, 8 << 10].into_iter().enumerate() {
        assert!(second[kind] <= first[kind] + slack, "{first:?} grew to {second:?}");
    }
    until("all has been removed", || (daemon.status().tasks.total() == 0).then_some(()));
    until("the logs have gone too", || {
        (fs::read_dir(daemon.state.join("runner/logs")).unwrap().count() == 0).then_some(())
    });
    assert_eq!(fs::read_dir(daemon.state.join("store/blobs")).unwrap().count(), 0);
}
