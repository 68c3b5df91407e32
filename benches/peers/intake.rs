//! Submissions that are answered only once they are on the disk. Nothing runs them meanwhile.

use crate::{
    others::{beanstalkd, redis},
    rig::{
        self,
        daemon::Daemon,
        load,
        samples::{Unit, alternate},
        table::{Target, versus},
    },
};

pub fn singly() {
    compare("durable submissions, 64 connections", 64, 1, 50_000, 2.0);
}

pub fn in_jobs() {
    compare("durable submissions, jobs of 1,000", 4, 1000, 200_000, 10.0);
}

fn compare(measure: &str, connections: usize, batch: usize, tasks: usize, target: f64) {
    let batches = rig::size(tasks / batch);
    let ours = &mut || {
        let daemon = Daemon::new();
        daemon.occupy();
        let rate = load::submissions(&daemon.socket(), connections, batches, batch);
        assert_eq!(daemon.count("queued"), batches * batch);
        Some(rate)
    };
    // Fewer, to save time: its rate does not depend on how many it holds.
    let beanstalkd = &mut || beanstalkd(connections, rig::size(10_000 / batch), batch);
    let [ours, beanstalkd, redis] = alternate(5, [ours, beanstalkd, &mut || redis(connections, batches, batch)]);
    versus(measure, Unit::PerSecond, &ours, "beanstalkd `-f0`", &beanstalkd, Target::AtLeast(target));
    versus("", Unit::PerSecond, &ours, "Redis, `always`", &redis, Target::None);
}
