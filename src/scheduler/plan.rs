//! How a job is expected to go: its waves, its critical path and its finish time.

use std::sync::Arc;

use super::{planner::UNKNOWN_RUN_TIME, replay::Replay};
use crate::model::{
    Capacity, Cpus, Duration, MAX_MEMORY, NewTask, Node, Peak, Plan, PlannedTask, Refusal, Requirements, Settings,
    Size, Submission, Target, WallTime, check_memory,
};

/// `estimates` has one for each task. With `cpus`, the job has a machine of that size to itself; without, every task
/// starts when its dependencies end.
pub fn plan(submission: &Submission, estimates: &[Option<Duration>], cpus: Option<Cpus>) -> Result<Plan, Refusal> {
    let new_tasks = &submission.tasks;
    let names = names(submission, cpus.is_some())?;
    let runs: Vec<_> = estimates.iter().map(|estimate| estimate.unwrap_or(UNKNOWN_RUN_TIME)).collect();
    let (mut waves, mut ends) = (vec![0; new_tasks.len()], vec![Duration::ZERO; new_tasks.len()]);
    for index in submission.order.iter().map(|index| *index as usize) {
        waves[index] = new_tasks[index].siblings().map(|parent| waves[parent] + 1).max().unwrap_or(0);
        ends[index] = new_tasks[index].siblings().map(|parent| ends[parent]).max().unwrap_or_default() + runs[index];
    }
    let critical = critical_path(new_tasks, &ends);
    if let Some(cpus) = cpus.filter(|cpus| *cpus != Cpus::ALL) {
        ends = ends_on(cpus, submission, &runs)?;
    }

    let planned = |(index, (new_task, name)): (usize, (&NewTask, String))| {
        let after = |wanted| {
            let sibling = |(target, any): &(Target, bool)| match target {
                Target::Sibling(parent) if *any == wanted => Some(*parent),
                _ => None,
            };
            new_task.after.iter().filter_map(sibling).collect()
        };
        PlannedTask {
            name,
            after: after(false),
            after_any: after(true),
            wave: waves[index],
            critical: false,
            start_seconds: (ends[index] - runs[index]).as_seconds(),
            estimate_seconds: runs[index].as_seconds(),
            guessed: estimates[index].is_none(),
        }
    };
    let mut plan = Plan {
        waves: vec![Vec::new(); waves.iter().max().map_or(0, |last| *last as usize + 1)],
        critical_path: Vec::new(),
        makespan_seconds: ends.iter().max().map_or(0.0, |end| end.as_seconds()),
        tasks: new_tasks.iter().zip(names).enumerate().map(planned).collect(),
    };
    for task in &plan.tasks {
        plan.waves[task.wave as usize].push(task.name.clone());
    }
    for index in critical.into_iter().rev() {
        plan.tasks[index].critical = true;
        plan.critical_path.push(plan.tasks[index].name.clone());
    }
    Ok(plan)
}

/// What the plan calls each task, unless the plan would take too much memory. A replay holds the job a second time.
fn names(submission: &Submission, is_replayed: bool) -> Result<Vec<String>, Refusal> {
    const TASK_MEMORY: usize = 300;
    /// A name is in the plan up to three times, and then as often in the answer, where it may need escapes.
    const NAME_COPIES: usize = 7;
    let mut memory = submission.footprint.memory.scaled(if is_replayed { 2.0 } else { 1.0 });
    let name = |NewTask { exec, .. }: &NewTask| {
        let name = exec.name.clone().unwrap_or_else(|| exec.command.to_string());
        memory += Size((TASK_MEMORY + NAME_COPIES * name.escape_debug().count()) as u64);
        check_memory("the plan of this job", memory, MAX_MEMORY).map(|()| name)
    };
    submission.tasks.iter().map(name).collect()
}

/// From its last task back. Of equal paths, the one written first.
fn critical_path(new_tasks: &[NewTask], ends: &[Duration]) -> Vec<usize> {
    let latest = |index: &usize| (ends[*index], std::cmp::Reverse(*index));
    let last = (0..new_tasks.len()).max_by_key(latest);
    std::iter::successors(last, |index| new_tasks[*index].siblings().max_by_key(latest)).collect()
}

