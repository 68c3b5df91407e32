//! The state that a runner of version 0.1.0 left, when two tasks had ended while no daemon ran.

use duly::{
    model::Outcome,
    protocol::{
        runner::{Request, VERSION},
        stream::Tag,
    },
};
use nix::sys::signal::Signal;

use super::rig::{Rig, numbers, until};

const COPY: &str = concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/runner-1' state");

fn start() -> Rig {
    Rig::start_after(COPY)
}

#[test]
fn its_results_are_kept_until_they_are_forgotten() {
    let mut rig = start();
    let first = rig.connect();
    let ends = Vec::from_iter(first.finished.iter().map(|it| (it.end.outcome, it.end.exit_code, it.end.signal)));
    assert_eq!(ends, [(Outcome::Exit, Some(7), None), (Outcome::Signal, None, Some(15))]);
    assert_eq!((first.clean.len(), first.finished[1].end.dropped.0), (1, 20_570));

    until("the old file is gone", || (!rig.path("state/results").exists()).then_some(()));
    let second = rig.restart(Signal::SIGKILL);
    assert!(second.finished == first.finished && second.clean.contains(&first.clean[0]));

    rig.send(Request::Forget(first.finished.iter().map(|result| result.attempt).collect()));
    until("they are forgotten", || rig.connect().finished.is_empty().then_some(()));
    assert_eq!(rig.restart(Signal::SIGTERM).finished, []);
}

#[test]
fn its_results_outlive_a_crash_while_they_cannot_be_saved_anew() {
    let mut rig = Rig::start_after(&format!("{COPY}; mkdir -p state/v{VERSION}/results.new"));
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        assert_eq!(rig.restart(signal).finished.len(), 2);
    }
}

#[test]
fn its_logs_are_read() {
    let mut rig = start();
    let finished = rig.connect().finished;
    assert_eq!(rig.log(finished[0].attempt), [(Tag::Stdout, b"out\n".into()), (Tag::Stderr, b"err\n".into())]);
    let [(_, start), (Tag::Gap, gap), (_, end)] = &rig.log(finished[1].attempt)[..] else { panic!("there is no gap") };
    let whole = numbers(5000);
    assert!(whole.starts_with(start) && whole.ends_with(end) && *gap == 20_570_u64.to_le_bytes());
    assert_eq!(start.len() + 20_570 + end.len(), whole.len());
}
