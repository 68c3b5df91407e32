//! Validation: from what was written to what the scheduler accepts. Linear in its input, and done off the loop.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use crate::model::{
    At, Attempt, Code, DEFAULT_BACKOFF, DEFAULT_KILL_GRACE, Digest, Duration, ExecSpec, Footprint, HistoryKey, Id,
    JobSpec, MAX_MEMORY, Now, Owner, Progress, Reference, Refusal, Requirements, Size, TaskSpec, check_memory,
    dependency_order, suggestion,
};

pub const MAX_REQUEST: Size = Size(128 << 20);
pub const MAX_JOB_TASKS: usize = 1_000_000;
/// For names, keys, locks and labels.
const MAX_LABEL: usize = 1024;
const MAX_LOCKS: usize = 100;
/// Linux refuses a longer argument or variable.
const MAX_ARGUMENT: usize = 128 * 1024 - 1;

/// A task or a job that is valid in itself. The scheduler still checks it against the budgets and the tasks it has.
#[derive(Clone, Debug)]
pub struct Submission {
    pub owner: Owner,
    /// Missing for a single task.
    pub job: Option<JobTitle>,
    pub tasks: Arc<Vec<NewTask>>,
    /// Indexes into `tasks`, each after its dependencies.
    pub order: Arc<Vec<u32>>,
    /// The distinct requirements among the tasks, each with the first task to have them.
    pub requirements: Arc<Vec<(Arc<Requirements>, usize)>>,
    /// The job's key and those of its tasks.
    pub keys: Vec<Digest>,
    pub fingerprint: Digest,
    /// Overwrite what has the same key, if it has not started.
    pub replace: bool,
    pub periodic: bool,
    /// The running task that submits this, and will wait for it.
    pub parent: Option<Id>,
    pub import: Option<Import>,
    pub footprint: Footprint,
}

#[derive(Clone, Debug)]
pub struct JobTitle {
    pub name: Option<String>,
    pub key: Option<String>,
}

/// A task that has no id yet.
#[derive(Clone, Debug)]
pub struct NewTask {
    pub requirements: Arc<Requirements>,
    pub at: Option<At>,
    /// Each with whether any end will do.
    pub after: Vec<(Target, bool)>,
    pub history_key: HistoryKey,
    pub exec: ExecSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// An index into the same job.
    Sibling(u32),
    /// A task or job that was submitted before.
    Earlier(Id),
}

impl NewTask {
    pub fn siblings(&self) -> impl Iterator<Item = usize> + '_ {
        self.after.iter().filter_map(|(target, _)| match target {
            Target::Sibling(index) => Some(*index as usize),
            Target::Earlier(_) => None,
        })
    }
}

/// The past of a submission that comes from an export.
#[derive(Clone, Debug)]
pub struct Import {
    /// Kept unless it has been given out here.
    pub id: Id,
    /// It goes ahead of submissions with lower ids, because one of those waits for it.
    pub early: bool,
    pub submitted: Now,
    /// As `Job::incomplete`.
    pub incomplete: bool,
    /// For each task. None may be running or paused, and the scheduler corrects the ids in the attempts.
    pub history: Arc<Vec<(Progress, Vec<Attempt>)>>,
}

impl Submission {
    pub fn task(owner: Owner, spec: TaskSpec, periodic: bool) -> Result<Self, Refusal> {
        Self::new(owner, None, &TaskSpec::default(), vec![spec], periodic, MAX_MEMORY)
    }

    /// Tasks from an export. No limit on memory applies: a backup of what a daemon held must always restore.
    pub fn exported(
        owner: Owner,
        job: Option<JobTitle>,
        specs: Vec<TaskSpec>,
        periodic: bool,
    ) -> Result<Self, Refusal> {
        Self::new(owner, job, &TaskSpec::default(), specs, periodic, Size::MAX)
    }

