//! Waiting for tasks and jobs to end.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::call::{Answer, Call, json};
use crate::{
    daemon::event_loop::{Command, CoreView, mailbox::Mailbox, watchers::Watch},
    model::{AttemptId, Counts, Id, Owner, Pipes, Refusal, Selection, WallTime},
    protocol::api::{Wait, Waited},
    scheduler::{self, WaitId},
};

/// How often a task's wait is checked again for a deadlock, which an edit or a smaller budget can bring about.
const RECHECK: Duration = Duration::from_secs(5);

pub async fn wait(mut call: Call) -> Answer {
    let Wait { ids, since, timeout, pipes } = call.json().await?;
    if let Some(pipes) = pipes {
        set_pipes(&call, &ids, pipes).await?;
    }
    let deadline = Instant::now() + timeout.map_or(Duration::from_secs(u32::MAX.into()), Into::into);
    let selection = Arc::new(Selection { ids, ..Selection::default() });
    let waiter = call.waiter()?.map(|attempt| Waiter::new(attempt, call.app.mailbox.clone()));
    loop {
        let mut next_look = deadline;
        if let Some(waiter) = waiter.as_ref().filter(|_| Instant::now() < deadline) {
            let wait = scheduler::Wait { awaited: selection.ids.clone(), has_timeout: timeout.is_some() };
            let (id, owner) = (waiter.id, call.caller().owner.clone());
            waiter.mailbox.request(|reply| Command::BeginWait { id, owner, wait, reply }).await?;
            next_look = deadline.min(Instant::now() + RECHECK);
        }
        let selection = selection.clone();
        let look = call.ask(move |core, caller| match selection.ids.is_empty() {
            true => Ok(look_at_owner(core, &caller.owner, since)),
            false => look_at_ids(core, &selection),
        });
        match look.await? {
            (_, Some(watch)) if Instant::now() < deadline => _ = timeout_at(next_look, watch.woken()).await,
            (tasks, watch) => return Ok(json(&Waited { finished: watch.is_none(), tasks })),
        }
    }
}

/// A task that waits. Its wait ends when this is dropped: the request has been answered, or its client has gone.
struct Waiter {
    id: WaitId,
    mailbox: Mailbox,
}

impl Waiter {
    fn new(attempt: AttemptId, mailbox: Mailbox) -> Self {
        static WAITS: AtomicU64 = AtomicU64::new(0);
        Self { id: WaitId { attempt, number: WAITS.fetch_add(1, Ordering::Relaxed) }, mailbox }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.mailbox.send(Command::EndWait(self.id));
    }
}

async fn set_pipes(call: &Call, ids: &[Id], pipes: Pipes) -> Result<(), Refusal> {
    let &[id] = ids else { return Err(Refusal::invalid("`pipes` goes with exactly one id")) };
    if pipes.inputs.len().max(pipes.outputs.len()) > Pipes::MOST {
        return Err(Refusal::invalid(format!("`pipes` has more inputs or outputs than the limit of {}", Pipes::MOST)));
    }
    let caller = call.caller().clone();
    call.app.mailbox.request(|reply| Command::SetPipes { caller, id, pipes, reply }).await
}

fn look_at_owner(core: &mut CoreView, owner: &Owner, since: Option<WallTime>) -> (Counts, Option<Watch>) {
    let queries = core.queries();
    let all = || queries.select(&Selection { owner: Some(owner.clone()), ..Selection::default() }).1;
    let counts = since.map_or_else(all, |since| queries.counts_since(owner, since));
    (counts, (counts.unfinished() > 0).then(|| core.watchers.watch_owner(owner.clone())))
}

fn look_at_ids(core: &mut CoreView, selection: &Selection) -> Result<(Counts, Option<Watch>), Refusal> {
    let queries = core.queries();
    let mut open: Vec<Id> = Vec::new();
    for &id in &selection.ids {
        let of_task = queries.task(id).map(|task| task.progress.state.has_ended());
        let has_ended = of_task.or_else(|| queries.job(id).map(|job| job.ended.is_some()));
        open.extend((!has_ended.ok_or(Refusal::no_such(id))?).then_some(id));
    }
    let (_, counts) = queries.select(selection);
    // By the time that one chosen at random ends, about half of them have, so there are few rounds in any order.
    Ok((counts, fastrand::choice(open).map(|id| core.watchers.watch(id))))
}
