//! Tasks and attempts in a few words, the same in every command.

use console::{Style, StyledObject};
use nix::sys::signal::Signal;

use super::output::{Table, joined, screen};
use crate::{
    model::{Cause, Counts, Duration, Id, Outcome, Queue, State, WallTime, printable},
    protocol::api::{AttemptView, TaskView},
};

/// In place of the command of another owner.
const PRIVATE: &str = "(private)";

/// Colour is for what is alive or needs attention.
pub fn style(state: State) -> Style {
    match state {
        State::Running => Style::new().cyan(),
        State::Succeeded => Style::new().green(),
        State::Failed => Style::new().red(),
        State::Blocked | State::Held | State::Paused => Style::new().yellow(),
        State::Cancelled => Style::new().dim(),
        State::Waiting | State::Queued => Style::new(),
    }
}

pub fn state(state: State) -> StyledObject<State> {
    style(state).apply_to(state)
}

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_seconds(seconds).rounded()
}

/// A bar that fills with the colours of the tasks that have started or ended.
pub fn bar(counts: &Counts, width: u64) -> String {
    use State::*;
    let (mut bar, mut tasks, mut filled) = (String::new(), 0, 0);
    for (state, mark) in [(Succeeded, "█"), (Failed, "▚"), (Cancelled, "▚"), (Blocked, "▚"), (Running, "▒")] {
        tasks += counts[state];
        let edge = tasks * width / counts.total().max(1);
        bar += &style(state).apply_to(mark.repeat((edge - filled) as usize)).to_string();
        filled = edge;
    }
    format!("{bar}{}", console::style("·".repeat((width - filled) as usize)).dim())
}

/// Its name and command, as far as the caller may see them.
pub fn title(task: &TaskView) -> String {
    match (task.name.as_deref().map(printable), &task.command) {
        (Some(name), Some(command)) => format!("{name}  {}", console::style(command).dim()),
        (Some(name), None) => name.into(),
        (None, Some(command)) => command.to_string(),
        (None, None) => PRIVATE.into(),
    }
}

/// How an attempt ended, or nothing if it has not.
pub fn outcome(attempt: &AttemptView) -> Option<String> {
    Some(match attempt.outcome? {
        Outcome::Exit => format!("exit {}", attempt.exit_code?),
        Outcome::Signal => {
            let number = attempt.signal?;
            Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
        }
        Outcome::Cap => "hit its cap".into(),
        Outcome::Memory => "out of memory".into(),
        Outcome::Leftovers => "leftovers cut off".into(),
        Outcome::Spawn => "could not start".into(),
        outcome @ (Outcome::Success | Outcome::Lost | Outcome::Cancelled | Outcome::Preempted) => outcome.to_string(),
    })
}

pub fn run_time(attempt: &AttemptView, now: WallTime) -> Duration {
    attempt.run_seconds.map_or((now - attempt.started_at).rounded(), seconds)
}

/// The one thing most worth knowing about a task in its state.
fn remark(task: &TaskView, now: WallTime) -> String {
    let cause = task.reason.as_ref().map(|reason| &reason.cause);
    let some = |tasks: &[_]| match tasks {
        [first, second, _, ..] => format!("{first}, {second}, …"),
        tasks => joined(tasks, ", "),
    };
    let tasks = |ids: &[Id]| format!("task{} {}", if ids.len() == 1 { "" } else { "s" }, some(ids));
    let whom = |by: &[_], outside| match (by, outside) {
        ([], true) => "other programs".into(),
        ([], false) => "other tasks".into(),
        (_, true) => format!("{} and other programs", tasks(by)),
        (_, false) => tasks(by),
    };
    let since = |attempt: &AttemptView| format!("since {}", task.paused_at.unwrap_or(attempt.started_at).brief(now));
    match (task.state, task.attempts.last(), cause, task.start_by) {
        (.., Some(Cause::Slowed { speed, by, outside }), _) => {
            format!("at {:.0}% for {}", speed * 100.0, whom(by, *outside))
        }
        (_, Some(attempt), Some(Cause::Paused { by, outside }), _) => {
            format!("for {} {}", whom(by, *outside), since(attempt))
        }
        (_, Some(attempt), Some(Cause::Crowded), _) => format!("for memory {}", since(attempt)),
        (.., Some(Cause::Lending), _) => "waits for other tasks".into(),
        (State::Running | State::Paused, Some(attempt), ..) => since(attempt),
        (State::Succeeded, Some(attempt), ..) => format!("took {}", run_time(attempt, now)),
        (State::Failed, Some(attempt), ..) => outcome(attempt).unwrap_or_default(),
        (.., Some(Cause::At { until }), _) => format!("until {}", until.brief(now)),
        (.., Some(Cause::Backoff { until }), _) => format!("retries at {}", until.brief(now)),
        (.., Some(Cause::Dependencies { tasks, .. }), _) => format!("after {}", some(tasks)),
        (.., Some(Cause::Blocked { tasks }), _) => format!("by {}", some(tasks)),
        (.., Some(Cause::DependencyRemoved), _) => "a dependency was removed".into(),
        (.., Some(Cause::Unfit { .. }), _) => "over the budget".into(),
        (State::Queued, .., Some(time)) if task.late => {
            console::style(format!("late by {}", (now - time).rounded())).red().to_string()
        }
        (State::Queued, .., Some(time)) => format!("starts by {}", time.brief(now)),
        _ => String::new(),
    }
}

/// A line for each task. Columns that would say the same on every line are left out.
pub fn table(tasks: &[TaskView], now: WallTime) -> Table {
    let shared = tasks.iter().any(|task| task.owner != tasks[0].owner || task.command.is_none());
    let longest_name = screen().map_or(usize::MAX, |(columns, _)| columns / 4);
    let mut table = Table::new(&["ID", "JOB", "OWNER", "QUEUE", "STATE", "DETAIL", "NAME", "COMMAND"]);
    for task in tasks {
        let queue = Some(task.queue).filter(|queue| !task.state.has_ended() || *queue == Queue::Periodic);
        table.row([
            task.id.to_string(),
            joined(task.job, ""),
            joined(shared.then(|| printable(task.owner.as_str())), ""),
            joined(queue, ""),
            state(task.state).to_string(),
            remark(task, now),
            console::truncate_str(&printable(task.name.as_deref().unwrap_or_default()), longest_name, "…").into(),
            task.command.as_ref().map_or(PRIVATE.into(), ToString::to_string),
        ]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paused_task_is_listed_with_the_time_of_its_pause() {
        let now = WallTime::now();
        let [started, paused] = [3, 1].map(|hours| now - Duration::seconds(hours * 3_600));
        let task = serde_json::json!({
            "id": 1, "owner": "ann", "state": "paused", "queue": "deferrable", "late": false, "spec": {},
            "submitted_at": started, "paused_at": paused,
            "attempts": [{
                "number": 1, "node": "local", "cpus": 1, "started_at": started,
                "leftovers": 0, "output_bytes": 0, "dropped_bytes": 0,
            }],
        });
        assert_eq!(remark(&serde_json::from_value(task).unwrap(), now), format!("since {}", paused.brief(now)));
    }
}
