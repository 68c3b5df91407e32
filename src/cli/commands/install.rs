//! `duly install`: the units in `config/`, set up for the system or for the caller.

use std::{
    env, fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::stat::{Mode, umask},
    unistd::geteuid,
};

use super::control;
use crate::{
    cli::{
        client::{Client, address::Address},
        render::output::note,
    },
    protocol::{host, paths},
};

pub const EXAMPLES: &str = "\
Examples:
  duly install                  your own daemon, from boot on
  sudo duly install             one daemon for the members of the group `duly`
  sudo duly install --remove";

macro_rules! units {
    ($folder:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../config/", $folder, "/", $name)))),*]
    };
}

/// What the units say where they mean the program, a user's state, and the folder of a user's configurations.
const PACKAGED: &str = "/usr/bin/duly";
const USER_STATE: &str = "%h/.local/state/duly";
const USER_CONFIG_HOME: &str = "%E";

/// Where a program goes that the daemon's user could not run where it is.
const LOCAL: &str = "/usr/local/bin/duly";
const SYSUSERS: &str = "/etc/sysusers.d/duly.conf";
const CONFIGURATION: &str = "/etc/duly/duly.toml";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Stop the service and remove its units; tasks, logs and configuration stay
    #[arg(long)]
    remove: bool,
}

/// One of systemd's two kinds of manager, and duly's units for it.
struct Manager {
    kind: &'static str,
    folder: PathBuf,
    units: &'static [(&'static str, &'static str)],
    /// The unit that brings in the others.
    main: &'static str,
    /// Lines to add to each unit's first section.
    condition: String,
}

/// For the system if the caller is root and has not asked for their `own`.
pub fn main(Options { remove }: Options, own: bool) -> Result<()> {
    ensure!(
        sd_notify::booted().unwrap_or(false),
        "this machine does not run systemd; have its service manager run `duly daemon`"
    );
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    match (geteuid().is_root() && !own, remove) {
        (true, false) => install_for_system(),
        (true, true) => remove_from_system(),
        (false, false) => install_for_user(),
        (false, true) => {
            Manager::user()?.remove(&["duly.service", "duly.socket"])?;
            note!("Removed your service. Running tasks go on, and your next command starts a daemon on demand.");
            Ok(())
        }
    }
}

fn install_for_system() -> Result<()> {
    let mut program = env::current_exe()?;
    if !program.starts_with("/usr") {
        write(Path::new(LOCAL), &fs::read(&program)?, 0o755)?;
        note!("Copied the program to {LOCAL}.");
        program = LOCAL.into();
    }
    write(Path::new(SYSUSERS), include_bytes!("../../../config/system/sysusers.conf"), 0o644)?;
    run("systemd-sysusers", &[SYSUSERS])?;
    if !Path::new(CONFIGURATION).exists() {
        write(Path::new(CONFIGURATION), include_bytes!("../../../config/system/duly.toml"), 0o644)?;
    }
    let manager = Manager::system();
    manager.add(&[(PACKAGED, &program)])?;
    let new_runner = manager.systemctl(&["try-reload-or-restart", "duly-runner.service"]);
    manager.start()?;
    new_runner.context("the new runner did not start, so new tasks wait until the running ones have ended")?;
    note!("duly is running, with {CONFIGURATION}. `usermod -aG duly USER` lets a user in from their next login.");
    Ok(())
}

fn remove_from_system() -> Result<()> {
    // Naming the sockets waits for the services, which stop before them.
    Manager::system().remove(&["duly.target", "duly.socket", "duly-runner.socket"])?;
    // While the socket's file is there, clients do not start daemons of their own.
    [paths::SYSTEM_SOCKET, "/run/duly/runner.sock", SYSUSERS].into_iter().try_for_each(delete)?;
    note!("Removed the service. The program, the user `duly`, /etc/duly, /var/lib/duly and /var/lib/duly-runner stay.");
    Ok(())
}

fn install_for_user() -> Result<()> {
    let (mut manager, state) = (Manager::user()?, paths::user_state()?);
    paths::check_owner(&state)?;
    if host::is_shared(&state) {
        manager.condition = host_condition(&manager.folder, &host::name())?;
    }
    let config_home = paths::xdg("XDG_CONFIG_HOME", ".config")?;
    manager.add(&[(USER_CONFIG_HOME, &config_home), (PACKAGED, &env::current_exe()?), (USER_STATE, &state)])?;
    // One that was started on demand hands over its queue and its running tasks.
    let client = Client { address: Address::Own(state) };
    if manager.systemctl(&["is-active", "duly.socket"]).is_err() && client.address.connect().is_ok() {
        control::stop(&client)?;
    }
    manager.start()?;
    match run("loginctl", &["enable-linger", "--no-ask-password"]) {
        Ok(_) => note!("Your daemon is running, and will after a logout or a reboot."),
        Err(_) => note!("Your daemon is running, but only while you are logged in. {ENABLE_LINGER}"),
    }
    if Path::new(paths::SYSTEM_SOCKET).exists() {
        note!("The system has a daemon too, so pass --user to reach yours.");
    }
    Ok(())
}

