//! The rules of admission, as stories.

use expect_test::expect;

use super::story::{check, play, span};
use crate::model::Duration;

#[test]
fn a_short_task_fills_the_gap_before_a_wide_one() {
    check(
        "cpus = 4
         0m add etl   --cpus 2 --cap 10m runs 10m
         1m add wide  --cpus 4 --cap 5m  runs 5m
         2m add slow  --cpus 2 --cap 1h  runs 30m
         3m add quick --cpus 2 --cap 2m  runs 1m
         5m why wide
         5m why slow",
        expect![[r#"
            0s start etl
            3m start quick
            5m why wide: Queued: it needs 4 CPUs, with 2 free; the rest is held by task 1. It is expected to start at about 00:10:00.
            5m why slow: Queued: the free room is reserved for task 2. It is expected to start at about 00:11:00.
            10m start wide
            15m start slow
        "#]],
    );
}

#[test]
fn a_task_that_fits_beside_the_reserved_one_need_not_be_short() {
    check(
        r#"cpus = 4
           memory = "8G"
           0m add etl   --memory 6G --cap 10m runs 10m
           1m add big   --memory 6G runs 5m
           2m add small --memory 1G runs 1h
           2m add mid   --memory 2G runs 1h
           3m why big"#,
        expect![[r#"
            0s start etl
            2m start small
            3m why big: Queued: it needs 6G of memory, with 1G free; the rest is held by tasks 1 and 3. It is expected to start at about 00:10:00.
            10m start big
            15m start mid
        "#]],
    );
}

#[test]
fn at_peak_a_deferrable_task_waits_for_calm_or_for_its_promotion() {
    check(
        "cpus = 4
         0m load 3.7
         0m add soon  --within 1h runs 1m
         0m add later --within 8h runs 1m
         1m add plain runs 1m
         5m why soon
         2h load 1",
        expect![[r#"
            1m start plain
            5m why soon: Deferred: other work is using 92% of the CPUs (peak is above 80%). It starts when that drops, or moves to the urgent queue at 00:55.
            53m9s start soon
            2h start later
        "#]],
    );
}

#[test]
fn peak_hours_defer_until_they_end() {
    check(
        r#"cpus = 1
           peak.hours = ["Mon-Fri 00:00-06:00"]
           0m add backup --within 12h runs 1m
           1h why backup"#,
        expect![[r#"
            1h why backup: Deferred: peak hours last until 06:00. It starts when they end, or moves to the urgent queue at 11:55.
            6h start backup
        "#]],
    );
}

#[test]
fn a_load_that_hovers_about_the_threshold_is_one_peak() {
    check(
        "cpus = 10
         0m  load 9
         0m  add backup --within 12h runs 1m
         1m  load 7.5
         2m  load 8.5
         10m load 9
         10m1s load 1
         10m2s load 9
         20m load 7",
        expect![[r#"
            20m start backup
        "#]],
    );
}

#[test]
fn deferrable_work_makes_no_peak() {
    check(
        "cpus = 2
         0m add batch --within 12h times 4 runs 10m",
        expect![[r#"
            0s start batch1
            0s start batch2
            10m start batch3
            10m start batch4
        "#]],
    );
}

#[test]
fn promotion_allows_for_the_work_ahead() {
    check(
        r#"cpus = 1
           peak.hours = ["00:00-24:00"]
           0m add batch --within 4h --estimate 30m times 4 runs 30m"#,
        expect![[r#"
            1h39m start batch1
            2h9m start batch2
            2h39m start batch3
            3h9m start batch4
        "#]],
    );
}

#[test]
fn a_lock_goes_in_the_order_submitted_whatever_the_sizes() {
    check(
        "cpus = 2
         0m add other  runs 10m
         1m add first  --locks db --cpus 2 runs 1m
         2m add second --locks db --cap 1m runs 1m
         3m add bobs   --locks db --cap 2m as bob runs 1m
         3m why second",
        expect![[r#"
            0s start other
            3m why second: Queued: task 2 goes first. It is expected to start at about 00:06:00.
            3m start bobs
            10m start first
            11m start second
        "#]],
    );
}

#[test]
fn a_named_resource_is_held_by_one_task_at_a_time() {
    check(
        r#"cpus = 4
           resources.gpu = ["0", "1"]
           0m add one  --needs gpu=1 runs 10m
           1m add both --needs gpu=2 runs 10m
           2m add next --needs gpu=1 runs 10m
           2m add none runs 1h
           3m why both"#,
        expect![[r#"
            0s start one
            2m start none
            3m why both: Queued: it needs 2 gpu, with 1 free; the rest is held by task 1. It is expected to start at about 00:04:00.
            10m start both
            20m start next
        "#]],
    );
}

#[test]
fn no_cpus_need_no_room_and_all_waits_for_the_whole_machine() {
    check(
        "cpus = 3
         0m add fill  --cpus 3 runs 10m
         1m add whole --cpus all runs 1m
         2m add watch --cpus 0 runs 1h",
        expect![[r#"
            0s start fill
            2m start watch
            10m start whole on 3 CPUs
        "#]],
    );
}

#[test]
fn a_learned_run_time_lets_a_task_fill_a_gap() {
    check(
        "cpus = 2
         0m  add quick1 runs 1m
         0m  add slow1  runs 30m
         1h  add etl    --cap 10m runs 10m
         61m add wide   --cpus 2 runs 1m
         62m add slow2  --priority -1 runs 30m
         62m add quick2 --priority -2 runs 1m",
        expect![[r#"
            0s start quick1
            0s start slow1
            1h start etl
            1h2m start quick2
            1h10m start wide
            1h11m start slow2
        "#]],
    );
}

#[test]
fn priority_orders_an_owners_tasks_but_yields_to_a_tolerance_near_its_end() {
    check(
        "cpus = 1
         0m add fill --pausable false runs 2m
         1m add low  --priority -1 runs 1m
         1m add high --priority 9 runs 1m
         1m add due  --priority -5 --within 3m runs 1m",
        expect![[r#"
            0s start fill
            2m start due
            3m start high
            4m start low
        "#]],
    );
}

#[test]
fn owners_take_turns_on_one_cpu_however_urgent_one_says_it_is() {
    check(
        "cpus = 1
         0m add a --within 5m times 3 runs 10s
         1s add b as bob times 3 runs 10s",
        expect![[r#"
            0s start a1
            10s start b1
            20s start a2
            30s start a3
            40s start b2
            50s start b3
        "#]],
    );
}

#[test]
fn a_tier_limits_its_users_and_why_says_so() {
    check(
        r#"cpus = 4
           tiers.small = { users = ["bob"], max_cpus = 1 }
           0m add b as bob times 2 runs 10m
           0m add a times 4 runs 10m
           1m why b2
           1m why a4"#,
        expect![[r#"
            0s start b1
            0s start a1
            0s start a2
            0s start a3
            1m why b2: Queued: its owner's tier has a `max_cpus` of 1. It is expected to start at about 00:02:00.
            1m why a4: Queued: its owner holds 75% of the machine, with a share of 50%, and others are waiting. It is expected to start at about 00:02:00.
            10m start b2
            10m start a4
        "#]],
    );
}

#[test]
fn a_task_goes_to_the_node_that_it_names_or_to_one_with_room() {
    check(
        "cpus = 2
         nodes = 2
         0m add fill   --cpus 2 --node n1 runs 10m
         1m add pinned --node n1 runs 1m
         1m add any    --cpus 2 runs 1m",
        expect![[r#"
            0s start fill
            1m start any
            10m start pinned
        "#]],
    );
}

#[test]
fn a_task_that_can_start_is_found_behind_many_shapes_that_cannot() {
    let blocked = (0..200).map(|index| format!("1m add big{index} --memory {}M runs 1m\n", 5_000 + index));
    let story = format!(
        "cpus = 4
         memory = '8G'
         0m add hog --memory 4G runs 1h
         {}
         2m add small --memory 1G runs 1m",
        String::from_iter(blocked)
    );
    assert_eq!(play(&story).task("small").start(), span("2m"));
}

/// Outside load is four times as high from 08:00 to 20:00. A task could run off-peak if its tolerance reaches a night.
#[test]
fn over_a_week_deferrable_work_moves_to_the_nights_and_none_is_late() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut story = String::from("cpus = 8\n0m load 1.8\n");
    for day in 0..10 {
        story += &format!("{}h load 7.2\n{}h load 1.8\n", 24 * day + 8, 24 * day + 20);
    }
    for index in 0..700 {
        let (arrival, within) = (random.u32(1..7 * 24 * 60), random.choice([1, 4, 12, 24, 48]).unwrap());
        let (program, cpus) = (random.usize(0..5), random.choice([1, 1, 2, 4]).unwrap());
        let runs = random.usize(4..8) * (program + 1);
        story += &format!(
            "{arrival}m add {}{index} --within {within}h --cpus {cpus} runs {runs}m\n",
            ["a", "b", "c", "d", "e"][program]
        );
    }
    let is_night = |time: Duration| !(8..20).contains(&(time.0 / Duration::HOUR.0 % 24));
    let (mut could, mut did) = (0.0, 0.0);
    for task in play(&story).tasks {
        assert!(!task.trace.late, "{} was late", task.name);
        let within = task.trace.requirements.within.unwrap();
        if is_night(task.arrival) || is_night(task.arrival + within) || within >= span("12h") {
            for run in &task.trace.runs {
                let work = (run.end - run.start).as_seconds() * run.speed * task.trace.usage.cpus.count();
                could += work;
                did += if is_night(run.start) { work } else { 0.0 };
            }
        }
    }
    println!("{:.1}% of the work that could run at night did", 100.0 * did / could);
    assert!(did >= 0.9 * could);
}