/// When each task ends under the real scheduler, given only this many CPUs and as much of all else as it asks for.
fn ends_on(cpus: Cpus, submission: &Submission, runs: &[Duration]) -> Result<Vec<Duration>, Refusal> {
    if cpus == Cpus::ZERO {
        return Err(Refusal::invalid("a plan needs more than 0 CPUs"));
    }
    let bare = |requirements: &Requirements, estimate| {
        let Requirements { within, priority, cpus, ref locks, .. } = *requirements;
        Arc::new(Requirements { within, priority, cpus, locks: locks.clone(), estimate, ..Requirements::default() })
    };
    let alone = |(new_task, run): (&NewTask, &Duration)| NewTask {
        requirements: bare(&new_task.requirements, Some(*run)),
        at: None,
        after: new_task.after.iter().filter(|(target, _)| matches!(target, Target::Sibling(_))).copied().collect(),
        ..new_task.clone()
    };
    let job = Submission {
        tasks: Arc::new(submission.tasks.iter().zip(runs).map(alone).collect()),
        requirements: Arc::new(
            submission.requirements.iter().map(|(requirements, first)| (bare(requirements, None), *first)).collect(),
        ),
        keys: Vec::new(),
        import: None,
        ..submission.clone()
    };
    let settings = Settings { peak: Peak { utilization: 1.0, hours: Vec::new() }, ..Settings::default() };
    let capacity = Capacity { cpus, memory: Size::MAX, slots: u32::MAX, ..Capacity::default() };
    let mut replay = Replay::new(settings.into(), [(Node::local(), capacity)], WallTime::default());
    replay.submit(job, runs);
    replay.run_out().map_err(|(_, refusal)| refusal)?;
    Ok(replay.into_traces().iter().map(|trace| trace.runs.last().map_or(Duration::ZERO, |run| run.end)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Code;

    fn plan_of(tasks: Value, cpus: Option<&str>) -> Result<Plan, Refusal> {
        let job = serde_json::from_value(json!({ "defaults": { "command": "true" }, "tasks": tasks })).unwrap();
        let submission = Submission::job("alice".into(), job, false).unwrap();
        let estimates: Vec<_> = submission.tasks.iter().map(|task| task.requirements.estimate).collect();
        plan(&submission, &estimates, cpus.map(|cpus| cpus.parse().unwrap()))
    }

    fn diamond() -> Value {
        json!([
            { "name": "join", "estimate": "5s", "after": "short", "after_any": "long" },
            { "name": "fetch", "estimate": "10s", "after": [99] },
            { "name": "short", "estimate": "20s", "after": "fetch" },
            { "name": "long", "estimate": "30s", "after": "fetch" },
        ])
    }

    #[test]
    fn waves_and_the_critical_path_follow_the_graph() {
        let plan = plan_of(diamond(), None).unwrap();
        assert_eq!(plan.waves, [vec!["fetch"], vec!["short", "long"], vec!["join"]]);
        assert_eq!(plan.critical_path, ["fetch", "long", "join"]);
        assert_eq!(plan.makespan_seconds, 45.0);
        assert_eq!((&plan.tasks[0].after[..], &plan.tasks[0].after_any[..]), (&[2][..], &[3][..]));
    }

    #[test]
    fn on_one_cpu_the_longer_path_goes_first() {
        let plan = plan_of(diamond(), Some("1")).unwrap();
        assert_eq!(Vec::from_iter(plan.tasks.iter().map(|task| task.start_seconds)), [60.0, 0.0, 40.0, 10.0]);
        assert_eq!(plan.makespan_seconds, 65.0);
    }

    #[test]
    fn a_task_wider_than_the_plan_is_refused_by_name() {
        let refusal = plan_of(json!([{ "name": "wide", "cpus": 8 }]), Some("4")).unwrap_err();
        assert_eq!(
            (refusal.code, &refusal.message[..]),
            (Code::Unfit, "task \"wide\" needs 8 CPUs, and the budget is 4")
        );
    }

    #[test]
    fn a_chain_longer_than_one_chunk_is_planned_whole() {
        let link = |index: u32| json!({ "name": format!("t{index}"), "after": Vec::from_iter(index.checked_sub(1).map(|last| format!("t{last}"))) });
        let plan = plan_of((0..3_000).map(link).collect(), Some("2")).unwrap();
        assert_eq!(plan.makespan_seconds, 3_000.0 * UNKNOWN_RUN_TIME.as_seconds());
        assert!(plan.tasks.iter().all(|task| task.guessed && task.critical));
    }
}
