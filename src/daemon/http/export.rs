//! Writing an export, a piece at a time while work goes on.

use std::collections::{HashMap, HashSet, hash_map};

use super::{
    call::{Answer, Call, JSON_LINES, Pieces, append_line, line},
    views,
};
use crate::{
    model::{Blob, Digest, Env, Id, Now, Refusal, Selection},
    protocol::export::{ExportedJob, ExportedTask, Line, VERSION},
    scheduler::{Queries, TaskStatus},
    store::{Blobs, Store, Stored},
};

/// A piece ends with the task that takes it past this size.
const PIECE: usize = 256 << 10;
/// An `env` or a `stdin` of up to this many bytes is repeated in each task that has it.
const SHORT: usize = 256;

pub async fn export(call: Call) -> Answer {
    respond(call, false).await
}

pub async fn respond(call: Call, hold: bool) -> Answer {
    let ids = call.ask(|core, caller| {
        let owner = (!caller.admin).then(|| caller.owner.clone());
        let queries = core.queries();
        Ok(queries.without_partial_jobs(queries.select(&Selection { owner, ..Selection::default() }).0))
    });
    let (ids, written) = (ids.await?, Written::default());
    Ok(Export { call, ids, written, stage: Stage::Start { hold } }.respond(JSON_LINES))
}

struct Export {
    call: Call,
    /// The tasks still to be written.
    ids: roaring::RoaringTreemap,
    written: Written,
    stage: Stage,
}

enum Stage {
    Start { hold: bool },
    Body,
    Done,
}

#[derive(Default)]
struct Written {
    environments: HashMap<Digest, u64>,
    /// For each long `env` and `stdin`, the task whose line holds it.
    envs: HashMap<Digest, Id>,
    inputs: HashMap<Digest, Id>,
    job: Option<Id>,
}

impl Pieces for Export {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(Some(match std::mem::replace(&mut self.stage, Stage::Body) {
            Stage::Start { hold } => line(&Line::DulyExport { version: VERSION, hold }),
            Stage::Body if !self.ids.is_empty() => self.tasks().await?,
            Stage::Body => {
                self.stage = Stage::Done;
                self.schedules_and_end().await?
            }
            Stage::Done => return Ok(None),
        }))
    }
}

impl Export {
    async fn tasks(&mut self) -> Result<Vec<u8>, Refusal> {
        let chunk = Vec::from_iter(self.ids.iter().take(views::CHUNK).map(Id));
        let known = self.call.ask(move |core, _| Ok((look_up(&core.queries(), &chunk), core.now)));
        let (((statuses, mut reached), now), mut written) = (known.await?, std::mem::take(&mut self.written));
        let piece = self.call.work(move |store| {
            let (mut lines, mut blobs) = (Vec::new(), Blobs::new());
            for (status, removed) in statuses {
                let Some(mut stored) = store.history(status.id, Some(&mut blobs))? else { continue };
                // A removed dependency either succeeded, or has set `lost_dependency`.
                stored.task.header.after.retain(|edge| !removed.contains(&edge.task));
                written.task(store, stored, &status, now, &mut lines)?;
                if lines.len() > PIECE {
                    reached = status.id;
                    break;
                }
            }
            Ok((lines, reached, written))
        });
        let lines;
        (lines, reached, self.written) = piece.await?;
        self.ids.remove_range(..=reached.0);
        Ok(lines)
    }

    async fn schedules_and_end(&self) -> Result<Vec<u8>, Refusal> {
        let schedules = self.call.ask(|core, caller| {
            let all = core
                .queries()
                .schedules()
                .map(|(schedule, firings)| (&schedule.submission.owner, &schedule.spec, firings.paused));
            let own = all.filter(|(owner, ..)| caller.acts_for(owner));
            Ok(Vec::from_iter(own.map(|(owner, spec, paused)| (owner.clone(), spec.clone(), paused))))
        });
        let schedules = schedules.await?.into_iter();
        let lines =
            schedules.map(|(owner, spec, paused)| Line::Schedule { owner, paused, job: Box::new((*spec).clone()) });
        self.call.work(|_| Ok(lines.chain([Line::End {}]).flat_map(|each| line(&each)).collect())).await
    }
}

