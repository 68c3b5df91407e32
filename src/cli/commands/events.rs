//! `duly events`.

use std::{
    cell::Cell,
    io::{BufRead, BufReader},
};

use anyhow::Result;

use crate::{
    cli::{
        client::{Answer, Client, Lost, Request, Response},
        render::output::{Format, note, say},
    },
    model::printable,
    protocol::api::{Event, EventQuery},
};

pub const EXAMPLES: &str = "\
Examples:
  duly events
  duly events -f --after 120 --json";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Go on printing events as they happen
    #[arg(long, short)]
    follow: bool,
    /// Only events with a higher number
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// At most this many [default: the latest 100, or all with --after]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

pub fn main(Options { follow, after, limit, format }: Options, client: &Client) -> Result<()> {
    let printed = Cell::new(None);
    let request = || {
        let query = match printed.get() {
            Some(last) => EventQuery { after: Some(last), limit: None, follow },
            None => EventQuery { after, limit, follow },
        };
        Ok(Request::get("/v1/events").query(&query))
    };
    let print = |response: Response| {
        for line in BufReader::new(response).split(b'\n') {
            let line = Answer(line.map_err(|_| Lost)?.into());
            if !line.0.is_empty() {
                printed.set(Some(line.parse::<Event>()?.number));
                format.print(&line, |Event { number, at, topic, summary, .. }| {
                    let at = console::style(at.local().format("%Y-%m-%d %H:%M:%S")).dim();
                    Ok(say!("{number:>4}  {at}  {topic:7}  {}", printable(&summary))?)
                })?;
            }
        }
        // A followed stream ends only because the daemon does.
        if follow { Err(Lost.into()) } else { Ok(()) }
    };
    client.socket()?;
    client.persist(request, print)?;
    if printed.get().is_none() && after.is_none() && !format.json {
        note!("No events: nothing has needed attention.");
    }
    Ok(())
}
