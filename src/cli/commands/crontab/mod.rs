//! `duly schedule import`.

mod earlier;
mod host;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use hyper::Method;
use nix::unistd::{User, geteuid};
use serde_json::json;

use self::earlier::{Match, match_lines};
use super::schedule;
use crate::{
    cli::{
        args::input,
        client::{Client, Request},
        render::output::{Table, count, joined, note, say},
    },
    model::{
        Owner, Refusal,
        crontab::{Crontab, CrontabLine},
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
    /// Let a line that has changed replace the schedule that it made before
    #[arg(long)]
    replace: bool,
    /// Add a line that only looks like a change of one imported before
    #[arg(long, conflicts_with = "replace")]
    keep_both: bool,
    /// Show what it would do, and do nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Print {"taken": […], "refused": […]}, each by its line
    #[arg(long)]
    json: bool,
}

pub fn main(Options { file, system, replace, keep_both, dry_run, json }: Options, client: &Client) -> Result<ExitCode> {
    ensure!(
        file != Path::new("-") || !io::stdin().is_terminal(),
        "name a crontab, or pipe one in: crontab -l | duly schedule import"
    );
    let name = input::name(&file);
    let in_etc = file.starts_with("/etc/cron.d") || file == Path::new("/etc/crontab");
    ensure!(system || !in_etc, "the lines of {name} name a user; pass --system");
    let Crontab { entries, mut refused } = Crontab::parse(&input::read(&file)?, system, &host::host());
    if entries.is_empty() && refused.is_empty() && !json {
        note!("No line of {name} runs a command.");
        return Ok(ExitCode::SUCCESS);
    }

    let Status { user: caller, .. } = client.fetch(&Request::get("/v1/status"))?;
    let Schedules { schedules } = client.fetch(&Request::get("/v1/schedules"))?;
    let owner_of = |entry: &CrontabLine| entry.user.as_deref().map_or(caller.clone(), Owner::from);
    let lines = Vec::from_iter(entries.iter().map(|entry| (owner_of(entry), &entry.job)));
    let (matches, unmatched) = match_lines(&lines, schedules);
    let mut table = Table::new(&["LINE", "", "NAME", "OWNER", "SCHEDULE", "COMMAND"]);
    let (mut taken, mut records, mut added, mut replaced) = (Vec::new(), Vec::new(), 0, 0);
    for (entry, found) in entries.into_iter().zip(matches) {
        let owner = owner_of(&entry);
        let column = (!system).then(|| host::user_column(&entry)).flatten();
        let column = column.map(|user| format!("it seems to name the user {user} before its command; pass --system"));
        let found = match found {
            Match::Edited(_) if keep_both => Match::New,
            found => found,
        };
        if let Some(fault) = column.or(cannot_act_for(&caller, &owner)).or(conflict(&found).filter(|_| !replace)) {
            refused.push((entry.line, fault));
            continue;
        }
        if !dry_run && let Err(error) = put(client, &owner, &entry, &found) {
            refused.push((entry.line, error.downcast::<Refusal>()?.message));
            continue;
        }
        let (is_new, replaces) = match found {
            Match::Differs(old) | Match::Edited(old) => (false, Some(old.name)),
            found => (matches!(found, Match::New), None),
        };
        added += usize::from(is_new);
        replaced += usize::from(replaces.is_some());
        table.row([
            entry.line.to_string(),
            replaces
                .as_ref()
                .map_or(if is_new { "new" } else { "exists" }.into(), |old| format!("replaces {}", printable(old))),
            joined(&entry.job.name, ""),
            joined(entry.user.as_deref().map(printable), ""),
            joined(entry.job.schedule.iter().chain(&entry.job.timezone), " "),
            joined(&entry.job.tasks[0].command, ""),
        ]);
        records
            .push(json!({ "line": entry.line, "new": is_new, "replaces": replaces, "owner": owner, "job": entry.job }));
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
    // A user has one crontab, but the system has many.
    let names = joined(unmatched.iter().filter(|old| old.owner == caller).map(|old| printable(&old.name)), " ");
    if !names.is_empty() && !system {
        note!("Some imported schedules have no line here, and still fire. To remove them: duly schedule rm {names}");
    }
    let added = count(added, "schedule") + &joined((replaced > 0).then(|| format!(", with {replaced} replaced")), "");
    if dry_run {
        note!("This would add {added}. Nothing was changed.");
    } else if !taken.is_empty() {
        note!("Added {added}. Until the old lines are switched off, cron runs them too:");
        note!("  {}", switching_off(&file, system, !refused.is_empty()));
        schedule::warn_unless_lasting(client)?;
    }
    Ok(if refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Why the line is taken only with `--replace`.
fn conflict(found: &Match) -> Option<String> {
    match found {
        Match::New | Match::Same => None,
        Match::Differs(old) => {
            Some(format!("its schedule {:?} now differs from it; --replace overwrites that", old.name))
        }
        Match::Edited(old) => Some(format!(
            "it seems to be a change of the schedule {:?} ({} {}); pass --replace to replace that, or --keep-both",
            old.name,
            old.schedule,
            joined(&old.command, "")
        )),
    }
}

/// The old schedule goes last, so that a failure loses nothing.
fn put(client: &Client, owner: &Owner, entry: &CrontabLine, found: &Match) -> Result<()> {
    let query = ScheduleQuery { owner: Some(owner.clone()) };
    if !matches!(found, Match::Same) {
        client.call(&Request::post("/v1/schedules").query(&query).json(&entry.job))?;
    }
    if let Match::Edited(old) = found {
        if old.paused {
            let name = entry.job.name.as_deref().unwrap_or_default();
            client.call(&Request::post(schedule::path(name, "/pause")).query(&query))?;
        }
        client.call(&Request::new(Method::DELETE, schedule::path(&old.name, "")).query(&query))?;
    }
    Ok(())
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

fn differences(entries: &[CrontabLine]) -> Vec<&'static str> {
    let mails = |entry: &CrontabLine| entry.job.tasks[0].notify.is_some();
    let sets = |names: &[&str]| {
        let environments = entries.iter().flat_map(|entry| &entry.job.tasks[0].env);
        environments.flat_map(|env| env.variables()).any(|(name, _)| names.contains(&name))
    };
    let differences = [
        (true, "Runs do not overlap: a firing waits for the last run to end."),
        (true, "Output is kept for `duly logs`, and is not mailed."),
        (entries.iter().any(mails), "MAILTO gets failures, not all output."),
        (!entries.iter().all(mails), "Without MAILTO, failures go to `duly ls` and the configured notify command."),
        (
            entries.iter().any(|entry| entry.job.timezone.is_some()),
            "CRON_TZ is honoured, as cronie does and Debian does not.",
        ),
        (
            sets(&["CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"]),
            "CONTENT_TYPE and CONTENT_TRANSFER_ENCODING do nothing, since no output is mailed.",
        ),
        (sets(&["XDG_SESSION_CLASS"]), "XDG_SESSION_CLASS does nothing, since a task opens no login session."),
        (sets(&["RANDOM_DELAY"]), "RANDOM_DELAY is honoured, as cronie does and Debian does not."),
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
