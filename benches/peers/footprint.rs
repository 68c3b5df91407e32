//! The cost of queued tasks, of an idle daemon, and of passing a task's output on.

use std::{fs::File, process::Command, thread, time::Duration};

use crate::rig::{
    self,
    daemon::Daemon,
    process::{shell, sleeps, succeed},
    samples::{Unit, alternate, seconds},
    table::{Target, alone, versus},
};

pub fn queued() {
    let (daemon, count) = (Daemon::new(), rig::size(1_000_000));
    daemon.occupy();
    daemon.write("files", &String::from_iter((0..count).map(|number| format!("logs/{number}.log\n"))));
    let before = daemon.resident_bytes();
    daemon.run("add --each -- gzip {} < files");
    // What it took to read the job is given back after the answer.
    thread::sleep(Duration::from_millis(rig::size(3000) as u64));
    let each = (daemon.resident_bytes() - before) / count as f64;
    alone("1,000,000 queued: memory, from `--each`", Unit::Bytes, each, Target::AtMost(400.0));
    ["hold 2", "release 2"].into_iter().for_each(|order| daemon.run(order));
    thread::sleep(Duration::from_millis(rig::size(3000) as u64));
    let each = (daemon.resident_bytes() - before) / count as f64;
    alone("… after `hold` and `release` of them all", Unit::Bytes, each, Target::AtMost(400.0));
}

pub fn idle() {
    let (daemon, watch) = (Daemon::new(), Duration::from_millis(rig::size(10_000) as u64));
    daemon.run("run -- true");
    // The store's backup follows after ten seconds, and the threads that write it linger for ten more.
    thread::sleep(watch.mul_f64(2.3));
    let count = |of_sled| -> u64 {
        let threads = daemon.pids().into_iter().flat_map(sleeps);
        threads.filter(|(name, _)| name.starts_with("sled") == of_sled).map(|(_, sleeps)| sleeps).sum()
    };
    let before = [false, true].map(count);
    thread::sleep(watch);
    let [ours, sled] = [0, 1].map(|whose| count(whose == 1).abs_diff(before[whose]) as f64 / watch.as_secs_f64());
    alone("idle: memory, daemon and runner", Unit::Bytes, daemon.resident_bytes(), Target::AtMost((20 << 20) as f64));
    alone("… wake-ups of duly's threads", Unit::PerSecond, ours, Target::AtMost(0.0));
    alone("… wake-ups of sled's threads", Unit::PerSecond, sled, Target::None);
}

pub fn output() {
    let (folder, bytes) = (rig::folder(), rig::size(1_000_000_000));
    let source = format!("head -c {bytes} /dev/zero");
    let to_file = |mut command: Command| {
        let file = tempfile::tempfile_in(&folder).unwrap();
        let time = seconds(|| succeed(command.stdout(File::try_clone(&file).unwrap())));
        assert_eq!(file.metadata().unwrap().len(), bytes as u64);
        Some(time)
    };
    let keeper = Daemon::with("log_limit = '2G'");
    keeper.run(&format!("add --wait -- {source}"));
    let run = &mut || to_file(Daemon::new().duly(&format!("run -- {source}")));
    let pipe = &mut || to_file(shell(&format!("{source} | cat")));
    let [run, logs, pipe] = alternate(5, [run, &mut || to_file(keeper.duly("logs 1")), pipe]);
    versus("`duly run`, 1 GB to a file", Unit::Seconds, &run, "a plain pipe", &pipe, Target::AtMost(2.0));
    versus("`duly logs`, 1 GB to a file", Unit::Seconds, &logs, "a plain pipe", &pipe, Target::AtMost(2.0));
}
