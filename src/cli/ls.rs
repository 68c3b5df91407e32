//! `duly ls`.

use anyhow::Result;

use super::{
    client::{Answer, Client, Request},
    describe,
    filter::Filter,
    output::{self, Format, joined, note},
    status,
};
use crate::{
    model::{Counts, Owner, State, Wall},
    protocol::api::{ListQuery, Status, TaskPage, TaskView},
};

pub const EXAMPLES: &str = "\
Examples:
  duly ls
  duly ls --state failed,blocked
  duly ls --job 12 --all";

/// How many tasks to list where there is no terminal to fit.
const DEFAULT_ROWS: usize = 100;
const PAGE: usize = 1000;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// List every task that matches, in the order of their ids
    #[arg(long, short)]
    all: bool,
    /// List at most this many [default: what fits the terminal, or 100]
    #[arg(long, short = 'n', value_name = "N", conflicts_with = "all", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: Option<u16>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filter: Filter,
}

pub fn main(Options { all, limit, format, filter }: Options, client: &Client) -> Result<()> {
    let unfiltered = filter == Filter::default();
    let query = ListQuery { limit: limit.map(Into::into), ..filter.query() };
    if all {
        return each_page(client, query, |answer, page| match format.json {
            true => Ok(output::json(answer)?),
            false => Ok(describe::table(&page.tasks, Wall::now()).print()?),
        });
    }
    if format.json {
        return Ok(output::json(&client.call(&request(&query))?)?);
    }
    let status: Status = client.fetch(&Request::get("/v1/status"))?;
    let warnings = if unfiltered { status::warnings(&status) } else { Vec::new() };
    for warning in &warnings {
        note!("{}", console::style(warning).yellow().for_stderr());
    }
    let rows = query.limit.unwrap_or_else(|| rows_that_fit(warnings.len()));
    // On a shared machine, the failures of others are not what a user is looking for.
    let concerned = (unfiltered && !nix::unistd::geteuid().is_root()).then_some(&status.user);
    let (tasks, counts) = overview(client, &query, rows, concerned)?;
    describe::table(&tasks, status.now).print()?;
    match tasks.len() {
        0 if unfiltered => note!("No tasks. `duly add -- COMMAND` adds one."),
        0 => note!("No tasks match."),
        shown if query.search.is_some() && shown == rows => note!("There may be more; --all lists them."),
        shown if query.search.is_none() && counts.total() > shown as u64 => {
            note!("{shown} of {} shown; --all lists them: {counts}.", counts.total());
        }
        _ => {}
    }
    Ok(())
}

/// The rows left on the terminal beside `taken` lines, a header, a footer and the next prompt.
pub fn rows_that_fit(taken: usize) -> usize {
    output::screen().map_or(DEFAULT_ROWS, |(_, rows)| rows.saturating_sub(taken + 4).max(8))
}

/// At most `rows` of the tasks that match: what needs attention, what runs, what is to come, and, in the room that is
/// left, what ended last. It costs the same however many there are. The counts are of all that match.
pub fn overview(
    client: &Client,
    query: &ListQuery,
    rows: usize,
    concerned: Option<&Owner>,
) -> Result<(Vec<TaskView>, Counts)> {
    use State::*;
    let wanted = |state: &&State| query.state.as_ref().is_none_or(|names| names.contains(state.name()));
    let mut counts = Counts::default();
    let mut group = |states: &[State], reverse, owner: Option<&Owner>| -> Result<Vec<TaskView>> {
        let state = joined(states.iter().filter(wanted), ",");
        let owner = owner.map(Owner::to_string).or(query.owner.clone());
        let mut query = ListQuery { state: Some(state), reverse, owner, limit: Some(rows), ..query.clone() };
        let mut tasks = Vec::new();
        while query.state.as_deref() != Some("") {
            let page: TaskPage = client.fetch(&request(&query))?;
            states.iter().for_each(|state| counts.0[*state as usize] = page.counts[*state]);
            tasks.extend(page.tasks);
            query.cursor = page.next;
            // Only a search gives short pages.
            if tasks.len() >= rows || query.cursor.is_none() {
                break;
            }
        }
        Ok(tasks)
    };
    let unsettled = [
        group(&[Failed], true, concerned)?,
        group(&[Blocked, Held], false, concerned)?,
        group(&[Running, Paused], false, None)?,
        group(&[Queued], false, None)?,
        group(&[Waiting], false, None)?,
    ];
    let ended = group(&[Succeeded, Cancelled], true, None)?;

    // Groups take rows in turn, so that a long one hides no other.
    let mut shares = unsettled.each_ref().map(|_| 0);
    let turns = (0..rows).flat_map(|round| unsettled.iter().enumerate().filter(move |(_, tasks)| tasks.len() > round));
    turns.take(rows).for_each(|(index, _)| shares[index] += 1);
    let shown = unsettled.into_iter().zip(shares).flat_map(|(tasks, share)| tasks.into_iter().take(share));
    Ok((shown.chain(ended).take(rows).collect(), counts))
}

pub fn request(query: &ListQuery) -> Request {
    Request::get("/v1/tasks").query(query)
}

/// Visits all the tasks that match, a page at a time.
pub fn each_page(
    client: &Client,
    mut query: ListQuery,
    mut visit: impl FnMut(&Answer, &TaskPage) -> Result<()>,
) -> Result<()> {
    query.limit = Some(PAGE);
    loop {
        let answer = client.call(&request(&query))?;
        let page: TaskPage = answer.parse()?;
        visit(&answer, &page)?;
        let Some(next) = page.next else { return Ok(()) };
        query.cursor = Some(next);
    }
}
