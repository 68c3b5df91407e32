//! What importing a crontab needs to know about this machine.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path};

use nix::unistd::{User, gethostname};

use crate::model::crontab::{CrontabLine, Dialect, Host};

pub fn host() -> Host {
    let installed = [("/usr/sbin/crond", Dialect::Cronie), ("/usr/sbin/cron", Dialect::Debian)];
    let dialect = installed.into_iter().find(|(program, _)| Path::new(program).exists()).map(|(_, dialect)| dialect);
    let files =
        ["/etc/environment", "/etc/default/locale"].into_iter().filter_map(|file| fs::read_to_string(file).ok());
    let name = gethostname().unwrap_or_default().to_string_lossy().into();
    Host { name, dialect, environment: Vec::from_iter(files).join("\n") }
}

/// The user whom a line names before its command, although it was read as a user's own crontab.
pub fn user_column(entry: &CrontabLine) -> Option<&str> {
    let mut words = entry.script.split_whitespace();
    let (first, second) = (words.next()?, words.next()?);
    User::from_name(first).ok()??;
    // Some users are named after a program, such as `mail` and `sync`.
    let variables = entry.job.tasks[0].env.iter().flat_map(|env| env.variables());
    let path = variables.filter(|(name, _)| *name == "PATH").find_map(|(_, path)| str::from_utf8(path).ok());
    let is_on_path = env::split_paths(path.unwrap_or_default()).any(|folder| is_program(&folder.join(first)));
    let starts_command =
        ["[", "test", "cd"].contains(&second) || second.starts_with('/') && is_program(second.as_ref());
    (!is_on_path || starts_command).then_some(first)
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
