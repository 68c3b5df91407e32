//! The command line: arguments, the client, and rendering.

mod args;
mod client;
mod commands;
mod on_demand;
mod render;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::{
    args::fields,
    client::{Client, address},
    commands::*,
    on_demand::renewal,
    render::{output, output::note},
};
use crate::model::{Operation, printable};

const EXAMPLES: &str = "\
Examples:
  duly add --within 4h -- ./backup.sh    queue a command; the first one starts your daemon
  duly run -- make test                  take a turn, and behave as make does
  duly ls                                see what needs attention, what runs and what waits
  duly why 7                             learn what a task is waiting for";

/// Say how long a command can wait; duly starts it in time, without overloading the machine, and never loses it
#[derive(Debug, Parser)]
#[command(name = "duly", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    address: address::Options,
}

// Deferred, so that a command pays for building its own arguments alone.
#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Queue a command, and print its id
    #[command(after_help = add::EXAMPLES)]
    Add(add::Options),
    /// Run a command in its turn, with this input and output, and exit as it does
    #[command(after_help = run::EXAMPLES)]
    Run(fields::TaskFlags),
    /// Submit a job file, and print its id
    #[command(after_help = submit::EXAMPLES)]
    Submit(submit::Options),
    /// Run jobs at cron times
    #[command(subcommand, after_help = schedule::EXAMPLES)]
    Schedule(schedule::Command),

    /// List tasks, those that need attention or are unfinished first
    #[command(alias = "list", after_help = ls::EXAMPLES)]
    Ls(ls::Options),
    /// Show a task with its attempts, or a job with its progress
    #[command(after_help = show::EXAMPLES)]
    Show(show::Options),
    /// Say why a task is not running, and when it will
    #[command(after_help = why::EXAMPLES)]
    Why(why::Options),
    /// Print a task's output
    #[command(alias = "log", after_help = logs::EXAMPLES)]
    Logs(logs::Options),
    /// Wait for tasks to end, and fail unless they all succeed
    #[command(after_help = wait::EXAMPLES)]
    Wait(wait::Options),
    /// Show the budgets, their use, and what needs attention
    #[command(after_help = status::EXAMPLES)]
    Status(output::Format),
    /// List failures, late tasks and other events
    #[command(after_help = events::EXAMPLES)]
    Events(events::Options),
    /// Show a job's waves, critical path and finish time
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::Options),
    /// Replay a workload in virtual time, to size a machine or try a configuration
    #[command(
        after_help = "Examples:\n  duly simulate week.jsonl --cpus 8 --memory 32G\n  duly simulate week.jsonl --config duly.toml --json"
    )]
    Simulate(crate::simulator::Options),
    /// Serve the web page on loopback, and print its link
    #[command(after_help = "Example:\n  duly ui")]
    Ui(crate::ui::Options),

    /// End tasks, running or not
    #[command(
        alias = "kill",
        after_help = "Examples:\n  duly cancel 7 8\n  duly cancel --state queued --search ffmpeg"
    )]
    Cancel(alter::Options),
    /// Run failed or cancelled tasks again, and resume what they blocked
    #[command(after_help = "Examples:\n  duly retry 12\n  duly retry --state failed")]
    Retry(alter::Options),
    /// Keep tasks from starting
    #[command(after_help = "Examples:\n  duly hold 7\n  duly hold --queue deferrable")]
    Hold(alter::Options),
    /// Let held tasks go
    #[command(after_help = "Examples:\n  duly release 7\n  duly release --all")]
    Release(alter::Options),
    /// Change tasks that have not started, or have failed and are to be retried
    #[command(after_help = "Examples:\n  duly edit 7 --within 10m\n  duly edit 7 --memory 8G -- ./render --draft")]
    Edit(alter::Edit),
    /// Remove tasks and their logs
    #[command(alias = "remove", after_help = "Examples:\n  duly rm 7\n  duly rm --state succeeded,cancelled")]
    Rm(alter::Options),

    /// Start nothing new, and let running tasks finish
    #[command(after_help = "Example:\n  duly drain")]
    Drain(control::Options),
    /// Start tasks again after a drain
    #[command(after_help = "Example:\n  duly resume")]
    Resume(control::Options),
    /// Stop the daemon, and leave running tasks alone
    #[command(after_help = "Example:\n  duly stop")]
    Stop,
    /// Print tasks and schedules as JSON Lines, as a backup
    #[command(after_help = "Example:\n  duly export > backup.jsonl")]
    Export(output::Format),
    /// Take in what `export` printed
    #[command(after_help = "Example:\n  duly import backup.jsonl")]
    Import(backup::Import),
    /// Set a damaged store aside, and go on from the backup that the daemon keeps
    #[command(after_help = "Examples:\n  duly restore\n  duly restore --state /var/lib/duly")]
    Restore(backup::Restore),

    /// Run the daemon in the foreground; SIGTERM stops it and leaves tasks running
    #[command(after_help = "It listens on --socket, or else on duly.sock in its state folder.\n\n\
        Example:\n  duly daemon --cpus 4 --memory 8G")]
    Daemon(crate::daemon::Options),
    /// Set duly up as a systemd service: yours or, for root, the system's
    #[command(after_help = install::EXAMPLES)]
    Install(install::Options),
    /// Be the parent of tasks; the daemon or systemd starts this
    #[command(after_help = "Example:\n  duly runner --state /var/lib/duly-runner --daemon-user duly")]
    Runner(crate::runner::Options),
    /// Set up and tend a cluster
    #[command(subcommand, after_help = cluster::EXAMPLES)]
    Cluster(cluster::Command),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  duly completions fish > ~/.config/fish/completions/duly.fish")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(after_help = "Example:\n  duly man ~/.local/share/man/man1")]
    Man { folder: PathBuf },
}

