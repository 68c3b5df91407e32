//! Waiting for tasks and jobs to end.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::call::{Answer, Call, json};
use crate::{
    daemon::event_loop::{CoreView, watchers::Watch},
    model::{Counts, Id, Owner, Refusal, Selection, WallTime},
    protocol::api::{Wait, Waited},
};

pub async fn wait(mut call: Call) -> Answer {
    let Wait { ids, since, timeout } = call.json().await?;
    let deadline = Instant::now() + timeout.map_or(Duration::from_secs(u32::MAX.into()), Into::into);
    let selection = Arc::new(Selection { ids, ..Selection::default() });
    loop {
        let selection = selection.clone();
        let look = call.ask(move |core, caller| match selection.ids.is_empty() {
            true => Ok(look_at_owner(core, &caller.owner, since)),
            false => look_at_ids(core, &selection),
        });
        match look.await? {
            (_, Some(watch)) if Instant::now() < deadline => _ = timeout_at(deadline, watch.woken()).await,
            (tasks, watch) => return Ok(json(&Waited { finished: watch.is_none(), tasks })),
        }
    }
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
