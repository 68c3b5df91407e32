//! The runner is confined to one CPU, which a rival task keeps busy however idle the rest of the machine is.

use std::{fs, ops::Range};

use duly::{
    model::{AttemptId, Cpus, Duration, Load, Outcome, Throttle},
    protocol::runner::{Report, Request},
};
use nix::{
    sched::sched_getcpu,
    sys::signal::Signal::{self, SIGKILL},
};

use super::rig::{Rig, state, until};

const SPIN: &str = "while :; do :; done";
const TRICKLE: Throttle = Throttle { cpus: Cpus::ZERO, may_signal: true };
/// Makes a shell note that it was continued.
const NOTE_SIGNALS: &str = "trap 'touch signalled' CONT";

fn busy_rig() -> Rig {
    let mut rig = Rig::start_after(&format!("taskset -pc {} $$ >/dev/null", sched_getcpu().unwrap()));
    // Moving to another cgroup can undo the confinement, so the rival fills whatever CPUs it has.
    rig.begin_shell(&format!("for cpu in $(seq $(nproc)); do {SPIN} & done; wait"), |_| {});
    rig
}

/// The throttle follows the start at once.
fn begin(rig: &mut Rig, script: &str, throttle: Throttle, cap: Option<Duration>) -> AttemptId {
    let attempt = rig.begin_shell(script, |launch| launch.cap = cap);
    rig.send(Request::Throttle(attempt, Some(throttle)));
    attempt
}

fn next_load(rig: &mut Rig) -> Load {
    rig.report(|report| if let Report::Load(load) = report { Some(load.clone()) } else { None })
}

fn of<T: Copy>(attempt: AttemptId, list: &[(AttemptId, T)]) -> Option<T> {
    list.iter().find(|(id, _)| *id == attempt).map(|(_, value)| *value)
}

/// Waits until it uses this many CPUs over two seconds, and returns the time that it was denied in them.
fn until_it_uses(rig: &mut Rig, attempt: AttemptId, cpus: Range<f64>) -> Duration {
    until(&format!("it uses {cpus:?} CPUs"), || {
        let loads = [next_load(rig), next_load(rig)];
        let used = loads.iter().filter_map(|load| of(attempt, &load.attempts)).map(|used| used.cpus.count());
        let denied = loads.iter().filter_map(|load| of(attempt, &load.denied));
        cpus.contains(&(used.sum::<f64>() / 2.0)).then_some(denied.sum())
    })
}

#[test]
fn a_whole_tree_is_slowed_to_a_trickle_and_by_part_and_then_released() {
    let mut rig = busy_rig();
    let attempt = begin(&mut rig, &format!("setsid sh -c '{SPIN}' & {SPIN}"), TRICKLE, None);
    next_load(&mut rig);
    assert!(until_it_uses(&mut rig, attempt, 0.02..0.08) > Duration::SECOND.scaled(1.5));
    rig.send(Request::Throttle(attempt, Some(Throttle { cpus: Cpus::from_count(0.15), ..TRICKLE })));
    assert!(until_it_uses(&mut rig, attempt, 0.11..0.19) > Duration::SECOND.scaled(1.2));
    rig.send(Request::Throttle(attempt, None));
    until("no more time is denied", || next_load(&mut rig).denied.is_empty().then_some(()));
    until_it_uses(&mut rig, attempt, 0.2..1.1);
}

#[test]
fn a_sleeping_task_gets_no_signal_and_its_cap_runs_on() {
    let mut rig = busy_rig();
    let script = format!("{NOTE_SIGNALS}; trap 'exit' TERM; sleep 999 & while :; do wait; done");
    let attempt = begin(&mut rig, &script, TRICKLE, Some(Duration::seconds(5)));
    until("nothing is denied to it", || (of(attempt, &next_load(&mut rig).denied)? == Duration::ZERO).then_some(()));
    assert!(!rig.path("signalled").exists());
    assert_eq!(rig.end(attempt).outcome, Outcome::Cap);
}

#[test]
fn a_task_that_may_not_be_signalled_is_not_and_its_lost_time_is_counted() {
    let mut rig = busy_rig();
    let throttle = Throttle { cpus: Cpus::from_count(0.1), may_signal: false };
    let attempt = begin(&mut rig, &format!("{NOTE_SIGNALS}; {SPIN}"), throttle, None);
    next_load(&mut rig);
    assert!(until_it_uses(&mut rig, attempt, 0.01..0.7) > Duration::SECOND.scaled(0.5));
    assert!(!rig.path("signalled").exists());
}

#[test]
fn the_cap_leaves_out_the_time_that_was_denied() {
    let mut rig = busy_rig();
    let attempt = begin(&mut rig, SPIN, TRICKLE, Some(Duration::seconds(2)));
    let mut denied = Duration::ZERO;
    while denied < Duration::seconds(3) {
        denied += of(attempt, &next_load(&mut rig).denied).expect("it is still running");
    }
    rig.send(Request::Throttle(attempt, None));
    let end = rig.end(attempt);
    assert!(
        end.outcome == Outcome::Cap && end.ran >= Duration::seconds(2) && end.ran < Duration::seconds(5),
        "{end:?}"
    );
}

#[test]
fn a_cancelled_task_is_released_and_counts_as_cancelled_though_it_exits_well() {
    let mut rig = busy_rig();
    let save = "until [ -e saved ]; do :; done; exit 0";
    let attempt = begin(&mut rig, &format!("trap '{save}' TERM; echo $$ >>pids; {SPIN}"), TRICKLE, None);
    rig.pids(1);
    rig.send(Request::Cancel(attempt));
    rig.send(Request::Throttle(attempt, Some(Throttle { cpus: Cpus::from_count(0.06), ..TRICKLE })));
    until_it_uses(&mut rig, attempt, 0.12..1.1);
    fs::write(rig.path("saved"), "").unwrap();
    let end = rig.end(attempt);
    assert_eq!((end.outcome, end.exit_code), (Outcome::Cancelled, Some(0)));
}

#[test]
fn throttles_end_with_the_daemons_connection() {
    let mut rig = busy_rig();
    let attempt = begin(&mut rig, &format!("echo $$ >>pids; {SPIN}"), TRICKLE, None);
    let pid = rig.pids(1)[0];
    until_it_uses(&mut rig, attempt, 0.02..0.08);
    rig.disconnect();
    let cpu = || {
        let text = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
        text.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };
    until("it runs faster than a trickle", || {
        let (before, began) = (cpu(), std::time::Instant::now());
        std::thread::sleep(std::time::Duration::from_secs(1));
        ((cpu() - before) / began.elapsed().as_secs_f64() > 0.12).then_some(())
    });
}

#[test]
fn a_slowed_task_does_not_outlive_its_runner() {
    for signal in [SIGKILL, Signal::SIGTERM] {
        let mut rig = busy_rig();
        let attempt = begin(&mut rig, &format!("echo $$ >>pids; {SPIN}"), TRICKLE, None);
        let pid = rig.pids(1)[0];
        until("it is slowed", || {
            (of(attempt, &next_load(&mut rig).denied)? > Duration::SECOND.scaled(0.5)).then_some(())
        });
        rig.restart(signal);
        until("it is gone", || matches!(state(pid), None | Some('Z')).then_some(()));
    }
}