    /// The fields that only a schedule has are `Schedule`'s to read, and without `periodic` are refused.
    pub fn job(owner: Owner, spec: JobSpec, periodic: bool) -> Result<Self, Refusal> {
        let scheduled = [
            ("schedule", spec.schedule.is_some()),
            ("timezone", spec.timezone.is_some()),
            ("overlap", spec.overlap.is_some()),
            ("catch_up", spec.catch_up.is_some()),
        ];
        if let Some((field, _)) = scheduled.iter().find(|(_, given)| *given && !periodic) {
            return Err(Refusal::invalid(format!("`{field}` has a meaning only in a job with a `schedule`")));
        }
        if spec.tasks.is_empty() {
            return Err(Refusal::invalid("the job has no tasks"));
        }
        Self::new(
            owner,
            Some(JobTitle { name: spec.name, key: spec.key }),
            &spec.defaults,
            spec.tasks,
            periodic,
            MAX_MEMORY,
        )
    }

    pub fn check_size(tasks: usize) -> Result<(), Refusal> {
        let message = || format!("the job has {tasks} tasks, over the limit of {MAX_JOB_TASKS}");
        if tasks > MAX_JOB_TASKS { Err(Refusal::new(Code::TooLarge, message())) } else { Ok(()) }
    }

    fn new(
        owner: Owner,
        job: Option<JobTitle>,
        defaults: &TaskSpec,
        mut specs: Vec<TaskSpec>,
        periodic: bool,
        limit: Size,
    ) -> Result<Self, Refusal> {
        Self::check_size(specs.len())?;
        check_labels(job.iter().flat_map(|job| job.name.iter().chain(&job.key)))
            .map_err(|fault| Refusal::invalid(format!("the job {fault}")))?;
        let what = if job.is_some() { "the job, with its defaults in every task," } else { "the task" };
        let mut footprint = Footprint::of(defaults, &specs, limit);
        check_memory(what, footprint.peak(), limit)?;
        let names = Names::of(if job.is_some() { &specs } else { &[] }, defaults);
        let mut requirements = HashMap::new();
        let mut tasks = Vec::with_capacity(specs.len());
        specs.reverse();
        while let Some(spec) = specs.pop() {
            let index = tasks.len();
            // The specs give their memory back as the new tasks take it.
            if specs.capacity() - specs.len() > 16_384 {
                specs.shrink_to_fit();
            }
            let spec = spec.over(defaults);
            let name = spec.name.clone();
            let mut new_task = new_task(spec, &names).map_err(|fault| {
                Refusal::invalid(format!("{} {fault}", label(job.is_some(), index, name.as_deref()))).at(index)
            })?;
            let (shared, first) =
                requirements.entry(new_task.requirements.clone()).or_insert((new_task.requirements, index));
            new_task.requirements = shared.clone();
            if *first == index {
                footprint.add_requirements(shared);
                check_memory(what, footprint.peak(), limit)?;
            }
            tasks.push(new_task);
        }
        let order = dependency_order(tasks.len(), |index| tasks[index].siblings())
            .map_err(|cycle| cycle_refusal(&tasks, &cycle))?;
        let keys = keys(&owner, job.as_ref(), &tasks)?;
        let fingerprint = if keys.is_empty() { Digest::default() } else { fingerprint(job.is_some(), &tasks) };
        let mut requirements: Vec<_> = requirements.into_values().collect();
        requirements.sort_by_key(|(_, index)| *index);
        let (tasks, order, requirements) = (tasks.into(), order.into(), requirements.into());
        Ok(Self {
            owner,
            job,
            tasks,
            order,
            requirements,
            keys,
            fingerprint,
            replace: false,
            periodic,
            parent: None,
            import: None,
            footprint,
        })
    }

    /// With these dependencies, a list for each task, in place of its own: for tasks that need not have names.
    pub fn with_dependencies(mut self, after: Vec<Vec<(Target, bool)>>) -> Result<Self, Refusal> {
        let tasks = Arc::make_mut(&mut self.tasks);
        for (new_task, mut after) in tasks.iter_mut().zip(after) {
            after.sort();
            after.dedup_by_key(|(target, _)| *target);
            self.footprint.add_dependencies(after.len());
            new_task.after = after;
        }
        let order = dependency_order(tasks.len(), |index| tasks[index].siblings());
        Ok(Self { order: order.map_err(|cycle| cycle_refusal(tasks, &cycle))?.into(), ..self })
    }

