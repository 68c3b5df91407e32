//! What is kept when the clock jumps.

use std::process::Command;

use duly::model::{Id, State};
use nix::sys::signal::Signal;

use crate::harness::{Daemon, until};

/// For as long as the file `ahead` exists, a process that preloads this sees the wall clock 40 days ahead. While the
/// file `boot` exists, that is the machine's boot id.
const FAKE: &str = r#"
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access(FOLDER "/ahead", F_OK) == 0) time->tv_sec += 40 * 86400;
    return result;
}
int open64(const char *path, int flags, ...) {
    if (strstr(path, "/boot_id") && access(FOLDER "/boot", F_OK) == 0) path = FOLDER "/boot";
    return syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
}
"#;

/// A daemon with the fake clock, and a task of its that has failed.
fn after_a_failure() -> (Daemon, Id) {
    let mut daemon = Daemon::new("");
    daemon.write("fake.c", &format!("#define FOLDER {:?}\n{FAKE}", daemon.folder));
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o", "fake.so", "fake.c"]).current_dir(&daemon.folder).status();
    assert!(built.unwrap().success());
    daemon.setup = "export LD_PRELOAD=$PWD/fake.so".into();
    daemon.resume();
    let task = daemon.finished(daemon.sh("false")).id;
    until("there is an event", || daemon.events("").pop());
    work(&daemon);
    (daemon, task)
}

/// Takes the daemon through several turns and commits.
fn work(daemon: &Daemon) {
    daemon.finished(daemon.sh("true"));
}

fn set_right(daemon: &Daemon) {
    let ahead = daemon.status().now;
    std::fs::remove_file(daemon.folder.join("ahead")).unwrap();
    assert!(daemon.status().now < ahead, "the fake clock had no effect");
}

#[test]
fn a_clock_that_is_far_ahead_for_a_moment_removes_nothing() {
    let (mut daemon, task) = after_a_failure();
    daemon.write("ahead", "");
    work(&daemon);
    daemon.restart(Signal::SIGTERM);
    work(&daemon);
    set_right(&daemon);
    assert_eq!((daemon.task(task).state, daemon.events("").len()), (State::Failed, 1));
}

#[test]
fn a_machine_that_boots_with_its_clock_far_ahead_removes_nothing() {
    let (mut daemon, task) = after_a_failure();
    daemon.end(Signal::SIGTERM);
    daemon.write("boot", "another");
    daemon.write("ahead", "");
    daemon.resume();
    work(&daemon);
    set_right(&daemon);
    daemon.restart(Signal::SIGTERM);
    work(&daemon);
    assert_eq!((daemon.task(task).state, daemon.events("").len()), (State::Failed, 1));
}
