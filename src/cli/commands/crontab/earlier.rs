//! Matching the lines of a crontab with the schedules that an earlier import made.

use std::collections::BTreeMap;

use crate::{
    model::{Command, JobSpec, Owner, crontab::program_in_name},
    protocol::api::ScheduleView,
};

pub enum Match {
    New,
    Same,
    /// The line has its schedule, but the line's variables or the schedule have changed since.
    Differs(ScheduleView),
    /// The line seems to be an edit of the line that made this schedule, which has another name.
    Edited(ScheduleView),
}

/// A match for each line, and the imported schedules that are left over. No schedule is matched with two lines.
///
/// All lines are tried by name first, then by command, and only then by their times. So a new line that runs at a moved
/// line's old times does not take that line's schedule.
pub fn match_lines(lines: &[(Owner, &JobSpec)], schedules: Vec<ScheduleView>) -> (Vec<Match>, Vec<ScheduleView>) {
    let mut left = BTreeMap::from_iter(schedules.into_iter().map(|old| ((old.owner.clone(), old.name.clone()), old)));
    let name = |job: &JobSpec| job.name.clone().unwrap_or_default();
    let mut matches = Vec::from_iter(lines.iter().map(|(owner, job)| match left.remove(&(owner.clone(), name(job))) {
        Some(old) if old.digest == job.digest().to_string() => Match::Same,
        Some(old) => Match::Differs(old),
        None => Match::New,
    }));
    let mut left = Vec::from_iter(left.into_values().filter(|old| program_in_name(&old.name).is_some()));
    for is_alike in [has_same_script, has_same_times] {
        for ((owner, job), found) in lines.iter().zip(&mut matches).filter(|(_, found)| matches!(found, Match::New)) {
            let name = name(job);
            let is_edit = |old: &ScheduleView| {
                old.owner == *owner && program_in_name(&old.name) == program_in_name(&name) && is_alike(old, job)
            };
            if let Some(index) = left.iter().position(is_edit) {
                *found = Match::Edited(left.remove(index));
            }
        }
    }
    (matches, left)
}

fn has_same_script(old: &ScheduleView, job: &JobSpec) -> bool {
    let script = |command: &Option<Command>| command.as_ref().and_then(|command| command.words().last().cloned());
    script(&old.command) == script(&job.tasks[0].command)
}

fn has_same_times(old: &ScheduleView, job: &JobSpec) -> bool {
    Some(&old.schedule) == job.schedule.as_ref()
}
