//! A task's fields as flags.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf};

use anyhow::Result;
use clap::{
    ValueHint,
    builder::{OsStringValueParser, TypedValueParser},
};

use super::input;
use crate::{
    cli::render::output::note,
    model::{At, Command, Cpus, Duration, Env, Leftovers, Raw, Reference, Size, TaskSpec},
};

const WHEN: &str = "When it runs";
const NEEDS: &str = "What it needs";
const FAILURE: &str = "If it goes wrong";
const WHERE: &str = "What it sees";
const CLUSTER: &str = "In a cluster";

#[derive(Debug, clap::Args)]
pub struct Fields {
    /// A label for lists, and for learning what the task takes
    #[arg(long, short)]
    name: Option<String>,
    /// Idempotency key: the same submission returns the same id and adds nothing
    #[arg(long)]
    key: Option<String>,

    /// How long it can be delayed, such as 30s or 4h; with a long one it waits for a quiet machine
    #[arg(long, short, value_name = "DURATION", help_heading = WHEN)]
    within: Option<Duration>,
    /// Not before: 10m, 18:30, "2027-03-01 18:30" or RFC 3339
    #[arg(long, value_name = "TIME", help_heading = WHEN)]
    at: Option<At>,
    /// Higher goes first among your tasks [default: 0]
    #[arg(long, short, value_name = "N", allow_negative_numbers = true, help_heading = WHEN)]
    priority: Option<i32>,
    /// Only once these tasks or jobs have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = WHEN)]
    after: Vec<crate::model::Id>,
    /// Only once these have ended, however they end
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = WHEN)]
    after_any: Vec<crate::model::Id>,
    /// Never slow it for another task
    #[arg(long, help_heading = WHEN)]
    no_pause: bool,
    /// Let other tasks slow it to a trickle, even where it would keep half its speed
    #[arg(long, conflicts_with = "no_pause", help_heading = WHEN)]
    pausable: bool,
    /// Let it be stopped and queued again when a due task needs its memory or resources
    #[arg(long, value_name = "BOOL", hide_possible_values = true, help_heading = WHEN)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    restartable: Option<bool>,

    /// CPUs to reserve: 2, 0.5, 0 or all [default: learned, at first 1]
    #[arg(long, value_name = "N", help_heading = NEEDS)]
    cpus: Option<Cpus>,
    /// Memory to reserve, such as 4G; it is killed above it [default: learned, and not enforced]
    #[arg(long, short, value_name = "SIZE", help_heading = NEEDS)]
    memory: Option<Size>,
    /// Resources from the configuration, such as gpu=1
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = need, help_heading = NEEDS)]
    needs: Vec<(String, u32)>,
    /// Tasks with the same lock run one after another
    #[arg(long = "lock", alias = "locks", value_name = "NAME", help_heading = NEEDS)]
    locks: Vec<String>,
    /// Expected run time, as a hint [default: learned]
    #[arg(long, value_name = "DURATION", help_heading = NEEDS)]
    estimate: Option<Duration>,

    /// The longest that one attempt may run
    #[arg(long, alias = "timeout", value_name = "DURATION", help_heading = FAILURE)]
    cap: Option<Duration>,
    /// The time between SIGTERM and SIGKILL [default: 10s]
    #[arg(long, value_name = "DURATION", help_heading = FAILURE)]
    kill_grace: Option<Duration>,
    /// Further attempts after a failure [default: 0]
    #[arg(long, value_name = "N", help_heading = FAILURE)]
    retries: Option<u32>,
    /// The pause before a retry, doubled each time [default: 10s]
    #[arg(long, value_name = "DURATION", help_heading = FAILURE)]
    backoff: Option<Duration>,
    /// A shell command to run when the task needs attention
    #[arg(long, value_name = "SCRIPT", help_heading = FAILURE)]
    notify: Option<String>,
    /// Whether to end or keep processes that outlive its first [default: end]
    #[arg(long, value_name = "end|keep", hide_possible_values = true, help_heading = FAILURE)]
    leftovers: Option<Leftovers>,

    /// The folder to run in [default: this one]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = WHERE)]
    cwd: Option<OsString>,
    /// Set a variable; a bare NAME takes its present value
    #[arg(long, short, value_name = "NAME=VALUE", help_heading = WHERE)]
    #[arg(value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(String, Raw)>,
    /// Text for its standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = WHERE)]
    stdin: Option<OsString>,
    /// The same from a file, or - for this command's input, read now
    #[arg(long, value_name = "FILE", conflicts_with = "stdin", help_heading = WHERE)]
    stdin_file: Option<PathBuf>,

    /// The node that must run it
    #[arg(long, value_name = "NAME", help_heading = CLUSTER)]
    node: Option<String>,
    /// A label that its node must have
    #[arg(long = "label", alias = "labels", value_name = "LABEL", help_heading = CLUSTER)]
    labels: Vec<String>,
    /// Count it as lost once its node has been silent this long
    #[arg(long, value_name = "DURATION", help_heading = CLUSTER)]
    lost_after: Option<Duration>,
}

