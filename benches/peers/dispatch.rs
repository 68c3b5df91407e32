//! From the command line to running tasks.

use std::{fs::File, path::PathBuf, process::Command, thread, time::Duration};

use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    others::{Pueue, Spooler},
    rig::{
        self,
        daemon::{Daemon, job},
        process::{command, find, succeed},
        samples::{Unit, alternate, seconds},
        table::{Target, versus},
    },
};

/// A named pipe, at which `cat` and the benchmark wait for each other.
struct Meeting(TempDir);

impl Meeting {
    fn new() -> Self {
        let meeting = Self(rig::folder());
        mkfifo(&meeting.path(), Mode::S_IRWXU).unwrap();
        meeting
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("pipe")
    }

    /// Returns once `cat` is there, which ends when the file is dropped.
    fn arrive(&self) -> File {
        File::options().write(true).open(self.path()).unwrap()
    }
}

/// From submitting no-op tasks as one job to the last result.
pub fn tasks_a_second(daemon: &Daemon) -> f64 {
    let count = rig::size(5000);
    daemon.write("job.json", &job(count, |_| json!({ "command": ["true"], "within": "1m" })));
    count as f64 / seconds(|| daemon.run("submit job.json --wait"))
}

/// The time for each no-op task of a queue that was filled beforehand.
fn spooler_drains(options: &str) -> Option<f64> {
    let (spooler, gate, count) = (Spooler::start()?, Meeting::new(), rig::size(Spooler::CAPACITY));
    succeed(spooler.tsp("-N 2 cat").arg(gate.path()));
    let shut = gate.arrive();
    (0..count).for_each(|_| succeed(spooler.tsp(options).arg("true")));
    let time = seconds(|| {
        drop(shut);
        succeed(&mut spooler.tsp("-w"));
    });
    Some(time / count as f64)
}

fn xargs() -> Option<f64> {
    let (folder, count) = (rig::folder(), rig::size(5000));
    std::fs::write(folder.path().join("lines"), "x\n".repeat(count)).unwrap();
    let mut xargs = command(find("xargs")?);
    xargs.args(["-a", "lines", "-P2", "-n1", "true"]).current_dir(&folder);
    Some(count as f64 / seconds(|| succeed(&mut xargs)))
}

/// What the machine allows: two threads that do nothing but start the task and wait for it.
fn bare_spawn() -> Option<f64> {
    let each = rig::size(2500);
    let slot = || {
        let mut task = command("/bin/true");
        (0..each).for_each(|_| assert!(task.status().unwrap().success()));
    };
    Some(2.0 * each as f64 / seconds(|| thread::scope(|scope| drop([(); 2].map(|()| scope.spawn(slot))))))
}

pub fn tasks() {
    let ours = &mut || Some(tasks_a_second(&Daemon::new()));
    let [keeping, discarding] = &mut ["", "-n"].map(|options| move || spooler_drains(options).map(f64::recip));
    let [ours, keeping, discarding, xargs, bare] =
        alternate(5, [ours, keeping, discarding, &mut xargs, &mut bare_spawn]);
    let row = |measure, other, theirs, target| versus(measure, Unit::PerSecond, &ours, other, theirs, target);
    row("no-op tasks, a job of 5,000", "task-spooler", &keeping, Target::AtLeast(2.0));
    row("", "task-spooler `-n`", &discarding, Target::AtLeast(2.0));
    row("", "`xargs -P2`", &xargs, Target::AtLeast(1.0));
    row("", "bare `posix_spawn`", &bare, Target::None);
}

pub fn chain() {
    let count = rig::size(1000);
    let link = |place: usize| {
        let after = Vec::from_iter(place.checked_sub(1).map(|before| format!("t{before}")));
        json!({ "name": format!("t{place}"), "command": ["true"], "after": after })
    };
    let ours = &mut || {
        let daemon = Daemon::new();
        daemon.write("chain.json", &job(count, link));
        Some(seconds(|| daemon.run("submit chain.json --wait")) / count as f64)
    };
    let [ours, spooler] = alternate(5, [ours, &mut || spooler_drains("-n -d")]);
    versus("a hop in a chain of 1,000", Unit::Seconds, &ours, "task-spooler `-n`", &spooler, Target::AtMost(1.0));
}

pub fn add() {
    let (daemon, pueue) = (Daemon::new(), Pueue::start());
    daemon.occupy();
    let theirs = &mut || {
        let pueue = pueue.as_ref()?;
        let time = seconds(|| pueue.run("add true"));
        // Its time grows with its queue, so that is kept empty.
        pueue.run("remove 0");
        Some(time)
    };
    let [ours, theirs] = alternate(300, [&mut || Some(seconds(|| daemon.run("add -- true"))), theirs]);
    versus("`duly add`", Unit::Seconds, &ours, "`pueue add`", &theirs, Target::AtMost(0.5));
}

/// From starting `add`, on an idle queue, until its task opens a file.
pub fn time_to_start(mut add: Command) -> f64 {
    const SETTLING: Duration = Duration::from_millis(20);
    let meeting = Meeting::new();
    add.arg("cat").arg(meeting.path());
    thread::sleep(SETTLING);
    let mut started = None;
    let time = seconds(|| started = Some((add.spawn().unwrap(), meeting.arrive())));
    assert!(started.unwrap().0.wait().unwrap().success());
    time
}

pub fn start() {
    let (daemon, spooler) = (Daemon::new(), Spooler::start());
    let ours = &mut || Some(time_to_start(daemon.duly("add --")));
    let [ours, theirs] = alternate(100, [ours, &mut || Some(time_to_start(spooler.as_ref()?.tsp("-n")))]);
    versus("`duly add` to the task's start", Unit::Seconds, &ours, "task-spooler `-n`", &theirs, Target::AtMost(1.0));
}
