//! `duly cancel`, `retry`, `hold`, `release`, `rm` and `edit`.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use crate::{
    cli::{
        args::{fields, fields::Fields, filter::Targets, origin},
        client::{Client, Request},
        render::output::{Format, count, note},
    },
    model::{Operation, TaskSpec},
    protocol::api::{Alteration, Altered},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Debug, clap::Args)]
pub struct Edit {
    #[command(flatten)]
    options: Options,
    /// A new program and arguments
    #[arg(value_name = "COMMAND", last = true)]
    words: Vec<OsString>,
    /// A new script for /bin/sh
    #[arg(short = 'c', value_name = "SCRIPT", conflicts_with = "words")]
    script: Option<OsString>,
    /// Take away the dependencies that had to succeed
    #[arg(long, conflicts_with = "after")]
    no_after: bool,
    #[command(flatten)]
    fields: Fields,
}

pub fn main(operation: Operation, Options { format, targets }: Options, client: &Client) -> Result<()> {
    let done = match operation {
        Operation::Cancel => "cancelled",
        Operation::Retry => "to be retried",
        Operation::Hold => "held",
        Operation::Release => "released",
        Operation::Remove => "removed",
    };
    send(client, operation.name(), &targets.alteration(), format, done)
}

pub fn edit(Edit { options, words, script, no_after, fields }: Edit, client: &Client) -> Result<()> {
    let mut set = fields.spec(fields::command(script, words))?;
    if no_after {
        set.after = Some(Vec::new());
    }
    ensure!(set != TaskSpec::default(), "nothing to change; give a field such as --within 1h, or a command after --");
    origin::localise(&mut set, false)?;
    send(client, "edit", &Alteration { set: Some(set), ..options.targets.alteration() }, options.format, "changed")
}

fn send(client: &Client, action: &str, alteration: &Alteration, format: Format, done: &str) -> Result<()> {
    format.print(&client.call(&Request::post(format!("/v1/{action}")).json(alteration))?, |Altered { tasks }| {
        note!("{} {done}.", count(tasks, "task"));
        Ok(())
    })
}
