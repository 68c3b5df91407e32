//! Which attempts to pause.
//!
//! A paused attempt keeps its memory, and the oldest must be able to finish beside all of that. So room is set aside
//! for each growing attempt, oldest first, and the newer ones are paused before the budget is actually reached.

use std::time::Instant;

use super::trend::{Trend, step};
use crate::model::Size;

/// An attempt below this part of the budget is paused only when the budget is actually reached.
const SMALL: f64 = 1.0 / 128.0;
/// Waiting for running attempts is pointless if together they hold less than this part of the budget.
const WORTH_WAITING_FOR: f64 = 1.0 / 16.0;

/// An attempt, as a user of memory.
pub struct Consumer<'a> {
    pub trend: &'a Trend,
    /// The memory that it stated.
    pub limit: Option<Size>,
    pub is_pausable: bool,
    pub is_paused: bool,
}

/// Says for each of `consumers`, which are in order of age with the oldest first, whether it is to be paused.
/// A running attempt is paused only if it has grown since the `previous` decision.
pub fn to_pause(consumers: &[Consumer], budget: Size, previous: Option<Instant>, now: Instant) -> Vec<bool> {
    let may_pause = |consumer: &Consumer| consumer.is_pausable && consumer.limit.is_none();
    let claimed = consumers.iter().map(|consumer @ Consumer { trend, limit, .. }| match may_pause(consumer) {
        true => trend.memory,
        false => (trend.memory + trend.expected_growth(now)).min(limit.unwrap_or(Size::MAX)),
    });
    let free = budget - claimed.sum();

    let all_growth: Size = consumers.iter().filter(|it| may_pause(it)).map(|it| it.trend.expected_growth(now)).sum();
    let (mut paused, mut older_growth) = (vec![false; consumers.len()], Size::ZERO);
    for (consumer @ Consumer { trend, is_paused, .. }, paused) in consumers.iter().zip(&mut paused) {
        if may_pause(consumer) && trend.is_growing(now) {
            let (growth, step) = (trend.expected_growth(now), step(trend.memory));
            let may_fill_budget = older_growth == Size::ZERO || trend.memory < budget.scaled(SMALL);
            // Counting a part of the newer attempts' growth keeps many paused attempts from filling the budget.
            let newer_growth = all_growth - older_growth - growth;
            let needed = if may_fill_budget { step } else { older_growth + growth + newer_growth.scaled(0.75) };
            // Resuming takes one step more, so that an attempt at the edge does not flap.
            *paused = if *is_paused { needed + step > free } else { needed > free && trend.has_grown_since(previous) };
            older_growth += growth;
        }
    }

    let running = consumers.iter().zip(&paused).filter(|(_, paused)| !**paused).map(|(consumer, _)| consumer.trend);
    let awaited: Size = running.filter(|trend| trend.is_making_progress(now)).map(|trend| trend.memory).sum();
    if awaited < budget.scaled(WORTH_WAITING_FOR)
        && let Some(oldest) = paused.iter_mut().find(|paused| **paused)
    {
        *oldest = false;
    }
    paused
}

#[cfg(test)]
mod tests {
    use std::time::Duration as StdDuration;

    use super::*;
    use crate::model::Duration;

    const BUDGET: u64 = 2048;
    const TICK: StdDuration = StdDuration::from_millis(25);

    /// Grows to `size` MiB at `rate` MiB a second, and ends `stays` seconds later.
    #[derive(Clone, Copy)]
    struct Task {
        size: f64,
        rate: f64,
        stays: f64,
        uses_cpu: bool,
        is_pausable: bool,
        states_memory: bool,
    }

    const HOG: Task =
        Task { size: 1200.0, rate: 500.0, stays: 2.0, uses_cpu: false, is_pausable: true, states_memory: false };

    struct Run {
        /// In MiB.
        peak: u64,
        /// For each task, in seconds.
        paused_for: Vec<f64>,
    }

