use std::{fs, io::Write, thread};

use duly::{
    model::{AttemptId, Outcome, Size},
    protocol::{
        runner::{Launch, Report, Request},
        stream::{self, Tag},
    },
};

use super::rig::{Rig, frame, frames, numbers, state, until};

#[test]
fn the_streams_are_kept_apart_and_in_order_and_can_be_followed() {
    let mut rig = Rig::start();
    let step = |file| format!("until [ -e {file} ]; do sleep 0.01; done");
    let attempt =
        rig.begin_shell(&format!("printf 'a\\200b'; {}; printf c >&2; {}; printf d", step(1), step(2)), |_| {});
    let follower = rig.follow(attempt);
    let expected = [(Tag::Stdout, b"a\x80b".to_vec()), (Tag::Stderr, b"c".to_vec()), (Tag::Stdout, b"d".to_vec())];
    for (index, expected) in expected.iter().enumerate() {
        assert_eq!(&frame(&follower), expected);
        fs::write(rig.path(&(index + 1).to_string()), "").unwrap();
    }
    assert_eq!(frame(&follower), (Tag::End, vec![1, 0, 0, 0]));
    assert_eq!(rig.log(attempt), expected);
}

#[test]
fn past_the_limit_the_start_and_the_end_are_kept_and_the_gap_is_exact() {
    let mut rig = Rig::start();
    let all = numbers(300_000);
    for limit in [1_000, 4_097, 100_000, 1 << 20] {
        let attempt = rig.begin_shell("seq 300000", |launch| launch.log_limit = Size(limit));
        let end = rig.end(attempt);
        let log = rig.log(attempt);
        let [(Tag::Stdout, head), (Tag::Gap, gap), (Tag::Stdout, tail)] = &log[..] else { panic!("{limit}: {end:?}") };
        assert!(all.starts_with(head) && all.ends_with(tail) && head.len().min(tail.len()) as u64 > limit / 4);
        let missing = (all.len() - head.len() - tail.len()) as u64;
        assert_eq!((&gap[..], end.dropped.0, end.output.0), (&missing.to_le_bytes()[..], missing, all.len() as u64));
        assert!(fs::metadata(rig.path(&format!("state/logs/{attempt}"))).unwrap().len() <= limit);
    }
}

#[test]
fn a_stuck_reader_holds_up_nobody_and_is_told_what_it_missed() {
    let mut rig = Rig::start();
    let attempt = rig.begin_shell("echo 1; until [ -e go ]; do sleep 0.01; done; seq 2 1000000", |_| {});
    let stuck = rig.follow(attempt);
    let mut position = frame(&stuck).1.len();
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.end(attempt).outcome, Outcome::Success);
    let all = numbers(1_000_000);
    for (tag, payload) in frames(&stuck) {
        assert!(tag == Tag::Gap || all[position..].starts_with(&payload));
        position +=
            if tag == Tag::Gap { u64::from_le_bytes(payload.try_into().unwrap()) as usize } else { payload.len() };
    }
    assert_eq!(position, all.len());
}

#[test]
fn a_silent_task_leaves_no_file_and_logs_can_be_removed() {
    let mut rig = Rig::start();
    let files = |rig: &Rig| fs::read_dir(rig.path("state/logs")).unwrap().count();
    let (silent, first) = (rig.shell("true"), rig.shell("echo hello"));
    let second = AttemptId { number: 2, ..first.attempt };
    let both = vec![first.attempt, second];
    for launch in [silent, first.clone(), Launch { attempt: second, ..first }] {
        rig.run(launch);
    }
    assert_eq!(files(&rig), 2);
    rig.send(Request::RemoveLogs(both));
    until("the logs are gone", || (files(&rig) == 0).then_some(()));
}

#[test]
fn an_attached_client_feeds_the_task_and_gets_every_byte_across_retries() {
    let mut rig = Rig::start();
    let first = Launch { attached: true, log_limit: Size::KIB, ..rig.shell("read line; echo $line >&2; exit 1") };
    let second =
        Launch { attempt: AttemptId { number: 2, ..first.attempt }, argv: vec!["cat".into()], ..first.clone() };
    let task = rig.begin(first).task;
    let client = rig.attach(task);
    let mut feed = client.try_clone().unwrap();
    let feeder = thread::spawn(move || {
        let mut bytes = Vec::new();
        numbers(500_000).chunks(100_000).chain([&[][..]]).for_each(|chunk| stream::push(Tag::Stdin, chunk, &mut bytes));
        feed.write_all(&bytes).unwrap();
    });
    assert_eq!(frames(&client), [(Tag::Stderr, b"1\n".to_vec())]);
    rig.begin(second);
    assert!(frames(&client) == [(Tag::Stdout, numbers(500_000).split_off(2))]);
    feeder.join().unwrap();
}

#[test]
fn a_client_that_does_not_read_blocks_its_task_and_one_that_leaves_cancels_it() {
    let mut rig = Rig::start();
    let attempt = rig.begin_shell("echo $$ >>pids; exec yes", |launch| launch.attached = true);
    let client = rig.attach(attempt.task);
    let pid = rig.pids(1)[0];
    frame(&client);
    until("the task blocks", || (state(pid) == Some('S')).then_some(()));
    let other = rig.shell("sleep 0.2");
    assert_eq!(rig.run(other).0.outcome, Outcome::Success);
    drop(client);
    rig.report(|report| (*report == Report::Detached(attempt.task)).then_some(()));
    let end = rig.end(attempt);
    assert_eq!(end.outcome, Outcome::Cancelled);
    assert!(end.output < Size(4 << 20), "{end:?}");
}