/// The line that keeps units in a shared home folder to this host. Each host's systemd reads them, and another's
/// would take the socket away from this host's daemon.
fn host_condition(units: &Path, this: &str) -> Result<String> {
    const KEY: &str = "ConditionHost=";
    let installed = fs::read_to_string(units.join("duly.socket")).unwrap_or_default();
    if let Some(other) = installed.lines().find_map(|line| line.strip_prefix(KEY)).filter(|name| *name != this) {
        bail!(
            "your service is installed for the host {other}, which shares this home folder; `duly install --remove` removes it"
        );
    }
    Ok(format!("{KEY}{this}\n"))
}

pub const ENABLE_LINGER: &str =
    "To keep schedules firing after a logout or a reboot, run `sudo loginctl enable-linger $USER`.";

impl Manager {
    fn system() -> Self {
        let units =
            units!("system": "duly.target", "duly.socket", "duly.service", "duly-runner.socket", "duly-runner.service");
        Self {
            kind: "system",
            folder: "/etc/systemd/system".into(),
            units,
            main: "duly.target",
            condition: String::new(),
        }
    }

    fn user() -> Result<Self> {
        let searched = run("systemctl", &["--user", "show", "--property=UnitPath", "--value"])
            .context("cannot reach your own systemd; log in directly, not through su or sudo")?;
        // systemd need not have this shell's XDG_CONFIG_HOME. The first folder that it searches is beside its own.
        let (config_home, _) = (searched.trim_start_matches('"').split_once("/systemd/user.control"))
            .with_context(|| format!("cannot tell where your systemd looks for units; it says {searched:?}"))?;
        let folder = Path::new(config_home).join("systemd/user");
        paths::check_owner(&folder)?;
        let units = units!("user": "duly.socket", "duly.service");
        Ok(Self { kind: "user", folder, units, main: "duly.service", condition: String::new() })
    }

    fn add(&self, paths: &[(&str, &Path)]) -> Result<()> {
        for (name, template) in self.units {
            let template = template.replacen("[Unit]\n", &format!("[Unit]\n{}", self.condition), 1);
            let text = paths.iter().try_fold(template, |text, (from, to)| substitute(&text, from, to))?;
            // A copy would hide the package's later versions.
            let packaged = fs::read_to_string(format!("/usr/lib/systemd/{}/{name}", self.kind));
            if packaged.is_ok_and(|packaged| packaged == text.replace(&format!("\"{PACKAGED}\""), PACKAGED)) {
                delete(self.folder.join(name))?;
            } else {
                write(&self.folder.join(name), text.as_bytes(), 0o644)?;
            }
        }
        self.systemctl(&["daemon-reload"])?;
        self.systemctl(&["enable", self.main])
    }

    /// Running tasks carry on, so this also upgrades.
    fn start(&self) -> Result<()> {
        self.systemctl(&["restart", "duly.service"])?;
        self.systemctl(&["start", self.main])
    }

    fn remove(&self, to_stop: &[&str]) -> Result<()> {
        self.systemctl(&["disable", self.main]).context("duly is not installed")?;
        self.systemctl(&[&["stop"], to_stop].concat())?;
        self.units.iter().try_for_each(|(name, _)| delete(self.folder.join(name)))?;
        self.systemctl(&["daemon-reload"])
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        run("systemctl", &[&[format!("--{}", self.kind).as_str()], arguments].concat()).map(drop)
    }
}

/// Puts a path into a unit, where it must stay one word and expand to nothing else.
fn substitute(unit: &str, from: &str, to: &Path) -> Result<String> {
    let is_plain = |text: &&str| !text.contains(|c: char| c.is_control() || "\"'\\$".contains(c));
    let path = to.to_str().filter(is_plain).with_context(|| format!("a unit cannot name the path {to:?}"))?;
    let path = path.replace('%', "%%");
    let line = |line: &str| match line.starts_with("Exec") {
        true => line.replace(from, &format!("\"{path}\"")),
        false => line.replace(from, &path),
    };
    Ok(unit.split_inclusive('\n').map(line).collect())
}

/// By renaming, which also replaces a program that is running.
fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let temporary = path.with_added_extension("new");
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(&temporary, bytes))
        .and_then(|()| fs::set_permissions(&temporary, fs::Permissions::from_mode(mode)))
        .and_then(|()| fs::rename(&temporary, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn delete(path: impl AsRef<Path>) -> Result<()> {
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.as_ref().display())),
    }
}

/// Returns what the program printed.
fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_in_a_shared_home_are_for_one_host() {
        let units = tempfile::TempDir::new().unwrap();
        let condition = host_condition(units.path(), "alpha").unwrap();
        fs::write(units.path().join("duly.socket"), format!("[Unit]\n{condition}")).unwrap();
        assert_eq!(host_condition(units.path(), "alpha").unwrap(), "ConditionHost=alpha\n");
        assert!(host_condition(units.path(), "beta").unwrap_err().to_string().contains("for the host alpha"));
    }

    #[test]
    fn a_path_stays_one_word_in_a_unit() {
        let unit = "ListenStream=@/sock\nExecStart=duly --state @\n";
        let filled = substitute(unit, "@", Path::new("/a b/100%")).unwrap();
        assert_eq!(filled, "ListenStream=/a b/100%%/sock\nExecStart=duly --state \"/a b/100%%\"\n");
        assert!(substitute(unit, "@", Path::new("/a\nExecStart=evil")).is_err());
    }
}
