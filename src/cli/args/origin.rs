//! What a submission takes from the shell that makes it: the folder, environment, umask, limits and time zone.

use std::{env, sync::Arc};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use nix::sys::stat::{Mode, umask};

use super::process_limits;
use crate::{
    cli::client::address::Address,
    model::{At, Env, JobSpec, Raw, TaskSpec, WallTime},
};

pub fn complete_task(task: &mut TaskSpec) -> Result<()> {
    inherit(task, false)?;
    localise(task, false)
}

pub fn complete_job(job: &mut JobSpec) -> Result<()> {
    let scheduled = job.schedule.is_some();
    inherit(&mut job.defaults, scheduled)?;
    [&mut job.defaults].into_iter().chain(&mut job.tasks).try_for_each(|task| localise(task, scheduled))
}

/// Gives a schedule the zone that `TZ` names, unless it has its own. A shared daemon keeps to the machine's, as cron does.
pub fn set_time_zone(job: &mut JobSpec, daemon: &Address) {
    if job.schedule.is_some() && job.timezone.is_none() && matches!(daemon, Address::Own(_)) {
        job.timezone = env::var_os("TZ").and_then(|_| Some(TimeZone::try_system().ok()?.iana_name()?.into()));
    }
}

fn inherit(task: &mut TaskSpec, scheduled: bool) -> Result<()> {
    task.cwd.get_or_insert_with(|| ".".into());
    task.umask.get_or_insert_with(|| {
        // Reading the mask takes setting it.
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        mask.bits()
    });
    if !scheduled {
        task.base_env.get_or_insert(variables(|_| true)?.without_task_variables());
        task.process_limits = task.process_limits.take().or_else(|| process_limits::own().map(Arc::new));
    } else if task.base_env.is_none() {
        // A schedule outlives the login, with its agents and displays. These go over a fresh login's variables.
        let lasting = variables(|name| matches!(name, "PATH" | "LANG" | "LANGUAGE") || name.starts_with("LC_"))?;
        task.env = Some(task.env.as_ref().map_or(lasting.clone(), |own| own.over(&lasting)));
    }
    Ok(())
}

/// Settles what would mean something else to the daemon: a relative folder, and a time on the local clock.
pub fn localise(task: &mut TaskSpec, scheduled: bool) -> Result<()> {
    if let Some(cwd) = task.cwd.as_mut().filter(|cwd| !cwd.0.starts_with(b"/")) {
        let here = env::current_dir().context("cannot tell which folder this is; give an absolute --cwd")?;
        *cwd = std::path::absolute(here.join(cwd.as_os_str()))?.into_os_string().into();
    }
    if let Some(at @ At::Clock(_)) = task.at.filter(|_| !scheduled) {
        task.at = Some(At::Exact(at.resolve(WallTime::now())));
    }
    Ok(())
}

/// One variable with an unusable name is no reason to refuse a task, so it is left out.
fn variables(wanted: impl Fn(&str) -> bool) -> Result<Env> {
    let named = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, Raw::from(value))));
    let usable = named.filter(|(name, _)| !name.is_empty() && !name.contains('=') && wanted(name));
    Env::new(usable.collect()).map_err(anyhow::Error::msg)
}