impl Fields {
    pub fn spec(self, command: Option<Command>) -> Result<TaskSpec> {
        fn given<T>(items: Vec<T>) -> Option<Vec<T>> {
            (!items.is_empty()).then_some(items)
        }
        let references = |ids: Vec<_>| given(ids.into_iter().map(Reference::Id).collect());
        let stdin = match self.stdin_file {
            Some(path) => Some(input::read(&path)?),
            None => self.stdin.map(|text| Raw::from(text).0),
        };
        Ok(TaskSpec {
            name: self.name,
            command,
            within: self.within,
            at: self.at,
            priority: self.priority,
            cpus: self.cpus,
            memory: self.memory,
            needs: given(self.needs).map(FromIterator::from_iter),
            locks: given(self.locks),
            cap: self.cap,
            kill_grace: self.kill_grace,
            estimate: self.estimate,
            retries: self.retries,
            backoff: self.backoff,
            after: references(self.after),
            after_any: references(self.after_any),
            key: self.key,
            pausable: (self.pausable || self.no_pause).then_some(self.pausable),
            restartable: self.restartable,
            leftovers: self.leftovers,
            stdin: stdin.map(Into::into),
            notify: self.notify,
            cwd: self.cwd.map(Raw::from),
            env: given(self.env)
                .map(|env| Env::new(env.into_iter().collect()))
                .transpose()
                .map_err(anyhow::Error::msg)?,
            node: self.node.as_deref().map(Into::into),
            labels: given(self.labels),
            lost_after: self.lost_after,
            ..TaskSpec::default()
        })
    }
}

// What to run, and the fields that go with it.
#[derive(Debug, clap::Args)]
pub struct TaskFlags {
    /// The program and its arguments, run exactly as given
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "script")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
    /// A script for /bin/sh, in place of COMMAND
    #[arg(short = 'c', value_name = "SCRIPT", conflicts_with = "words")]
    script: Option<OsString>,
    #[command(flatten)]
    fields: Fields,
}

impl TaskFlags {
    /// With no `--` to show what was meant, a flag of `T` that follows the command was probably meant for duly.
    pub fn warn_of_stray_flag<T: clap::Args>(&self) {
        let words = self.words.iter().filter_map(|word| word.to_str()?.strip_prefix("--")?.split('=').next());
        let mut flags = words.peekable();
        if flags.peek().is_none() || std::env::args_os().any(|word| word == "--") {
            return;
        }
        let ours = T::augment_args(clap::Command::new("duly"));
        if let Some(flag) = flags.find(|flag| ours.get_arguments().any(|ours| ours.get_long() == Some(flag))) {
            note!("duly: --{flag} goes to the command; duly's own flags come before it, and -- ends them");
        }
    }

    pub fn spec(self) -> Result<TaskSpec> {
        self.fields.spec(command(self.script, self.words))
    }
}

pub fn command(script: Option<OsString>, words: Vec<OsString>) -> Option<Command> {
    let exact = (!words.is_empty()).then(|| Command::Exact(words.into_iter().map(Raw::from).collect()));
    script.map(|script| Command::Shell(script.into())).or(exact)
}

fn need(text: &str) -> Result<(String, u32), String> {
    let (name, amount) = text.split_once('=').unwrap_or((text, "1"));
    Ok((name.into(), amount.parse().map_err(|_| format!("{amount:?} is not a whole number, as in gpu=1"))?))
}

fn variable(text: OsString) -> Result<(String, Raw), String> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let name = str::from_utf8(parts.next().unwrap_or_default()).map_err(|_| "its name is not UTF-8")?;
    let value = parts.next().map(|value| Raw(value.into())).or_else(|| std::env::var_os(name).map(Raw::from));
    Ok((name.into(), value.ok_or_else(|| format!("{name:?} is not set here; write {name}=VALUE"))?))
}
