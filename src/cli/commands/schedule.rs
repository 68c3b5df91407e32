//! `duly schedule`.

use std::{path::Path, process::ExitCode};

use anyhow::{Result, ensure};
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{crontab, install::ENABLE_LINGER};
use crate::{
    cli::{
        args::{fields::TaskFlags, origin},
        client::{Answer, Client, Request, address::Address},
        render::{
            describe,
            output::{Format, Table, count, joined, note, say},
        },
    },
    model::{At, Cron, JobSpec, Overlap, Refusal, WallTime, printable},
    protocol::api::{ScheduleQuery, ScheduleView, Schedules, Status},
};

pub const EXAMPLES: &str = "\
Examples:
  duly schedule add reindex '0 1 * * *' --within 5h -- ./reindex
  duly schedule ls
  crontab -l | duly schedule import";

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command at cron times, in place of any schedule of that name
    #[command(after_help = "Examples:
  duly schedule add reindex '0 1 * * *' --within 5h -- ./reindex
  duly schedule add poll '@every 90s' --overlap skip -c 'fetchmail >> mail.log'")]
    Add(Box<Add>),
    /// List schedules, with their next times and last results
    #[command(alias = "list", after_help = "Example:\n  duly schedule ls")]
    Ls(Format),
    /// Remove schedules; runs under way go on
    #[command(after_help = "Example:\n  duly schedule rm reindex")]
    Rm(Names),
    /// Keep schedules from firing
    #[command(after_help = "Example:\n  duly schedule pause reindex")]
    Pause(Names),
    /// Let paused schedules fire again
    #[command(after_help = "Example:\n  duly schedule resume reindex")]
    Resume(Names),
    /// Submit a schedule's job now, and print its id
    #[command(after_help = "Example:\n  duly schedule run reindex --wait")]
    Run(Run),
    /// Print the coming times of a cron expression; needs no daemon
    #[command(after_help = "Example:\n  duly schedule next '0 17 * * mon-fri' --timezone Europe/Berlin --count 3")]
    Next(Next),
    /// Make schedules from a crontab
    #[command(after_help = crontab::EXAMPLES)]
    Import(crontab::Options),
}

#[derive(Debug, clap::Args)]
pub struct Add {
    /// The schedule's name
    #[arg(id = "schedule", value_name = "NAME")]
    name: String,
    /// Five cron fields, or six with seconds first, or @daily and its kin, or "@every 90s"
    cron: String,
    /// The zone of its times, such as Europe/Berlin [default: the machine's, or $TZ with your own daemon]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// What a firing does while the last run is unfinished [default: wait]
    #[arg(long, value_name = "wait|skip|allow", hide_possible_values = true)]
    overlap: Option<Overlap>,
    /// Do not make up for firings missed while the machine was off or asleep
    #[arg(long)]
    no_catch_up: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    task: TaskFlags,
}