/// Where each of the first of these tasks stands, with those of its dependencies that have been removed. Also returns
/// the last id that it reached.
fn look_up(queries: &Queries, ids: &[Id]) -> (Vec<(TaskStatus, HashSet<Id>)>, Id) {
    const MOST_DEPENDENCIES: usize = 50_000;
    let (mut found, mut reached, mut seen) = (Vec::new(), Id::default(), 0);
    for &id in ids {
        let dependencies = queries.dependencies(id);
        let removed = dependencies.iter().map(|edge| edge.task).filter(|parent| !queries.is_kept(*parent));
        found.extend(queries.task(id).map(|status| (status, removed.collect())));
        (reached, seen) = (id, seen + dependencies.len());
        if seen > MOST_DEPENDENCIES {
            break;
        }
    }
    (found, reached)
}

impl Written {
    /// Appends a task's line, after those of its job and its environment if it is the first to need them.
    fn task(
        &mut self,
        store: &Store,
        stored: Stored,
        status: &TaskStatus,
        now: Now,
        lines: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let Stored { mut task, progress, attempts } = stored;
        // If it has moved on since the scheduler was asked, only the store agrees with its attempts.
        let has_moved = |stored: &crate::model::Progress| stored.since > status.progress.since;
        let progress = progress.filter(has_moved).unwrap_or(status.progress);
        if let Some(id) = task.header.job.filter(|job| self.job != Some(*job)) {
            let Some(job) = store.job(id)? else { return Ok(()) };
            append_line(
                &Line::Job(ExportedJob { id, name: job.name, key: job.key, incomplete: job.incomplete }),
                lines,
            );
            self.job = Some(id);
        }
        let environment = task.exec.base_env.take().map(|variables| {
            let number = self.environments.len() as u64 + 1;
            match self.environments.entry(variables.0.digest()) {
                hash_map::Entry::Occupied(known) => *known.get(),
                hash_map::Entry::Vacant(new) => {
                    append_line(&Line::Environment { number, variables }, lines);
                    *new.insert(number)
                }
            }
        });
        let env_from = task.exec.env.as_ref().and_then(|Env(blob)| first_holder(&mut self.envs, blob, status.id));
        let stdin_from = task.exec.stdin.as_ref().and_then(|blob| first_holder(&mut self.inputs, blob, status.id));
        task.exec.env.take_if(|_| env_from.is_some());
        task.exec.stdin.take_if(|_| stdin_from.is_some());
        let exported = ExportedTask {
            id: status.id,
            job: task.header.job,
            owner: status.owner.clone(),
            submitted_at: task.header.submitted.wall,
            periodic: task.header.periodic,
            spec: task.spec(),
            lost_dependency: status.progress.has_lost_dependency() || progress.has_lost_dependency(),
            environment,
            env_from,
            stdin_from,
            state: progress.state,
            queue: progress.queue,
            since: now.wall_of(progress.since),
            delay: progress.delay,
            failures: progress.failures,
            late: progress.late,
            logs: attempts.iter().map(|attempt| attempt.log().to_string()).collect(),
            attempts: attempts.into_iter().map(views::attempt).collect(),
        };
        append_line(&Line::Task(exported.into()), lines);
        Ok(())
    }
}

/// The earlier task whose line holds this blob. If there is none, `task` becomes its holder.
fn first_holder(holders: &mut HashMap<Digest, Id>, blob: &Blob, task: Id) -> Option<Id> {
    (blob.bytes().len() > SHORT).then(|| *holders.entry(blob.digest()).or_insert(task)).filter(|first| *first != task)
}
