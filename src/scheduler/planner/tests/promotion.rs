//! Whatever a deferrable task will have to wait for, it is promoted in time.

use super::story::{play, span};

const BUDGETS: &str = "cpus = 16\nmemory = '16G'\nresources.gpu = 1\n";
const CONTENDED: [&str; 4] = ["--cpus 10", "--memory 10G", "--needs gpu=1", "--locks db"];

#[track_caller]
fn none_is_late(story: &str) {
    let tasks = play(&format!("{BUDGETS}{story}")).tasks;
    assert_eq!(Vec::from_iter(tasks.iter().filter(|task| task.trace.late).map(|task| &task.name)), [""; 0], "{story}");
}

#[test]
fn at_peak_tasks_that_take_turns_begin_early_enough_and_not_at_once() {
    for needs in CONTENDED {
        let story =
            format!("peak.hours = ['00:00-24:00']\n0m add d --within 4h --estimate 30m {needs} times 4 runs 30m");
        none_is_late(&story);
        assert!(play(&format!("{BUDGETS}{story}")).tasks[0].start() > span("1h"), "{needs}");
    }
}

#[test]
fn a_backlog_with_no_tolerance_makes_nothing_late() {
    for needs in CONTENDED {
        none_is_late(&format!(
            "0m add backlog --estimate 40m {needs} times 3 runs 40m\n1s add d --within 1h --estimate 1m {needs} runs 1m"
        ));
    }
}

#[test]
fn a_long_task_with_no_tolerance_does_not_take_a_wide_ones_room() {
    let wide = "0m add first --estimate 10m runs 10m\n1s add wide --cpus 16";
    none_is_late(&format!("{wide} --within 1h runs 10s\n2s add long --estimate 2h runs 2h"));
    none_is_late(&format!("{wide} --within 20m runs 10s\n400s add long runs 6h"));
}

#[test]
fn tasks_with_two_locks_do_not_wait_for_each_other() {
    let played = play(
        r#"cpus = 4
        0m add holder --locks x runs 100s
        1s add late --within 1m --locks ["x","y"] runs 5s
        90s add patient --within 5m --locks ["x","y"] runs 5s
        95s add pressed --within 1m --locks x runs 5s"#,
    );
    assert!(!played.task("pressed").trace.late);
}
