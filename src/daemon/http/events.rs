//! The list of events, and following it.

use tokio::sync::watch;

use super::call::{Answer, Call, JSON_LINES, Pieces, append_line};
use crate::{
    daemon::events::{CHUNK, event},
    model::Refusal,
    protocol::api::EventQuery,
};

const USUAL: usize = 100;

pub async fn list(call: Call) -> Answer {
    let EventQuery { after, limit, follow } = call.query()?;
    let published = call.ask(|core, _| Ok(core.events.subscribe())).await?;
    let last = *published.borrow();
    let (after, left) = match after {
        Some(after) => (after, limit.unwrap_or(usize::MAX)),
        None => {
            let count = limit.unwrap_or(USUAL);
            let start = call.ask(move |core, caller| Ok(core.events.start_of_latest(caller, last, count))).await?;
            (start, if follow { usize::MAX } else { count })
        }
    };
    Ok(Stream { call, published, after, end: if follow { u64::MAX } else { last }, left }.respond(JSON_LINES))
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
            let mut events = self.call.work(move |store| Ok(store.events(after, CHUNK)?)).await?;
            let reached = events.get(CHUNK - 1).map_or(last, |(number, _)| last.min(*number));
            events.retain(|(number, logged)| *number <= last && caller.acts_for(&logged.notice.owner));
            for (number, logged) in events.into_iter().take(self.left) {
                append_line(&event(number, logged), &mut lines);
                self.left -= 1;
            }
            self.after = reached;
        }
        Ok(Some(lines).filter(|lines| !lines.is_empty()))
    }
}