#[derive(Debug, clap::Args)]
pub struct Whose {
    /// For root: the user whose schedule is meant
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub struct Names {
    /// Schedules
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    whose: Whose,
}

#[derive(Debug, clap::Args)]
pub struct Run {
    /// A schedule
    name: String,
    /// Wait for the end, and fail unless everything succeeds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    whose: Whose,
}

#[derive(Debug, clap::Args)]
pub struct Next {
    /// Cron times, as for `schedule add`
    cron: String,
    /// The zone of its times [default: $TZ, or else the machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Start after this time; without an offset, it is in that zone [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// How many times to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 5)]
    count: usize,
    /// Print {"times": […]}
    #[arg(long)]
    json: bool,
}

pub fn main(command: Command, client: impl Fn() -> Result<Client>) -> Result<ExitCode> {
    match command {
        Command::Add(options) => add(*options, &client()?)?,
        Command::Ls(format) => format.print(&client()?.call(&Request::get("/v1/schedules"))?, list)?,
        Command::Rm(names) => alter(names, &client()?, Method::DELETE, "", "Removed")?,
        Command::Pause(names) => alter(names, &client()?, Method::POST, "/pause", "Paused")?,
        Command::Resume(names) => alter(names, &client()?, Method::POST, "/resume", "Resumed")?,
        Command::Run(options) => return run(options, &client()?),
        Command::Next(options) => next(options)?,
        Command::Import(options) => return crontab::main(options, &client()?),
    }
    Ok(ExitCode::SUCCESS)
}

fn add(Add { name, cron, timezone, overlap, no_catch_up, format, task }: Add, client: &Client) -> Result<()> {
    // Without quotes the shell has split the fields, and put the names of files for their stars.
    ensure!(
        cron.starts_with('@') || cron.contains(char::is_whitespace),
        "{cron:?} is not a schedule; give five fields in quotes, as in '0 1 * * *', or a word such as @daily"
    );
    task.warn_of_stray_flag::<Add>();
    let mut task = task.spec()?;
    task.name.get_or_insert_with(|| name.clone());
    let (name, schedule, catch_up) = (Some(name), Some(cron), no_catch_up.then_some(false));
    let mut job = JobSpec { name, schedule, timezone, overlap, catch_up, tasks: vec![task], ..JobSpec::default() };
    origin::complete_job(&mut job)?;
    origin::set_time_zone(&mut job, &client.address);
    let response = client.send(&Request::post("/v1/jobs").json(&job).within_limit()?)?;
    if !response.is_created() {
        note!("This replaces your earlier schedule of that name.");
    }
    announce(client, &response.whole()?, format)
}

/// Tells of a schedule that was just made.
pub fn announce(client: &Client, answer: &Answer, format: Format) -> Result<()> {
    format.print(answer, |schedule: ScheduleView| {
        let next = schedule.next.filter(|_| !schedule.paused).map(|next| next.brief(WallTime::now()));
        let next = next.map_or("is paused".into(), |next| format!("fires next at {next}"));
        note!("Schedule {:?} {next}.", schedule.name);
        Ok(())
    })?;
    warn_unless_lasting(client)
}

/// Schedules are only of use with a daemon that is there after a logout and a reboot.
pub fn warn_unless_lasting(client: &Client) -> Result<()> {
    let status: Status = client.fetch(&Request::get("/v1/status"))?;
    let lingers = || Path::new("/var/lib/systemd/linger").join(status.user.as_str()).exists();
    if !status.supervised {
        note!("To keep schedules firing after a logout or a reboot, run `duly install`.");
    } else if matches!(client.address, Address::Own(_)) && !lingers() {
        note!("{ENABLE_LINGER}");
    }
    Ok(())
}

fn list(Schedules { schedules }: Schedules) -> Result<()> {
    let now = WallTime::now();
    let shared = schedules.iter().any(|schedule| schedule.owner != schedules[0].owner);
    let mut table = Table::new(&["NAME", "OWNER", "SCHEDULE", "NEXT", "LAST", "JOB", "COMMAND"]);
    for schedule in &schedules {
        let last = schedule.runs.first();
        table.row([
            printable(&schedule.name).into(),
            joined(shared.then(|| printable(schedule.owner.as_str())), ""),
            printable(&joined([&schedule.schedule].into_iter().chain(&schedule.timezone), " ")).into(),
            match schedule.next {
                _ if schedule.paused => console::style("paused").yellow().to_string(),
                _ if schedule.pending => "after this run".into(),
                next => next.map_or("never".into(), |next| next.brief(now)),
            },
            joined(last.map(|job| format!("{} {}", describe::state(job.state), job.submitted_at.brief(now))), ""),
            joined(last.map(|job| job.id), ""),
            if schedule.tasks == 1 { joined(&schedule.command, "") } else { count(schedule.tasks, "task") },
        ]);
    }
    if schedules.is_empty() {
        note!("No schedules. `duly schedule add NAME CRON -- COMMAND` adds one.");
    }
    Ok(table.print()?)
}

impl Whose {
    fn request(&self, method: Method, name: &str, action: &str) -> Request {
        Request::new(method, path(name, action)).query(&ScheduleQuery { owner: self.owner.as_deref().map(Into::into) })
    }
}

pub fn path(name: &str, action: &str) -> String {
    format!("/v1/schedules/{}{action}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

fn alter(Names { names, whose }: Names, client: &Client, method: Method, action: &str, done: &str) -> Result<()> {
    names.iter().try_for_each(|name| {
        whose.format.print(&client.call(&whose.request(method.clone(), name, action))?, |_: serde::de::IgnoredAny| {
            note!("{done} {name:?}.");
            Ok(())
        })
    })
}

fn run(Run { name, wait, whose }: Run, client: &Client) -> Result<ExitCode> {
    let submitting = super::add::Submitting { replace: false, wait, format: whose.format };
    submitting.conclude(client, &submitting.send(client, whose.request(Method::POST, &name, "/run"))?)
}

fn next(Next { cron, timezone, from, count, json }: Next) -> Result<()> {
    let cron = Cron::parse(&cron, timezone.as_deref()).map_err(Refusal::invalid)?;
    let now = WallTime::now();
    let from = match from {
        Some(text) => cron.local_time(&text).map_or_else(|| text.parse().map(|at: At| at.resolve(now)), Ok),
        None => Ok(now),
    };
    let times = std::iter::successors(Some(from.map_err(Refusal::invalid)?), |time| cron.next_after(*time));
    let mut times = times.skip(1).take(count).map(|time| cron.rfc3339(time));
    if json {
        return Ok(say!("{}", serde_json::json!({ "times": Vec::from_iter(times) }))?);
    }
    times.try_for_each(|time| Ok(say!("{time}")?))
}
