//! Who gives way to whom, and how far, as stories.

use expect_test::expect;

use super::story::check;

#[test]
fn a_queued_task_starts_in_time_to_finish_on_what_it_can_get() {
    check(
        "cpus = 1
         0m add plain runs 30h
         1m add backup --within 8h --estimate 2h runs 2h",
        expect![[r#"
            0s start plain
            3h56m slow plain to 50%
            3h56m start backup at 50%
            7h56m resume plain
        "#]],
    );
}

#[test]
fn a_backup_with_an_hour_starts_in_time_behind_work_with_days() {
    check(
        "cpus = 2
         0m add render --within 3d times 2 runs 8h
         1h add backup --within 1h runs 20m
         70m why render2",
        expect![[r#"
            0s start render1
            0s start render2
            1h pause render2
            1h start backup
            1h10m why render2: Paused: it gives way to task 3.
            1h20m resume render2
        "#]],
    );
}

#[test]
fn a_wide_task_gives_up_only_what_is_needed() {
    check(
        "cpus = 8
         0m add build --cpus 8 --within 8h runs 1h
         1m add alarm --within 10s runs 8m
         2m why build",
        expect![[r#"
            0s start build
            1m slow build to 88%
            1m start alarm
            2m why build: Running at 88% of its speed: it gives way to task 2.
            9m resume build
        "#]],
    );
}

#[test]
fn a_task_with_no_tolerance_keeps_half_and_gives_way_only_when_it_must() {
    check(
        "cpus = 2
         0m add plain times 2 runs 3h
         1m add backup --within 2h runs 10m
         2m why backup",
        expect![[r#"
            0s start plain1
            0s start plain2
            2m why backup: Deferred: other work is using 100% of the CPUs (peak is above 80%). It starts when that drops, or moves to the urgent queue at 01:56.
            1h55m slow plain1 to 50%
            1h55m slow plain2 to 50%
            1h55m start backup
            2h5m resume plain1
            2h5m resume plain2
        "#]],
    );
}

#[test]
fn each_sort_of_task_keeps_its_floor() {
    check(
        "cpus = 4
         resources.gpu = 1
         0m add fixed --within 8h --pausable false runs 1h
         0m add willing --pausable true runs 1h
         0m add gpu --within 8h --needs gpu=1 runs 1h
         0m add batch --within 8h runs 1h
         1m add alarm --within 5m --cpus 4 runs 1m",
        expect![[r#"
            0s start fixed
            0s start willing
            0s start gpu
            0s start batch
            1m pause willing
            1m slow gpu to 50%
            1m pause batch
            1m start alarm at 62%
            2m36s resume willing
            2m36s resume gpu
            2m36s resume batch
        "#]],
    );
}

#[test]
fn max_pause_zero_turns_slowing_off() {
    check(
        "cpus = 1
         max_pause = '0s'
         0m add batch --within 8h runs 10m
         1m add alarm --within 10s runs 1m",
        expect![[r#"
            0s start batch
            10m start alarm (late)
        "#]],
    );
}

#[test]
fn a_paused_task_becomes_due_in_time_to_finish_on_what_it_can_get() {
    check(
        "cpus = 2
         0m add batch --within 20h --cpus 2 --estimate 2h runs 2h
         1h add plain --cpus 2 runs 30h",
        expect![[r#"
            0s start batch
            1h pause batch
            1h start plain
            18h55m slow plain to 50%
            18h55m resume batch at 50%
            20h55m resume plain
        "#]],
    );
}

#[test]
fn a_task_that_is_slowed_for_too_long_is_late() {
    check(
        "cpus = 1
         0m add batch --within 10m runs 1h
         1m add alarm --within 10s runs 20m",
        expect![[r#"
            0s start batch (late)
            1m pause batch
            1m start alarm
            21m resume batch
        "#]],
    );
}

#[test]
fn of_due_tasks_the_one_with_least_work_goes_first() {
    check(
        "cpus = 1
         0m add fill --pausable false runs 6m
         1s add long --within 10m --estimate 1h runs 1h
         2s add short --within 10m --estimate 1m runs 1m",
        expect![[r#"
            0s start fill
            6m start short
            7m start long
        "#]],
    );
}

#[test]
fn work_with_slack_gives_way_to_outside_programs_until_it_is_due() {
    check(
        "cpus = 4
         0m add soon --within 1h --cpus 2 runs 2h
         0m add later --within 8h --cpus 2 runs 2h
         10m load 1
         20m why later
         30m load 3
         3h load 0",
        expect![[r#"
            0s start soon
            0s start later
            10m slow later to 50%
            20m why later: Running at 50% of its speed: it gives way to programs outside duly.
            30m slow soon to 50%
            30m pause later
            1h50m resume soon
            2h40m resume later at 50%
            3h resume later
        "#]],
    );
}

#[test]
fn a_paused_task_is_due_when_a_due_task_waits_for_its_memory() {
    check(
        "cpus = 1
         memory = '4G'
         0m add batch --within 3d --memory 3G --estimate 10m runs 10m
         5m add plain runs 5h
         10m add report --within 1h --memory 2G --estimate 1m runs 1m",
        expect![[r#"
            0s start batch
            5m pause batch
            5m start plain
            56m50s slow plain to 50%
            56m50s resume batch at 50%
            1h6m start report at 50%
            1h8m resume plain
        "#]],
    );
}

#[test]
fn a_restartable_task_gives_up_its_gpu_to_a_due_one_only() {
    check(
        "cpus = 4
         resources.gpu = 1
         0m add train --restartable true --needs gpu=1 runs 5h
         0m add other --restartable true runs 5h
         1m add plain --needs gpu=1 --priority -1 runs 1m
         1h add check --within 1m --needs gpu=1 runs 10m",
        expect![[r#"
            0s start train
            0s start other
            1h pause train
            1h start check
            1h10m resume train
            5h10m start plain
        "#]],
    );
}

#[test]
fn an_owner_takes_cpus_only_up_to_their_share() {
    check(
        "cpus = 4
         0m add plain --pausable true times 4 runs 1h
         1m add alarm --within 5m as bob times 4 runs 2m",
        expect![[r#"
            0s start plain1
            0s start plain2
            0s start plain3
            0s start plain4
            1m pause plain3
            1m pause plain4
            1m start alarm1
            1m start alarm2
            3m start alarm3
            3m start alarm4
            5m resume plain3
            5m resume plain4
        "#]],
    );
}

#[test]
fn slack_to_spare_is_anyones_to_use() {
    check(
        "cpus = 4
         0m add batch --within 3d times 4 runs 1h
         1m add alarm --within 5m as bob times 4 runs 2m",
        expect![[r#"
            0s start batch1
            0s start batch2
            0s start batch3
            0s start batch4
            1m pause batch1
            1m pause batch2
            1m pause batch3
            1m pause batch4
            1m start alarm1
            1m start alarm2
            1m start alarm3
            1m start alarm4
            3m resume batch1
            3m resume batch2
            3m resume batch3
            3m resume batch4
        "#]],
    );
}

#[test]
fn a_tier_is_no_reason_to_wait_behind_ones_own_slack() {
    check(
        "cpus = 4
         tiers.small = { users = ['alice'], max_cpus = 1 }
         0m add batch --within 8h runs 1h
         1m add alarm --within 10s runs 2m",
        expect![[r#"
            0s start batch
            1m pause batch
            1m start alarm
            3m resume batch
        "#]],
    );
}

#[test]
fn slowing_others_leaves_memory_for_urgent_tasks() {
    check(
        "cpus = 1
         memory = '8G'
         0m add first --within 10s --memory 1G runs 1s
         1m add slow --within 3d --memory 4G runs 1h
         2m add sooner --within 3h --memory 4G runs 1h
         3m why sooner
         5m add alarm --within 10s --memory 1G runs 1m",
        expect![[r#"
            0s start first
            1m start slow
            3m why sooner: Queued: it would slow other tasks, and the last of the memory is kept for urgent ones. It is expected to start at about 00:03:08.
            5m pause slow
            5m start alarm
            6m resume slow
            1h2m start sooner
        "#]],
    );
}

#[test]
fn an_urgent_task_pauses_as_little_as_it_needs() {
    check(
        "cpus = 4
         0m add wide   --within 8h --cpus 2 runs 1h
         0m add narrow --within 8h runs 1h
         0m add fixed  --within 8h --pausable false runs 1h
         1m add plain  runs 1m
         2m add alarm  --within 10s runs 3m
         3m why narrow",
        expect![[r#"
            0s start wide
            0s start narrow
            0s start fixed
            2m pause narrow
            2m start alarm
            3m why narrow: Paused: it gives way to task 5.
            5m start plain
            6m resume narrow
        "#]],
    );
}

#[test]
fn an_urgent_task_that_is_short_of_memory_pauses_nothing() {
    check(
        r#"cpus = 1
           memory = "4G"
           0m add batch --within 8h --memory 3G runs 10m
           1m add alarm --within 10s --memory 2G runs 1m"#,
        expect![[r#"
            0s start batch
            10m start alarm (late)
        "#]],
    );
}

#[test]
fn a_paused_task_resumes_before_work_with_more_slack_even_at_peak() {
    check(
        "cpus = 2
         peak.hours = ['00:01-06:00']
         0m add batch --within 3h --cpus 2 runs 10m
         1m add alarm --within 10s --cpus 2 runs 2m
         1m add plain runs 1m",
        expect![[r#"
            0s start batch
            1m pause batch
            1m start alarm
            3m resume batch
            12m start plain
        "#]],
    );
}

#[test]
fn after_max_pause_both_run() {
    check(
        "cpus = 1
         max_pause = '15m'
         0m add batch --within 8h runs 1h
         1m add alarm --within 10s runs 1h",
        expect![[r#"
            0s start batch
            1m pause batch
            1m start alarm (late)
            16m slow alarm to 50%
            16m resume batch at 50%
            31m pause batch
            31m resume alarm
            46m slow alarm to 50%
            46m resume batch at 50%
            1h1m pause batch
            1h1m resume alarm
            1h16m resume batch
        "#]],
    );
}

#[test]
fn after_a_long_pause_a_task_runs_for_as_long_before_it_is_paused_again() {
    check(
        "cpus = 1
         max_pause = '15m'
         0m add batch --within 8h runs 1h
         1m add alarm --within 10s runs 20m
         29m add again --within 5m runs 1m",
        expect![[r#"
            0s start batch
            1m pause batch
            1m start alarm (late)
            16m slow alarm to 50%
            16m resume batch at 50%
            26m resume batch
            29m slow batch to 50%
            29m start again at 50%
            31m resume batch
        "#]],
    );
}

#[test]
fn a_stream_of_urgent_tasks_does_not_keep_a_task_paused() {
    check(
        "cpus = 1
         max_pause = '15m'
         0m add batch --within 8h runs 5m
         1m add alarm --within 5m times 4 every 6m runs 7m",
        expect![[r#"
            0s start batch
            1m pause batch
            1m start alarm1
            8m start alarm2
            15m start alarm3 (late)
            16m slow alarm3 to 50%
            16m resume batch at 50%
            24m resume alarm3
            26m start alarm4 (late)
        "#]],
    );
}

#[test]
fn the_holder_of_a_lock_resumes_for_an_urgent_task_that_waits_for_it() {
    check(
        "cpus = 1
         0m add holder --within 8h --locks db --pausable true runs 2m
         1m add alarm  --within 5m times 2 every 90s runs 2m
         2m add waiter --within 5m --locks db runs 1m",
        expect![[r#"
            0s start holder
            1m pause holder
            1m start alarm1
            3m resume holder
            4m start waiter
            5m start alarm2
        "#]],
    );
}

#[test]
fn max_pause_takes_nothing_that_another_task_must_keep() {
    check(
        "cpus = 1
         max_pause = '15m'
         0m add batch --within 8h runs 1h
         1m add alarm --within 10s --pausable false runs 20m",
        expect![[r#"
            0s start batch
            1m pause batch
            1m start alarm
            21m resume batch
        "#]],
    );
}

#[test]
fn a_late_urgent_task_still_goes_before_tasks_with_no_tolerance() {
    check(
        "cpus = 2
         0m add plain times 2 runs 50m
         1m add alarm --within 4m times 2 runs 10m
         2m why alarm2",
        expect![[r#"
            0s start plain1
            0s start plain2
            1m slow plain1 to 50%
            1m slow plain2 to 50%
            1m start alarm1
            2m why alarm2: Queued: it needs 1 CPU, with 0 free; the rest is held by tasks 3, 1 and 2. They cannot be slowed any further for it. It is expected to start at about 00:03:00.
            11m start alarm2 (late)
            21m resume plain1
            21m resume plain2
        "#]],
    );
}
