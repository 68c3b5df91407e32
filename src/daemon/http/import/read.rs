//! Reading a whole export into submissions and schedules, or saying which line is wrong.

use std::collections::{HashMap, HashSet};

use crate::{
    daemon::http::call::BODY,
    model::{
        Attempt, AttemptId, Blob, Digest, Duration, End, Env, Id, Import, Incarnation, JobTitle, MAX_MEMORY, Now,
        Outcome, Owner, Placement, Progress, Reference, Refusal, Schedule, Size, State, Submission, Target, WallTime,
        check_memory, dependency_order, document, parsed_json_size,
    },
    protocol::{
        api::AttemptView,
        export::{ExportedJob, ExportedTask, Line, VERSION},
    },
};

/// Above this, an id is no longer exact in every language that reads JSON.
const HIGHEST_ID: Id = Id(1 << 52);
/// It leaves room to count further attempts.
const HIGHEST_ATTEMPT: u32 = u32::MAX / 2;

/// A job or a single task.
pub struct Item {
    /// Its `Target::Earlier`s are ids in the file.
    pub submission: Submission,
    /// That of the job or the single task.
    pub id: Id,
    pub ids: Vec<Id>,
}

#[derive(Default)]
pub struct Contents {
    /// Each after those that it depends on.
    pub items: Vec<Item>,
    /// The tasks and jobs that had succeeded.
    pub succeeded: HashSet<Id>,
    /// Each with whether it is paused.
    pub schedules: Vec<(Schedule, bool)>,
}

#[derive(Default)]
struct Reader {
    version: u32,
    hold: bool,
    contents: Contents,
    environments: HashMap<u64, Env>,
    /// The `env` and the `stdin` of the tasks so far, to which later tasks may refer.
    envs: HashMap<Id, Env>,
    inputs: HashMap<Id, Blob>,
    /// What each owner's schedules take in memory.
    schedule_memory: HashMap<Owner, Size>,
    job: Option<ExportedJob>,
    /// The tasks of the item that is being read, each with its line.
    tasks: Vec<(usize, ExportedTask)>,
    /// The tasks of the items before it.
    earlier: HashSet<Id>,
    last_id: Id,
}

pub fn read(bytes: &[u8], now: Now) -> Result<Contents, Refusal> {
    let text = document::text(BODY, bytes).map_err(Refusal::invalid)?;
    let mut lines = document::lines(text).map(|(number, line)| (number, parse(number, line)));
    let (version, hold) = match lines.next() {
        Some((_, Ok(Line::DulyExport { version: version @ 1..=VERSION, hold }))) => (version, hold),
        Some((_, Ok(Line::DulyExport { version, .. }))) => {
            return Err(Refusal::invalid(format!(
                "this export has version {version}, and this duly reads up to version {VERSION}"
            )));
        }
        _ => return Err(Refusal::invalid("this is not what `duly export` writes; `duly submit` takes a job file")),
    };
    let mut reader = Reader { version, hold, ..Reader::default() };
    while let Some((number, line)) = lines.next() {
        match line? {
            Line::End {} => {
                reader.finish_item(now)?;
                reader.contents.items = in_dependency_order(std::mem::take(&mut reader.contents.items))?;
                return lines
                    .next()
                    .map_or(Ok(reader.contents), |(number, _)| Err(fault(number, "this follows the end")));
            }
            line => reader.take(number, line, now)?,
        }
    }
    Err(Refusal::invalid("the export has been cut short: its last line is not `end`"))
}

fn fault(line: usize, message: impl std::fmt::Display) -> Refusal {
    Refusal::invalid(format!("{BODY}:{line}: {message}"))
}

fn parse(number: usize, line: &str) -> Result<Line, Refusal> {
    check_memory("the line", parsed_json_size(line.as_bytes()), MAX_MEMORY)
        .map_err(|refusal| fault(number, refusal))?;
    document::json(BODY, number, line).map_err(Refusal::invalid)
}

/// Fills a task's field from the earlier task that it names, or else remembers the field for later tasks. The error is
/// a task that is named and has no such field.
fn share<T: Clone>(known: &mut HashMap<Id, T>, task: Id, field: &mut Option<T>, from: Option<Id>) -> Result<(), Id> {
    match from {
        Some(earlier) => *field = Some(known.get(&earlier).ok_or(earlier)?.clone()),
        None => known.extend(field.clone().map(|value| (task, value))),
    }
    Ok(())
}

