//! `duly ls`.

use anyhow::Result;

use super::{
    client::{Answer, Client, Request},
    describe,
    filter::Filter,
    output::{self, Format, note},
    overview::{Room, overview},
    status,
};
use crate::{
    model::Wall,
    protocol::api::{ListQuery, Status, TaskPage},
};

pub const EXAMPLES: &str = "\
Examples:
  duly ls
  duly ls --state failed,blocked
  duly ls --job 12 --all";

pub const PAGE: usize = 1000;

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
    let room = match query.limit {
        Some(rows) => Room::exactly(rows),
        None if unfiltered => Room::for_a_glance(warnings.len()),
        None => Room::exactly(Room::for_a_glance(0).rows),
    };
    // On a shared machine, the failures of others are not what a user is looking for.
    let concerned = (unfiltered && !nix::unistd::geteuid().is_root()).then_some(&status.user);
    let (tasks, counts) = overview(client, &query, room, concerned)?;
    describe::table(&tasks, status.now).print()?;
    match tasks.len() {
        0 if unfiltered => note!("No tasks. `duly add -- COMMAND` adds one."),
        0 => note!("No tasks match."),
        shown if query.search.is_some() && shown == room.rows => note!("There may be more; --all lists them."),
        shown if query.search.is_none() && counts.total() > shown as u64 => {
            note!("{shown} of {} shown (see --all): {counts}.", counts.total());
        }
        _ => {}
    }
    Ok(())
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
