//! Taking in an export. All of it is validated first, and what is here already is passed over.

mod read;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use self::read::{Contents, Item};
use super::{
    call::{Answer, Call, json},
    submit, views,
};
use crate::{
    daemon::{
        event_loop::{Command, Submitted},
        process::service,
    },
    model::{Id, Refusal, Size, Submission, Target, catch_panic},
    protocol::api::Imported,
    scheduler::Accepted,
    store::Store,
};

/// Larger than any other request, since it carries all that a daemon has.
const LARGEST: Size = Size(4 << 30);

pub async fn import(mut call: Call) -> Answer {
    call.require_admin("import, since that makes tasks for any user")?;
    let (bytes, now) = (call.bytes(LARGEST).await?, call.ask(|core, _| Ok(core.now)).await?);
    let size = Size(bytes.len() as u64);
    let mut contents = call.work(move |_| catch_panic(|| read::read(&bytes, now)).map_err(Refusal::invalid)?).await?;
    // An export holds nearly everything in full, and so is larger than its records.
    let _reservation = call.app.storage.reserve(size, contents.items.iter().map(|item| item.ids.len()).sum()).await?;
    let succeeded = std::mem::take(&mut contents.succeeded);
    let mut importer = Importer { call: &call, ids: HashMap::new(), succeeded, done: Imported::default() };
    let result = importer.take_in(contents).await;
    tokio::task::spawn_blocking(service::return_memory);
    result.map(|()| json(&importer.done)).map_err(|refusal| {
        let Imported { tasks, schedules, .. } = importer.done;
        let sofar = format!("{tasks} tasks and {schedules} schedules were imported, and importing again adds the rest");
        Refusal::new(refusal.code, format!("{refusal}. {sofar}"))
    })
}

struct Importer<'a> {
    call: &'a Call,
    /// For each task and job in the file that has been dealt with, its id here.
    ids: HashMap<Id, Id>,
    /// As `Contents::succeeded`.
    succeeded: HashSet<Id>,
    done: Imported,
}

impl Importer<'_> {
    async fn take_in(&mut self, Contents { items, schedules, .. }: Contents) -> Result<(), Refusal> {
        let items =
            self.call.work(move |store| items.into_iter().map(|item| Ok((is_here(store, &item)?, item))).collect());
        let items: Vec<_> = items.await?;
        let mut under_way = Vec::new();
        for (is_here, Item { mut submission, id, ids }) in items {
            if is_here {
                self.done.skipped += ids.len() as u64;
                self.ids.extend(ids.iter().chain([&id]).map(|id| (*id, *id)));
                continue;
            }
            // Many go into one commit, but one that depends on others must learn their ids first.
            let needs_ids = earlier(&submission).any(|id| !self.ids.contains_key(&id));
            if needs_ids || under_way.len() == views::CHUNK {
                self.settle(std::mem::take(&mut under_way)).await?;
            }
            self.renumber(&mut submission).await?;
            under_way.push((id, ids, submit::send(&self.call.app, submission)));
        }
        self.settle(under_way).await?;
        let mut schedules = schedules.into_iter().peekable();
        while schedules.peek().is_some() {
            let chunk = Vec::from_iter(schedules.by_ref().take(views::CHUNK));
            let added = self.call.app.mailbox.request(|reply| Command::ImportSchedules { schedules: chunk, reply });
            self.done.schedules += added.await?;
        }
        Ok(())
    }

    async fn settle(
        &mut self,
        under_way: Vec<(Id, Vec<Id>, impl Future<Output = Result<Submitted, Refusal>>)>,
    ) -> Result<(), Refusal> {
        let mut refused = None;
        for (old, ids, submitted) in under_way {
            match submitted.await.map(|submitted| submitted.accepted) {
                Ok(Accepted { id, size, created }) => {
                    *(if created { &mut self.done.tasks } else { &mut self.done.skipped }) += ids.len() as u64;
                    self.ids.insert(old, id);
                    for (old, new) in ids.into_iter().zip((id.0 + u64::from(size.is_some())..).map(Id)) {
                        self.done.renumbered |= created && old != new;
                        self.ids.insert(old, new);
                    }
                }
                Err(refusal) => {
                    _ = refused.get_or_insert(Refusal::new(refusal.code, format!("for task {}, {refusal}", ids[0])))
                }
            }
        }
        refused.map_or(Ok(()), Err)
    }

    /// Gives its dependencies their ids here, and drops those that are not in the file or have been removed meanwhile.
    /// A task that has yet to start never does, if it needed one of those to succeed and that had not.
    async fn renumber(&self, submission: &mut Submission) -> Result<(), Refusal> {
        let mut here: HashMap<_, _> = earlier(submission).filter_map(|old| Some((old, *self.ids.get(&old)?))).collect();
        if earlier(submission).next().is_none() {
            return Ok(());
        }
        let kept = self.call.ask(|core, _| {
            here.retain(|_, new| core.queries().owner(*new).is_some());
            Ok(here)
        });
        let here = kept.await?;
        let history = submission.import.iter_mut().flat_map(|import| Arc::make_mut(&mut import.history));
        for (new_task, (progress, _)) in Arc::make_mut(&mut submission.tasks).iter_mut().zip(history) {
            new_task.after.retain_mut(|(target, any)| {
                let Target::Earlier(id) = target else { return true };
                if !(here.contains_key(id) || *any || self.succeeded.contains(id)) && progress.attempts == 0 {
                    progress.lost_dependency = Some(true);
                }
                here.get(id).inspect(|new| *id = **new).is_some()
            });
        }
        Ok(())
    }
}

fn earlier(submission: &Submission) -> impl Iterator<Item = Id> {
    submission.tasks.iter().flat_map(|new_task| &new_task.after).filter_map(|(target, _)| match target {
        Target::Earlier(id) => Some(*id),
        Target::Sibling(_) => None,
    })
}

/// Whether this is the daemon that it was exported from, and still has it.
fn is_here(store: &Store, Item { submission, .. }: &Item) -> Result<bool, Refusal> {
    let Some(import) = &submission.import else { return Ok(false) };
    let found = match submission.job {
        Some(_) => store.job(import.id)?.filter(|job| job.published).map(|job| (job.owner, job.submitted)),
        None => store.task(import.id, None)?.map(|task| (task.header.owner, task.header.submitted)),
    };
    Ok(found.is_some_and(|(owner, submitted)| owner == submission.owner && submitted.wall == import.submitted.wall))
}