impl Reader {
    fn take(&mut self, number: usize, line: Line, now: Now) -> Result<(), Refusal> {
        let mut follow = |id: Id| match std::mem::replace(&mut self.last_id, id) {
            last if last < id && id <= HIGHEST_ID => Ok(()),
            _ => Err(fault(number, format!("the id {id} is out of order, or too high"))),
        };
        match line {
            Line::DulyExport { .. } | Line::End {} => return Err(fault(number, "a second export starts here")),
            Line::Environment { number, variables } => _ = self.environments.insert(number, variables),
            Line::Job(job) => {
                follow(job.id)?;
                self.finish_item(now)?;
                self.job = Some(job);
            }
            Line::Task(mut task) => {
                follow(task.id)?;
                if task.job.is_none() {
                    self.finish_item(now)?;
                }
                let is_foreign = self.tasks.first().is_some_and(|(_, first)| first.owner != task.owner);
                if task.job != self.job.as_ref().map(|job| job.id) || is_foreign {
                    return Err(fault(number, format!("task {} is not with its job", task.id)));
                }
                let first = task.attempts.first().map_or(1, |attempt| attempt.number).clamp(1, HIGHEST_ATTEMPT);
                if task.attempts.iter().zip(first..).any(|(attempt, expected)| attempt.number != expected) {
                    return Err(fault(number, format!("the attempts of task {} are misnumbered", task.id)));
                }
                if let Some(environment) = task.environment {
                    let unknown = || fault(number, format!("there is no environment {environment} before this"));
                    task.spec.base_env = Some(self.environments.get(&environment).ok_or_else(unknown)?.clone());
                }
                let unknown = |id| fault(number, format!("no task {id} before this has that `env` or `stdin`"));
                share(&mut self.envs, task.id, &mut task.spec.env, task.env_from).map_err(unknown)?;
                share(&mut self.inputs, task.id, &mut task.spec.stdin, task.stdin_from).map_err(unknown)?;
                if self.version == 1 && (task.periodic || task.spec.locks.is_some()) {
                    task.spec.pausable.get_or_insert(false);
                }
                self.tasks.push((number, *task));
            }
            Line::Schedule { owner, paused, job } => {
                let schedule = Schedule::new(owner, job.into()).map_err(|refusal| fault(number, refusal))?;
                let memory = self.schedule_memory.entry(schedule.submission.owner.clone()).or_default();
                *memory += schedule.memory();
                check_memory("one owner's schedules", *memory, MAX_MEMORY).map_err(|refusal| fault(number, refusal))?;
                self.contents.schedules.push((schedule, paused));
            }
        }
        Ok(())
    }

    fn finish_item(&mut self, now: Now) -> Result<(), Refusal> {
        let (job, (lines, mut tasks)): (_, (Vec<_>, Vec<_>)) = (self.job.take(), self.tasks.drain(..).unzip());
        let Some(first) = tasks.first() else { return Ok(()) };
        let (id, owner, periodic) = (job.as_ref().map_or(first.id, |job| job.id), first.owner.clone(), first.periodic);
        let submitted = Now { wall: first.submitted_at, steady: now.steady_of(first.submitted_at) };
        let ids: Vec<_> = tasks.iter().map(|task| task.id).collect();
        let after: Vec<_> = tasks.iter_mut().map(|task| self.dependencies(task, &ids)).collect();
        let incomplete = job.as_ref().is_some_and(|job| job.incomplete);
        let succeeded = Vec::from_iter(tasks.iter().filter(|task| task.state == State::Succeeded).map(|task| task.id));
        self.contents.succeeded.extend((succeeded.len() == ids.len() && !incomplete).then_some(id));
        self.contents.succeeded.extend(succeeded);
        let history = Vec::from_iter(tasks.iter_mut().map(|task| history(task, self.hold, now))).into();
        let specs = Vec::from_iter(tasks.into_iter().map(|task| task.spec));
        let title = job.map(|ExportedJob { name, key, .. }| JobTitle { name, key });
        let submission = Submission::exported(owner.clone(), title, specs, periodic);
        let mut submission = (submission.and_then(|submission| submission.with_dependencies(after)))
            .map_err(|refusal| fault(lines[refusal.task_index.unwrap_or(0)], refusal))?;
        if submission.keys.is_empty() {
            // By this a second import knows it, even if the first gave it another id.
            submission.keys.push(Digest::of(&("imported", &owner, id, submitted.wall)));
        }
        submission.import = Some(Import { id, early: false, submitted, incomplete, history });
        self.earlier.extend(&ids);
        self.contents.items.push(Item { submission, id, ids });
        Ok(())
    }

