//! `duly ls`.

use std::io::{self, Write};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::status;
use crate::{
    cli::{
        args::filter::Filter,
        client::{Answer, Client, Request},
        render::{
            describe,
            output::{Format, note},
            overview::{RowLimit, overview},
        },
    },
    model::{Counts, WallTime},
    protocol::api::{ListQuery, Status, TaskPage},
};

pub const EXAMPLES: &str = "\
Examples:
  duly ls
  duly ls --state failed,blocked
  duly ls --job 12 --all";

const PAGE: usize = 1000;
/// How many tasks are listed where no terminal says how many fit.
pub const USUAL_ROWS: usize = 100;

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
    if format.json {
        return print_json(client, ListQuery { limit: query.limit.or((!all).then_some(USUAL_ROWS)), ..query });
    }
    if all {
        let mut printed = false;
        return each_page(client, query, |_, page| {
            let table = describe::table(&page.tasks, WallTime::now());
            if !printed && page.next.is_none() {
                table.print()?
            } else {
                table.print_part(!printed)?
            }
            printed |= !page.tasks.is_empty();
            Ok(())
        });
    }
    let status: Status = client.fetch(&Request::get("/v1/status"))?;
    let warnings = if unfiltered { status::warnings(&status) } else { Vec::new() };
    for warning in &warnings {
        note!("{}", console::style(warning).yellow().for_stderr());
    }
    let room = match query.limit {
        Some(rows) => RowLimit::exactly(rows),
        None if unfiltered => RowLimit::for_terminal(warnings.len()),
        None => RowLimit::exactly(RowLimit::for_terminal(0).rows),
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

/// One document in the form of a page, however many pages it takes.
fn print_json(client: &Client, query: ListQuery) -> Result<()> {
    #[derive(Deserialize)]
    struct Tasks {
        tasks: Vec<Box<RawValue>>,
    }
    let (mut out, mut printed) = (io::BufWriter::new(io::stdout()), false);
    let (mut next, mut counts) = (None, Counts::default());
    let start = r#"{"tasks":["#;
    each_page(client, query, |answer, page| {
        for task in answer.parse::<Tasks>()?.tasks {
            write!(out, "{}{task}", if std::mem::replace(&mut printed, true) { "," } else { start })?;
        }
        (next, counts) = (page.next.clone(), page.counts);
        Ok(())
    })?;
    writeln!(out, r#"{}],"next":{},"counts":{}}}"#, if printed { "" } else { start }, json!(next), json!(counts))?;
    Ok(out.flush()?)
}

pub fn request(query: &ListQuery) -> Request {
    Request::get("/v1/tasks").query(query)
}

/// Visits the tasks that match, a page at a time: all of them, or as many as the query's `limit`.
pub fn each_page(
    client: &Client,
    mut query: ListQuery,
    mut visit: impl FnMut(&Answer, &TaskPage) -> Result<()>,
) -> Result<()> {
    let mut wanted = query.limit.unwrap_or(usize::MAX);
    // A search, or large tasks, can make a page short.
    while wanted > 0 {
        query.limit = Some(wanted.min(PAGE));
        let answer = client.call(&request(&query))?;
        let page: TaskPage = answer.parse()?;
        visit(&answer, &page)?;
        wanted = wanted.saturating_sub(page.tasks.len());
        let Some(next) = page.next else { break };
        query.cursor = Some(next);
    }
    Ok(())
}