    /// About the bytes of its records. What its tasks share is counted once.
    pub fn stored_size(&self) -> Size {
        const PROGRESS: usize = 60;
        const ATTEMPT: usize = 200;
        let attempt = |attempt: &Attempt| {
            ATTEMPT + attempt.end.iter().flat_map(|end| &end.message).map(String::len).sum::<usize>()
        };
        let history = self.import.iter().flat_map(|import| import.history.iter());
        let past: usize = history.map(|(_, attempts)| PROGRESS + attempts.iter().map(attempt).sum::<usize>()).sum();
        self.footprint.stored + Size(past as u64)
    }

    /// How a message names the task at this index.
    pub fn label(&self, index: usize) -> String {
        label(self.job.is_some(), index, self.tasks[index].exec.name.as_deref())
    }
}

fn label(in_job: bool, index: usize, name: Option<&str>) -> String {
    match name {
        Some(name) if name.len() <= MAX_LABEL => format!("task {name:?}"),
        _ if in_job => format!("task number {} of the job", index + 1),
        _ => "the task".into(),
    }
}

/// Each name in a job, with its task's index unless several have it.
struct Names(HashMap<String, Option<u32>>);

impl Names {
    fn of(specs: &[TaskSpec], defaults: &TaskSpec) -> Self {
        let mut names = HashMap::new();
        if specs.iter().chain([defaults]).any(|spec| spec.after.is_some() || spec.after_any.is_some()) {
            for (index, spec) in specs.iter().enumerate() {
                if let Some(name) = spec.name.as_ref().or(defaults.name.as_ref()) {
                    names.entry(name.clone()).and_modify(|only| *only = None).or_insert(Some(index as u32));
                }
            }
        }
        Self(names)
    }

    fn resolve(&self, reference: Reference) -> Result<Target, String> {
        match reference {
            Reference::Id(id) if self.0.contains_key(&id.to_string()) => {
                Err(format!("depends on {id}, which is both an id and a name in this job; write \"{id}\" for the name"))
            }
            Reference::Id(id) => Ok(Target::Earlier(id)),
            Reference::Name(name) => match self.0.get(&name) {
                Some(Some(index)) => Ok(Target::Sibling(*index)),
                Some(None) => Err(format!("depends on {name:?}, which is the name of several tasks in this job")),
                None if self.0.is_empty() => (name.parse().map(Target::Earlier))
                    .map_err(|_| format!("depends on {name:?}, which is neither an id nor a name in the same job")),
                None => {
                    let hint = suggestion(&name, self.0.keys().map(String::as_str));
                    Err(format!("depends on {name:?}, which is not in this job{hint}"))
                }
            },
        }
    }
}