    /// Takes a task's dependencies out of its spec.
    fn dependencies(&self, task: &mut ExportedTask, siblings: &[Id]) -> Vec<(Target, bool)> {
        // Version 1 lists removed dependencies too. Removing one that had not succeeded cancelled its dependents.
        let missing_were_met = self.version == 1 && task.state != State::Cancelled;
        let target = |reference| match reference {
            Reference::Id(id) => match siblings.binary_search(&id) {
                Ok(index) => Some(Target::Sibling(index as u32)),
                Err(_) => (self.earlier.contains(&id) || !missing_were_met).then_some(Target::Earlier(id)),
            },
            Reference::Name(_) => None,
        };
        let spec = &mut task.spec;
        let lists = [(spec.after.take(), false), (spec.after_any.take(), true)].into_iter();
        lists
            .flat_map(|(list, any)| list.into_iter().flatten().filter_map(target).map(move |target| (target, any)))
            .collect()
    }
}

/// The items come in the order of their ids, and keep that, except that a job moves ahead of an older task that waits
/// for it. A replacement makes such a task.
fn in_dependency_order(items: Vec<Item>) -> Result<Vec<Item>, Refusal> {
    let item_of = |id: Id| {
        let index = items.partition_point(|item| item.id <= id).checked_sub(1)?;
        (items[index].id == id || items[index].ids.binary_search(&id).is_ok()).then_some(index)
    };
    let order = dependency_order(items.len(), |index| super::earlier(&items[index].submission).filter_map(item_of))
        .map_err(|cycle| Refusal::invalid(format!("the dependencies of {} form a cycle", items[cycle[0]].id)))?;
    let (mut items, mut lowest_later) = (Vec::from_iter(items.into_iter().map(Some)), Id(u64::MAX));
    let mut ordered = Vec::from_iter(order.into_iter().filter_map(|index| items[index as usize].take()));
    for Item { submission, id, .. } in ordered.iter_mut().rev() {
        submission.import.iter_mut().for_each(|import| import.early = lowest_later < *id);
        lowest_later = lowest_later.min(*id);
    }
    Ok(ordered)
}

/// An attempt that was under way is not under way here, so it is lost, and repeated only if there are retries left.
fn history(task: &mut ExportedTask, hold: bool, now: Now) -> (Progress, Vec<Attempt>) {
    let mut progress = Progress {
        state: task.state,
        delay: task.delay,
        attempts: task.attempts.last().map_or(0, |attempt| attempt.number),
        failures: task.failures,
        late: task.late,
        lost_dependency: Some(task.lost_dependency),
        ..Progress::new(now.steady_of(task.since), task.queue)
    };
    if task.state.is_active() {
        let state = if task.failures < task.spec.retries.unwrap_or(0) { State::Waiting } else { State::Failed };
        progress = Progress { state, since: now.steady, failures: task.failures.saturating_add(1), ..progress };
    }
    let is_ahead = task.spec.at.is_some_and(|at| at.resolve(now.wall) > now.wall);
    if hold && !progress.state.has_ended() && !is_ahead {
        progress.state = State::Held;
    }
    let attempts = task.attempts.drain(..).enumerate().map(|(index, view)| {
        let log = task.logs.get(index).and_then(|name| AttemptId::parse(name));
        attempt(log.unwrap_or(AttemptId::new(task.id, view.number)), view, now)
    });
    (progress, attempts.collect())
}

fn attempt(log: AttemptId, view: AttemptView, now: Now) -> Attempt {
    // A log of store format 1 is recognised by when it was written, which takes an attempt that ran to its end.
    let origin = (log.admitted != WallTime::default() || view.output_bytes > 0).then_some(log);
    let span = |seconds: Option<f64>| Duration::from_seconds(seconds.unwrap_or(0.0));
    let end = End {
        finished_at: view.finished_at.unwrap_or(now.wall),
        outcome: view.outcome.unwrap_or(Outcome::Lost),
        exit_code: view.exit_code,
        signal: view.signal,
        ran: span(view.run_seconds),
        cpu: span(view.cpu_seconds),
        peak_memory: Size(view.peak_memory_bytes.unwrap_or(0)),
        leftovers: view.leftovers,
        output: Size(view.output_bytes),
        dropped: Size(view.dropped_bytes),
        message: view.message,
    };
    Attempt {
        id: AttemptId { task: Id::default(), number: view.number, admitted: view.started_at },
        origin,
        before_edit: view.before_edit,
        incarnation: Incarnation::default(),
        placement: Placement { node: view.node, cpus: view.cpus, memory: Size::ZERO, items: Vec::new() },
        started_at: view.started_at,
        end: Some(end),
    }
}
