//! Matching the lines of a crontab with the schedules that an earlier import made.

use std::collections::{BTreeMap, HashMap};

use crate::{
    model::{
        Command, JobSpec, Owner,
        crontab::{CrontabLine, program_in_name},
    },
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

pub struct Earlier {
    /// The schedules whose names the crontab's lines have.
    named: HashMap<(Owner, String), ScheduleView>,
    /// The other imported schedules, by owner and program.
    lineless: BTreeMap<(Owner, String), Vec<ScheduleView>>,
}

impl Earlier {
    pub fn new<'a>(schedules: Vec<ScheduleView>, entries: impl Iterator<Item = (Owner, &'a CrontabLine)>) -> Self {
        let mut others: BTreeMap<_, _> =
            schedules.into_iter().map(|known| ((known.owner.clone(), known.name.clone()), known)).collect();
        let named =
            entries.filter_map(|(owner, entry)| others.remove_entry(&(owner, entry.job.name.clone()?))).collect();
        let mut lineless = BTreeMap::<_, Vec<_>>::new();
        for ((owner, name), known) in others {
            if let Some(program) = program_in_name(&name) {
                lineless.entry((owner, program.into())).or_default().push(known);
            }
        }
        Self { named, lineless }
    }

    /// No schedule is matched with two lines.
    pub fn take(&mut self, owner: &Owner, job: &JobSpec) -> Match {
        let name = job.name.clone().unwrap_or_default();
        match self.named.remove(&(owner.clone(), name.clone())) {
            Some(known) if known.digest == job.digest().to_string() => Match::Same,
            Some(known) => Match::Differs(known),
            None => self.take_edited(owner, &name, job).map_or(Match::New, Match::Edited),
        }
    }

    /// One that runs the same program, with the same command or at the same times.
    fn take_edited(&mut self, owner: &Owner, name: &str, job: &JobSpec) -> Option<ScheduleView> {
        let candidates = self.lineless.get_mut(&(owner.clone(), program_in_name(name)?.into()))?;
        let script = |command: &Option<Command>| command.as_ref().and_then(|command| command.words().last().cloned());
        let same_command = candidates.iter().position(|known| script(&known.command) == script(&job.tasks[0].command));
        let same_times = || candidates.iter().position(|known| Some(&known.schedule) == job.schedule.as_ref());
        same_command.or_else(same_times).map(|place| candidates.remove(place))
    }

    /// The owner's imported schedules that no line was matched with.
    pub fn unmatched(&self, owner: &Owner) -> Vec<&str> {
        let all = self.lineless.values().flatten();
        all.filter(|known| known.owner == *owner).map(|known| known.name.as_str()).collect()
    }
}
