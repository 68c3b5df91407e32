//! Showing, listing and searching tasks.

use std::str::FromStr;

use super::{
    call::{Answer, Call, PAGE_BYTES},
    views::{self, Detail},
};
use crate::{
    model::{Caller, Duration, Hours, Id, Refusal, Selection, WallTime},
    protocol::api::{Forecast, ForecastTask, ListQuery, TaskPage, TaskQuery},
    store::Store,
};

const USUAL_PAGE: usize = 100;
const LONGEST_PAGE: usize = 10_000;
const FORECAST: usize = 200;

pub async fn show(mut call: Call) -> Answer {
    let (id, TaskQuery { env }) = (call.id().await?, call.query()?);
    call.reserve(PAGE_BYTES).await;
    if env {
        call.authorize(id).await?;
    }
    match views::tasks(&call, &[id], if env { Detail::Everything } else { Detail::Shown }).await?.0.pop() {
        Some(view) => call.large_json(view).await,
        None => {
            Err(call.ask(move |core, _| views::status(&core.queries(), id)).await.err().unwrap_or(Refusal::no_such(id)))
        }
    }
}

pub async fn list(mut call: Call) -> Answer {
    let ListQuery { state, queue, job, owner, late, search, reverse, limit, cursor } = call.query()?;
    let (limit, cursor) = page(limit, cursor)?;
    let owner = owner.as_deref().filter(|owner| !owner.is_empty()).map(Into::into);
    let selection = Selection { ids: Vec::from_iter(job), states: names(state)?, queues: names(queue)?, owner, late };
    let window = if search.is_some() { LONGEST_PAGE } else { limit };
    call.reserve(PAGE_BYTES).await;
    let found = call.ask(move |core, _| {
        let queries = core.queries();
        job.map(|job| queries.owner(job).ok_or(Refusal::no_such(job))).transpose()?;
        let (mut ids, counts) = queries.select(&selection);
        if let Some(Id(cursor)) = cursor {
            ids.remove_range(if reverse { cursor..=u64::MAX } else { 0..=cursor });
        }
        let (first, last) = (ids.iter().take(window).map(Id), ids.iter().rev().take(window).map(Id));
        Ok((if reverse { Vec::from_iter(last) } else { Vec::from_iter(first) }, ids.len() > window as u64, counts))
    });
    let (mut ids, has_more, counts) = found.await?;
    let mut next = ids.last().copied().filter(|_| has_more);
    if let Some(text) = search {
        let caller = call.caller().clone();
        ids = call.work(move |store| containing(store, &caller, ids, &text).take(limit + 1).collect()).await?;
    }
    let (tasks, shown) = views::tasks(&call, &ids[..ids.len().min(limit)], Detail::Listed).await?;
    if shown < ids.len() {
        next = ids[..shown].last().copied();
    }
    call.large_json(TaskPage { tasks, next: next.map(|id| id.to_string()), counts }).await
}

pub fn page(limit: Option<usize>, cursor: Option<String>) -> Result<(usize, Option<Id>), Refusal> {
    let limit = limit.unwrap_or(USUAL_PAGE);
    if !(1..=LONGEST_PAGE).contains(&limit) {
        return Err(Refusal::invalid(format!("`limit` must be from 1 to {LONGEST_PAGE}; `next` leads to the rest")));
    }
    let cursor = cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse()).transpose();
    Ok((limit, cursor.map_err(|_| Refusal::invalid("`cursor` must be the `next` of an earlier page"))?))
}

fn names<T: FromStr<Err = String>>(list: Option<String>) -> Result<Vec<T>, Refusal> {
    let names = list.iter().flat_map(|list| list.split(',')).filter(|name| !name.is_empty());
    names.map(|name| name.parse().map_err(Refusal::invalid)).collect()
}

/// The tasks with this text in their name or command, in any letter case, among those that the caller may read.
pub fn containing(
    store: &Store,
    caller: &Caller,
    ids: impl IntoIterator<Item = Id>,
    text: &str,
) -> impl Iterator<Item = Result<Id, Refusal>> {
    let text = text.to_lowercase();
    let is_match = move |id| {
        let Some(task) = store.task(id, None)?.filter(|task| caller.acts_for(&task.header.owner)) else {
            return Ok(false);
        };
        let command = Vec::from_iter(task.exec.command.words().iter().map(|word| word.lossy())).join(" ");
        Ok(task.exec.name.iter().chain([&command]).any(|field| field.to_lowercase().contains(&text)))
    };
    ids.into_iter().filter_map(move |id| is_match(id).map(|is_match| is_match.then_some(id)).transpose())
}

pub async fn forecast(mut call: Call) -> Answer {
    call.reserve(PAGE_BYTES).await;
    let asked = call.ask(|core, _| Ok((core.queries().forecast(FORECAST), core.settings.clone(), core.now.wall)));
    let (forecast, settings, now) = asked.await?;
    let expected = call.work(move |_| Ok(forecast.run())).await?;
    let mut expected = Vec::from_iter(expected.into_iter().filter_map(|(id, it)| Some((id, it.start, it.end?))));
    expected.sort_by_key(|(id, start, _)| (*start, *id));
    expected.truncate(expected.partition_point(|(_, start, _)| *start < now) + FORECAST);
    let (views, _) = views::tasks(&call, &Vec::from_iter(expected.iter().map(|(id, ..)| *id)), Detail::Listed).await?;
    let mut expected = expected.into_iter();
    let timed = views.into_iter().filter_map(|task| {
        expected.find(|(id, ..)| *id == task.id).map(|(_, start, end)| ForecastTask { task, start, end })
    });
    let peak_hours = spans(&settings.peak.hours, now - Duration::DAY, now + Duration::DAY.scaled(7.0));
    call.large_json(Forecast { tasks: timed.collect(), peak_hours }).await
}

fn spans(hours: &[Hours], mut from: WallTime, to: WallTime) -> Vec<(WallTime, WallTime)> {
    let mut spans = Vec::new();
    while from < to {
        let (is_peak, changes) = Hours::covering(hours, from);
        let until = changes.filter(|changes| *changes > from).unwrap_or(to).min(to);
        spans.extend(is_peak.then_some((from, until)));
        from = until;
    }
    spans
}