    /// Starts the tasks together, and runs them to their ends.
    fn run(tasks: &[Task]) -> Run {
        let mut now = Instant::now();
        let mut live = Vec::from_iter((0..tasks.len()).map(|index| (index, Trend::new(now), 0.0, false)));
        let mut run = Run { peak: 0, paused_for: vec![0.0; tasks.len()] };
        let size = |mebibytes: f64| Size::MIB.scaled(mebibytes);
        while !live.is_empty() {
            now += TICK;
            for (index, trend, ran, is_paused) in &mut live {
                let task = tasks[*index];
                if *is_paused {
                    trend.extend(now);
                    run.paused_for[*index] += TICK.as_secs_f64();
                    assert!(run.paused_for[*index] < 10_000.0, "task {index} never resumes");
                } else {
                    *ran += TICK.as_secs_f64();
                    let cpu = Duration::SECOND.scaled(if task.uses_cpu { *ran } else { 0.0 });
                    trend.record(cpu, size(task.size.min(task.rate * *ran)), now);
                }
            }
            run.peak = run.peak.max(live.iter().map(|(_, trend, ..)| trend.memory.0 >> 20).sum());
            live.retain(|&(index, _, ran, _)| ran < tasks[index].size / tasks[index].rate + tasks[index].stays);
            let consumers = Vec::from_iter(live.iter().map(|&(index, ref trend, _, is_paused)| {
                let Task { is_pausable, states_memory, .. } = tasks[index];
                Consumer { trend, limit: states_memory.then(|| size(tasks[index].size)), is_pausable, is_paused }
            }));
            let paused = to_pause(&consumers, Size(BUDGET << 20), Some(now - TICK), now);
            live.iter_mut().zip(paused).for_each(|(task, paused)| task.3 = paused);
        }
        run
    }

    #[test]
    fn tasks_that_do_not_fit_together_pass_the_budget_by_a_quarter_at_most() {
        let bursts = [(2, 1800.0), (4, 1500.0), (8, 1200.0), (16, 1000.0)].map(|tasks| (tasks, [200.0, 1000.0]));
        let gradual = [(4, 1200.0), (16, 600.0), (64, 100.0)].map(|tasks| (tasks, [5.0, 20.0]));
        for ((count, size), rates) in bursts.into_iter().chain(gradual) {
            for rate in rates {
                let Run { peak, paused_for } = run(&vec![Task { size, rate, uses_cpu: true, ..HOG }; count]);
                assert!(peak <= BUDGET * 5 / 4, "{count} of {size} at {rate}: {peak}");
                assert!(paused_for[count - 1] > 0.0);
            }
        }
    }

    #[test]
    fn tasks_that_fit_are_paused_only_while_older_ones_grow_fast() {
        let longest = |size, rate| {
            let task = Task { size, rate, stays: 100.0, uses_cpu: true, ..HOG };
            run(&[task; 4]).paused_for.into_iter().fold(0.0, f64::max)
        };
        assert_eq!([longest(250.0, 500.0), longest(400.0, 1.0)], [0.0, 0.0]);
        assert!(longest(450.0, 500.0) < 3.0);
    }

    #[test]
    fn older_tasks_give_way_to_those_that_cannot_be_paused() {
        for exempt in [Task { is_pausable: false, ..HOG }, Task { states_memory: true, ..HOG }] {
            let Run { peak, paused_for } = run(&[HOG, exempt]);
            assert!(peak <= BUDGET && paused_for[0] > 0.0 && paused_for[1] == 0.0, "{peak} {paused_for:?}");
        }
    }

    #[test]
    fn a_task_waits_only_for_others_that_make_progress_and_hold_memory() {
        let wait_beside = |size, uses_cpu| {
            let other = Task { size, stays: 100.0, uses_cpu, ..HOG };
            run(&[other, Task { size: 3000.0, ..HOG }]).paused_for[1]
        };
        assert!(wait_beside(1200.0, true) > 90.0);
        assert!((5.0..15.0).contains(&wait_beside(1200.0, false)));
        assert_eq!(wait_beside(50.0, true), 0.0);
    }
}
