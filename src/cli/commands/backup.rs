//! `duly export`, `duly import` and `duly restore`.

use std::{
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, Result};

use crate::{
    cli::{
        args::input,
        client::{Client, Request},
        render::{
            output,
            output::{Format, count, note},
        },
    },
    daemon::restore::set_aside,
    protocol::{api::Imported, paths},
};

#[derive(Debug, clap::Args)]
pub struct Import {
    /// What `duly export` wrote, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub struct Restore {
    /// The daemon's state folder [default: $XDG_STATE_HOME/duly]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

pub fn export(client: &Client) -> Result<()> {
    client.send(&Request::get("/v1/export"))?.copy_to(&mut output::unbuffered(io::stdout())?)
}

pub fn import(Import { file, format }: Import, client: &Client) -> Result<()> {
    let (name, mut lines) = (input::name(&file), Vec::new());
    input::open(&file)?.read_to_end(&mut lines).with_context(|| format!("cannot read {name}"))?;
    let answer = client.call(&Request::post("/v1/import").body(lines)).context(name)?;
    format.print(&answer, |Imported { tasks, schedules, skipped, renumbered }| {
        note!("Imported {} and {}.", count(tasks, "task"), count(schedules, "schedule"));
        if skipped > 0 {
            note!("Skipped {} from an earlier import.", count(skipped, "task"));
        }
        if renumbered {
            note!("Some got new ids, because theirs were in use here.");
        }
        Ok(())
    })
}

pub fn restore(Restore { state }: Restore) -> Result<()> {
    let aside = set_aside(&state.map_or_else(paths::user_state, Ok)?)?;
    note!("The damaged store is now {}. The next daemon starts from its backup.", aside.display());
    note!("Tasks that may have run since then will be held. Check `duly ls --state held`, and `duly release` them.");
    Ok(())
}
