//! When a due task stops restartable ones, and when that would be of no use.

use expect_test::expect;

use super::story::check;

#[test]
fn nothing_is_stopped_until_that_lets_the_due_task_start() {
    check(
        "cpus = 2
         resources.gpu = 1
         0m add train --restartable true --needs gpu=1 runs 5h
         0m add fixed --pausable false runs 62m
         1h add check --within 5m --cpus 2 --pausable false --needs gpu=1 runs 10m",
        expect![[r#"
            0s start train
            0s start fixed
            1h2m pause train
            1h2m start check
            1h12m resume train
        "#]],
    );
}

#[test]
fn a_task_is_stopped_once_the_rest_of_the_room_is_free() {
    check(
        "cpus = 4
         memory = '8G'
         0m add train --restartable true --memory 4G --estimate 5h runs 5h
         0m add plain --memory 4G --estimate 1h runs 1h
         52m add report --within 10m --memory 8G runs 10m",
        expect![[r#"
            0s start train
            0s start plain
            1h pause train
            1h start report
            1h10m resume train
        "#]],
    );
}

#[test]
fn late_tasks_do_not_stop_each_other_in_turn() {
    check(
        "cpus = 4
         resources.gpu = 1
         0m add plain --needs gpu=1 runs 1h
         1m add first --within 10m --restartable true --needs gpu=1 --locks a runs 1h
         2m add second --within 10m --restartable true --needs gpu=1 --locks b runs 1h",
        expect![[r#"
            0s start plain
            1h start first (late)
            2h start second (late)
        "#]],
    );
}

#[test]
fn a_restartable_task_is_found_on_any_node() {
    check(
        "nodes = 2
         cpus = 4
         resources.gpu = 1
         0m add plain --needs gpu=1 runs 5h
         0m add train --restartable true --cpus 2 --needs gpu=1 runs 5h
         1h add check --within 1m --needs gpu=1 runs 10m",
        expect![[r#"
            0s start plain
            0s start train
            1h pause train
            1h start check
            1h10m resume train
        "#]],
    );
}