/// The error is the rest of a sentence about the task.
fn new_task(spec: TaskSpec, names: &Names) -> Result<NewTask, String> {
    let command = spec.command.ok_or("has no command")?;
    if command.words().first().is_none_or(|program| program.0.is_empty()) {
        return Err("has an empty command".into());
    }
    if command.words().iter().chain(&spec.cwd).any(|word| word.0.contains(&0)) {
        return Err("has a NUL byte in its command or folder, which no program can receive".into());
    }
    if command.words().iter().any(|word| word.0.len() > MAX_ARGUMENT) {
        return Err("has an argument over Linux's limit of 128K; pass the data in `stdin`".into());
    }
    if spec.cap == Some(Duration::ZERO) || spec.memory == Some(Size::ZERO) {
        return Err("has a `cap` or `memory` of zero, which would kill it at once; leave it out for no limit".into());
    }
    if spec.restartable == Some(true) && spec.attached == Some(true) {
        return Err("cannot be `restartable`, since the input of `duly run` cannot be replayed; use `duly add`".into());
    }
    if spec.umask.is_some_and(|umask| umask > 0o777) {
        return Err("has a `umask` above 0o777".into());
    }
    spec.process_limits.iter().try_for_each(|process_limits| process_limits.check())?;
    let sorted = |words: Option<Vec<String>>| {
        let mut words = words.unwrap_or_default();
        words.sort();
        words.dedup();
        words
    };
    let lengths = spec.locks.iter().chain(&spec.labels).map(Vec::len).chain(spec.needs.iter().map(BTreeMap::len));
    if lengths.max() > Some(MAX_LOCKS) {
        return Err(format!("has more locks, labels or needs than the limit of {MAX_LOCKS}"));
    }
    let (locks, labels) = (sorted(spec.locks), sorted(spec.labels));
    check_labels(spec.name.iter().chain(&spec.key).chain(&locks).chain(&labels))?;

    let strict = spec.after.into_iter().flatten().map(|reference| (reference, false));
    let references = strict.chain(spec.after_any.into_iter().flatten().map(|reference| (reference, true)));
    let resolved = references.map(|(reference, any)| Ok((names.resolve(reference)?, any)));
    let mut after = resolved.collect::<Result<Vec<_>, String>>()?;
    after.sort();
    after.dedup_by_key(|(target, _)| *target);

    let requirements = Requirements {
        within: spec.within,
        priority: spec.priority.unwrap_or(0),
        cpus: spec.cpus,
        memory: spec.memory,
        needs: spec.needs.into_iter().flatten().filter(|(_, amount)| *amount > 0).collect(),
        pausable: spec.pausable,
        locks,
        cap: spec.cap,
        estimate: spec.estimate,
        retries: spec.retries.unwrap_or(0),
        backoff: spec.backoff.unwrap_or(DEFAULT_BACKOFF),
        node: spec.node,
        labels,
        lost_after: spec.lost_after,
        restartable: spec.restartable.unwrap_or(false),
        avoid: Vec::new(),
    };
    let exec = ExecSpec {
        name: spec.name,
        command,
        key: spec.key,
        cwd: spec.cwd,
        umask: spec.umask,
        process_limits: spec.process_limits,
        env: spec.env,
        base_env: spec.base_env,
        stdin: spec.stdin,
        notify: spec.notify,
        notify_node: spec.notify_node,
        leftovers: spec.leftovers.unwrap_or_default(),
        kill_grace: spec.kill_grace.unwrap_or(DEFAULT_KILL_GRACE),
        attached: spec.attached.unwrap_or(false),
    };
    Ok(NewTask { requirements: requirements.into(), at: spec.at, after, history_key: HistoryKey::of(&exec), exec })
}

fn check_labels<'a>(mut labels: impl Iterator<Item = &'a String>) -> Result<(), String> {
    labels.try_for_each(|label| match label.len() {
        0 => Err("has an empty name, key, lock or label".into()),
        1..=MAX_LABEL => Ok(()),
        _ => Err(format!("has a name, key, lock or label over the limit of {MAX_LABEL} bytes")),
    })
}

fn cycle_refusal(tasks: &[NewTask], cycle: &[usize]) -> Refusal {
    const SHOWN: usize = 20;
    let name = |index: &usize| format!("{:?}", tasks[*index].exec.name.as_deref().unwrap_or_default());
    let mut path: Vec<_> = cycle.iter().take(SHOWN).map(name).collect();
    path.extend((cycle.len() > SHOWN).then(|| format!("{} more", cycle.len() - SHOWN)));
    path.push(name(&cycle[0]));
    Refusal::invalid(format!("the dependencies form a cycle: {}", path.join(" after "))).at(cycle[0])
}

fn keys(owner: &Owner, job: Option<&JobTitle>, tasks: &[NewTask]) -> Result<Vec<Digest>, Refusal> {
    let mut seen = HashSet::new();
    let texts = job.map(|job| &job.key).into_iter().chain(tasks.iter().map(|task| &task.exec.key)).flatten();
    let digest = |key| match seen.insert(key) {
        true => Ok(Digest::of(&(owner, key))),
        false => Err(Refusal::invalid(format!("the key {key:?} is used twice in the job"))),
    };
    texts.map(digest).collect()
}

fn fingerprint(is_job: bool, tasks: &[NewTask]) -> Digest {
    tasks.iter().fold(Digest::of(&is_job), |so_far, NewTask { exec, .. }| {
        let shared = [exec.stdin.as_ref(), exec.env.as_ref().map(|env| &env.0)].map(|blob| blob.map(|b| b.digest()));
        Digest::of(&(so_far, &exec.command, &exec.cwd, shared))
    })
}
