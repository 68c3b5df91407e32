//! Changing tasks that are there: cancel, retry, hold, release, remove and edit.

use std::sync::Arc;

use axum::response::Response;
use roaring::RoaringTreemap;

use super::{
    call::{Answer, Call, json},
    submit, tasks, views,
};
use crate::{
    daemon::{
        event_loop::{
            Command, CoreView,
            edits::{Edit, Edited},
            watchers::Watch,
        },
        process::service,
    },
    model::{Footprint, Id, MAX_MEMORY, Operation, Refusal, Selection, Size, Submission, TaskSpec, check_memory},
    protocol::api::{Alteration, Altered},
    store::{Blobs, Store},
};

pub async fn operate(mut call: Call, operation: Operation) -> Answer {
    match call.json().await? {
        Alteration { set: Some(_), .. } => Err(Refusal::invalid(format!("`set` is for edit, and not for {operation}"))),
        Alteration { select, search: None, .. } => apply(&call, operation, select).await,
        Alteration { mut select, search, .. } => {
            // Given ids, the scheduler would take unfinished work to have been named for removal.
            select.fill_states(operation);
            match Vec::from_iter(found(&call, select.clone(), search).await?.iter().map(Id)) {
                ids if ids.is_empty() => Ok(altered(0)),
                ids => apply(&call, operation, Selection { ids, ..select }).await,
            }
        }
    }
}

pub async fn operate_one(mut call: Call, operation: Operation) -> Answer {
    let ids = vec![call.id().await?];
    apply(&call, operation, Selection { ids, ..Selection::default() }).await
}

async fn apply(call: &Call, operation: Operation, selection: Selection) -> Answer {
    let caller = call.caller().clone();
    let applied = call.app.mailbox.request(|reply| Command::Operate { caller, operation, selection, reply });
    Ok(altered(applied.await?))
}

/// The tasks that are meant, all of which the caller may change.
async fn found(call: &Call, selection: Selection, search: Option<String>) -> Result<RoaringTreemap, Refusal> {
    let selected = call.ask(move |core, caller| {
        let queries = core.queries();
        Ok(queries.select(&selection.scoped(caller, |id| queries.owner(id))?).0)
    });
    let (ids, caller) = (selected.await?, call.caller().clone());
    let Some(text) = search else { return Ok(ids) };
    call.work(move |store| tasks::containing(store, &caller, ids.iter().map(Id), &text).map(|id| Ok(id?.0)).collect())
        .await
}

pub async fn edit(mut call: Call) -> Answer {
    let Alteration { select, search, set } = call.json().await?;
    edit_all(&call, select, search, set.unwrap_or_default()).await
}

pub async fn edit_one(mut call: Call) -> Answer {
    let (ids, set) = (vec![call.id().await?], call.json().await?);
    edit_all(&call, Selection { ids, ..Selection::default() }, None, set).await
}

/// A task that is named must take the edit. Of a job or a filter, those that have started are passed over.
async fn edit_all(call: &Call, selection: Selection, search: Option<String>, mut set: TaskSpec) -> Answer {
    if set == TaskSpec::default() {
        return Err(Refusal::invalid("the edit gives no field to change"));
    }
    if set.key.is_some() || set.attached.is_some() {
        return Err(Refusal::invalid("a task's `key` and `attached` cannot be changed; submit a new task"));
    }
    let states_after = set.after.is_some();
    if set.notify.is_some() {
        super::submit::notify_at_origin(&mut set, call.origin());
    }
    let (set, named) = (Arc::new(set), Arc::new(RoaringTreemap::from_iter(selection.ids.iter().map(|id| id.0))));
    let (mut left, mut edited) = (found(call, selection, search).await?, 0);
    check_size(&set, left.len())?;
    while !left.is_empty() {
        let (chunk, set, named) = (Vec::from_iter(left.iter().take(views::CHUNK).map(Id)), set.clone(), named.clone());
        let watch =
            |core: &mut CoreView, _: &_| Ok(chunk.into_iter().map(|id| (id, core.watchers.watch(id))).collect());
        let watched = call.ask(watch).await?;
        let (edits, reached) = call.work(move |store| prepare(store, watched, &set, &named)).await?;
        left.remove_range(..=reached.0);
        let _reservation = call.app.storage.reserve(stored_size(&edits), 0).await?;
        let Edited { count, postponed, refused } =
            call.app.mailbox.request(|reply| Command::Edit { edits, states_after, reply }).await?;
        edited += count;
        left.extend(postponed.into_iter().map(|id| id.0));
        match refused {
            None => {}
            Some((_, refusal)) if edited == 0 => return Err(refusal),
            Some((id, refusal)) => {
                return Err(Refusal::new(
                    refusal.code,
                    format!("after {edited} tasks were edited, at task {id}: {refusal}"),
                ));
            }
        }
    }
    Ok(altered(edited))
}

/// An edit has the limit of a job in which as many tasks have these fields.
fn check_size(set: &TaskSpec, tasks: u64) -> Result<(), Refusal> {
    let Footprint { memory, stored, .. } = Footprint::of_fields(set, &TaskSpec::default());
    let shared = Footprint::of(set, &[TaskSpec::default()], MAX_MEMORY).peak();
    check_memory(
        &format!("this edit of {tasks} tasks"),
        memory.max(stored).scaled(tasks as f64).max(shared),
        MAX_MEMORY,
    )
}

fn altered(tasks: u64) -> Response {
    if tasks > submit::FEW as u64 {
        tokio::task::spawn_blocking(service::return_memory);
    }
    json(&Altered { tasks })
}

/// The tasks mostly share their variables and input, so only the largest counts in full.
fn stored_size(edits: &[Edit]) -> Size {
    const OWN_PART: Size = Size(256 << 10);
    let sizes = edits.iter().flat_map(|edit| &edit.fields).map(Submission::stored_size);
    sizes.clone().max().unwrap_or_default() + sizes.map(|size| size.min(OWN_PART)).sum()
}

/// Also returns the last task that it came to, since it stops early where tasks are large.
fn prepare(
    store: &Store,
    watched: Vec<(Id, Watch)>,
    set: &TaskSpec,
    named: &RoaringTreemap,
) -> Result<(Vec<Edit>, Id), Refusal> {
    const MOST_COPIED: Size = Size(16 << 20);
    let (mut edits, mut blobs, mut reached, mut copied) = (Vec::new(), Blobs::new(), Id::default(), Size::ZERO);
    let held = |blobs: &Blobs| Size(blobs.values().map(|blob| blob.bytes().len() as u64).sum());
    for (id, watch) in watched {
        if copied > MOST_COPIED {
            break;
        }
        reached = id;
        let held_before = held(&blobs);
        let Some(task) = store.task(id, Some(&mut blobs))? else { continue };
        let (owner, submitted, periodic) = (task.header.owner.clone(), task.header.submitted, task.header.periodic);
        let spec = task.spec();
        // The first task's blobs are left out of the count, since the next tasks probably share them.
        let new_blobs = if edits.is_empty() { Size::ZERO } else { held(&blobs) - held_before };
        copied += Footprint::of_fields(&spec, set).memory + new_blobs;
        let fields = Submission::task(owner, set.clone().over(&spec), periodic);
        edits.push(Edit { id, is_named: named.contains(id.0), watch, submitted, fields });
    }
    Ok((edits, reached))
}