pub fn main() -> ExitCode {
    dispatch(Cli::parse()).unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        print_error(&error);
        ExitCode::FAILURE
    })
}

fn dispatch(Cli { command, address }: Cli) -> Result<ExitCode> {
    let client = || Client::new(&address);
    let renewed = || client().and_then(renewal::renewed);
    match command {
        Command::Add(options) => return add::main(options, &renewed()?),
        Command::Run(task) => return Ok(run::main(task, renewed)),
        Command::Submit(options) => return submit::main(options, &renewed()?),
        Command::Schedule(command) => return schedule::main(command, renewed),
        Command::Wait(options) => return wait::main(options, &client()?),
        Command::Ls(options) => ls::main(options, &client()?)?,
        Command::Show(options) => show::main(options, &client()?)?,
        Command::Why(options) => why::main(options, &client()?)?,
        Command::Logs(options) => logs::main(options, &client()?)?,
        Command::Status(format) => status::main(format, &renewed()?)?,
        Command::Events(options) => events::main(options, &client()?)?,
        Command::Plan(options) => plan::main(options, &client()?)?,
        Command::Ui(options) => crate::ui::main(options, client()?.socket()?)?,
        Command::Simulate(options) => crate::simulator::main(options)?,
        Command::Cancel(options) => alter::main(Operation::Cancel, options, &client()?)?,
        Command::Retry(options) => alter::main(Operation::Retry, options, &renewed()?)?,
        Command::Hold(options) => alter::main(Operation::Hold, options, &client()?)?,
        Command::Release(options) => alter::main(Operation::Release, options, &client()?)?,
        Command::Rm(options) => alter::main(Operation::Remove, options, &client()?)?,
        Command::Edit(options) => alter::edit(options, &client()?)?,
        Command::Drain(options) => control::drain(options, &client()?)?,
        Command::Resume(options) => control::resume(options, &client()?)?,
        Command::Stop => control::stop(&client()?)?,
        // It is JSON either way.
        Command::Export(_) => backup::export(&client()?)?,
        Command::Import(options) => backup::import(options, &renewed()?)?,
        Command::Restore(options) => backup::restore(options)?,
        Command::Daemon(options) => crate::daemon::main(crate::daemon::Options { socket: address.socket, ..options })?,
        Command::Install(options) => install::main(options, address.user)?,
        Command::Runner(options) => {
            crate::daemon::logging::start();
            crate::runner::main(options)?
        }
        Command::Cluster(command) => cluster::main(command, client)?,
        Command::Completions { shell } => manual::completions(shell, Cli::command())?,
        Command::Man { folder } => manual::pages(&folder, Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether the reader of standard output has gone, as `head` does. A broken socket is `client::Lost` instead.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn print_error(error: &anyhow::Error) {
    note!("duly: {}", output::joined(format!("{error:#}").lines().map(printable), "\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_examples(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> =
            help.lines().filter(|line| line.starts_with("  ")).filter_map(|line| line.split_once("duly ")).collect();
        assert!(!examples.is_empty(), "`{}` has no example", command.get_name());
        for (_, example) in examples {
            let words = shlex::split(example.split("  ").next().unwrap()).unwrap().into_iter();
            let words = words.take_while(|word| !["|", ">", "&&", "&"].contains(&word.as_str()));
            if let Err(error) = Cli::try_parse_from(["duly".into()].into_iter().chain(words)) {
                panic!("duly {example}: {error}");
            }
        }
        command.get_subcommands().filter(|command| command.get_name() != "help").for_each(check_examples);
    }

    #[test]
    fn every_help_has_an_example_that_parses() {
        let mut command = Cli::command();
        command.build();
        check_examples(&command);
    }
}
