//! `duly schedule import`.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use nix::unistd::{User, geteuid};
use serde_json::json;

use super::{
    client::{Client, Request},
    input,
    output::{Table, count, joined, note, say},
    schedule,
};
use crate::{
    model::{
        Owner, Refusal,
        crontab::{Crontab, Entry},
        printable,
    },
    protocol::api::{ScheduleQuery, Schedules, Status},
};

pub const EXAMPLES: &str = "\
Examples:
  crontab -l | duly schedule import --dry-run
  sudo duly schedule import --system /etc/cron.d/certbot

The exit status is 1 if any line could not be taken.";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A crontab, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Its lines name a user, as in /etc/crontab and /etc/cron.d
    #[arg(long)]
    system: bool,
    /// Show what it would do, and do nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Print {"taken": […], "refused": […]}, each by its line
    #[arg(long)]
    json: bool,
}

pub fn main(Options { file, system, dry_run, json }: Options, client: &Client) -> Result<ExitCode> {
    ensure!(
        file != Path::new("-") || !io::stdin().is_terminal(),
        "name a crontab, or pipe one in: crontab -l | duly schedule import"
    );
    let name = input::name(&file);
    let in_etc = file.starts_with("/etc/cron.d") || file == Path::new("/etc/crontab");
    ensure!(system || !in_etc, "the lines of {name} name a user; pass --system");
    let Crontab { entries, mut refused } = Crontab::parse(&input::read(&file)?, system);
    if entries.is_empty() && refused.is_empty() && !json {
        note!("No line of {name} runs a command.");
        return Ok(ExitCode::SUCCESS);
    }

    let Status { user: caller, .. } = client.fetch(&Request::get("/v1/status"))?;
    let Schedules { schedules } = client.fetch(&Request::get("/v1/schedules"))?;
    let existing: HashSet<_> = schedules.iter().map(|known| (&known.owner, Some(&known.name))).collect();
    let mut table = Table::new(&["LINE", "", "NAME", "OWNER", "SCHEDULE", "COMMAND"]);
    let (mut taken, mut records, mut added) = (Vec::new(), Vec::new(), 0);
    for entry in entries {
        let owner = entry.user.as_deref().map(Owner::from);
        if let Some(fault) = owner.as_ref().and_then(|owner| cannot_act_for(&caller, owner)) {
            refused.push((entry.line, fault));
            continue;
        }
        let is_new = !existing.contains(&(owner.as_ref().unwrap_or(&caller), entry.job.name.as_ref()));
        let request = Request::post("/v1/schedules").query(&ScheduleQuery { owner }).json(&entry.job);
        if !dry_run && let Err(error) = client.call(&request) {
            refused.push((entry.line, error.downcast::<Refusal>()?.message));
            continue;
        }
        added += usize::from(is_new);
        table.row([
            entry.line.to_string(),
            if is_new { "new" } else { "exists" }.into(),
            joined(&entry.job.name, ""),
            joined(entry.user.as_deref().map(printable), ""),
            joined(entry.job.schedule.iter().chain(&entry.job.timezone), " "),
            joined(&entry.job.tasks[0].command, ""),
        ]);
        let owner = entry.user.as_deref().unwrap_or(caller.as_str());
        records.push(json!({ "line": entry.line, "new": is_new, "owner": owner, "job": entry.job }));
        taken.push(entry);
    }
    refused.sort();
    if json {
        let refused = refused.iter().map(|(line, message)| json!({ "line": line, "message": message }));
        say!("{}", json!({ "taken": records, "refused": Vec::from_iter(refused) }))?;
    } else {
        table.print()?;
    }

    if !taken.is_empty() {
        note!("\nWhat differs from cron:\n- {}\n", differences(&taken).join("\n- "));
    }
    for (line, fault) in &refused {
        note!("{name}:{line}: not taken: {}", printable(fault));
    }
    if dry_run {
        note!("This would add {}. Nothing was changed.", count(added, "schedule"));
    } else if !taken.is_empty() {
        note!("Added {}. Until the old lines are switched off, cron runs them too:", count(added, "schedule"));
        note!("  {}", switching_off(&file, system, !refused.is_empty()));
        schedule::warn_unless_lasting(client)?;
    }
    Ok(if refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Such a schedule would fail at every firing.
fn cannot_act_for(caller: &Owner, owner: &Owner) -> Option<String> {
    if owner == caller {
        None
    } else if matches!(User::from_name(owner.as_str()), Ok(None)) {
        Some(format!("there is no user {:?} on this machine", owner.as_str()))
    } else {
        (!geteuid().is_root()).then(|| format!("it runs as {owner}, so root must import it"))
    }
}

fn differences(entries: &[Entry]) -> Vec<&'static str> {
    let mails = |entry: &Entry| entry.job.tasks[0].notify.is_some();
    let differences = [
        (true, "Runs do not overlap: a firing waits for the last run to end."),
        (true, "Output is kept for `duly logs`, and is not mailed."),
        (entries.iter().any(mails), "MAILTO gets failures, not all output."),
        (!entries.iter().all(mails), "Without MAILTO, failures go to `duly ls` and the configured notify command."),
        (
            entries.iter().any(|entry| entry.job.timezone.is_some()),
            "CRON_TZ is honoured, as cronie does and Debian does not.",
        ),
        (true, "Variables from /etc/environment and /etc/default/locale are not set."),
    ];
    differences.into_iter().filter_map(|(applies, difference)| applies.then_some(difference)).collect()
}

fn switching_off(file: &Path, system: bool, some_stay: bool) -> String {
    let name = input::name(file);
    match (system, some_stay) {
        (false, false) => "crontab -l > ~/crontab.old && crontab -r".into(),
        (false, true) => "run `crontab -e`, and put # before each line that was taken".into(),
        (true, _) if file == Path::new("-") => "put # before each line that was taken".into(),
        (true, _) => format!("put # before each line of {name} that was taken"),
    }
}
