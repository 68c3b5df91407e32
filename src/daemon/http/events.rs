//! The list of events, and following it.

use tokio::sync::watch;

use super::call::{Answer, Call, JSON_LINES, Pieces, append_line};
use crate::{
    daemon::events::{CHUNK, event},
    model::{Caller, Refusal},
    protocol::api::EventQuery,
    store::{Logged, Store},
};

const USUAL: usize = 100;

pub async fn list(call: Call) -> Answer {
    let EventQuery { after, limit, follow } = call.query()?;
    let published = call.ask(|core, _| Ok(core.events.subscribe())).await?;
    let (last, caller) = (*published.borrow(), call.caller().clone());
    let (after, left) = match after {
        Some(after) => (after, limit.unwrap_or(usize::MAX)),
        None => {
            let count = limit.unwrap_or(USUAL);
            let start = call.work(move |store| start_of_latest(store, &caller, last, count)).await?;
            (start, if follow { usize::MAX } else { count })
        }
    };
    Ok(Stream { call, published, after, end: if follow { u64::MAX } else { last }, left }.respond(JSON_LINES))
}

/// The number after which the caller has `count` events up to `last`.
fn start_of_latest(store: &Store, caller: &Caller, mut last: u64, mut count: usize) -> Result<u64, Refusal> {
    let first = store.events(0, 1)?.first().map_or(u64::MAX, |(number, _)| *number);
    while count > 0 && last >= first {
        let start = last.saturating_sub(CHUNK as u64);
        let own = own_events(store, caller, start, last)?;
        match own.len().checked_sub(count) {
            Some(surplus) => return Ok(own[surplus].0 - 1),
            None => (last, count) = (start, count - own.len()),
        }
    }
    Ok(last)
}

fn own_events(store: &Store, caller: &Caller, after: u64, last: u64) -> Result<Vec<(u64, Logged)>, Refusal> {
    let mut events = store.events(after, (last - after) as usize)?;
    events.retain(|(number, logged)| *number <= last && caller.acts_for(&logged.notice.owner));
    Ok(events)
}

struct Stream {
    call: Call,
    published: watch::Receiver<u64>,
    after: u64,
    end: u64,
    left: usize,
}

impl Pieces for Stream {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        let mut lines = Vec::new();
        while lines.is_empty() && self.after < self.end && self.left > 0 {
            let (after, caller) = (self.after, self.call.caller().clone());
            let published = self.published.wait_for(|last| *last > after).await.map(|last| *last);
            let Ok(last) = published.map(|last| last.min(self.end)) else { return std::future::pending().await };
            let read = self.call.work(move |store| {
                // Those before the oldest that is kept are skipped in one step.
                let after = store.events(after, 1)?.first().map_or(last, |(first, _)| first - 1).min(last);
                let last = last.min(after + CHUNK as u64);
                Ok((last, own_events(store, &caller, after, last)?))
            });
            let (reached, events) = read.await?;
            for (number, logged) in events.into_iter().take(self.left) {
                append_line(&event(number, logged), &mut lines);
                self.left -= 1;
            }
            self.after = reached;
        }
        Ok(Some(lines).filter(|lines| !lines.is_empty()))
    }
}
