//! A launch in the form that `execve` takes, and the words for why it failed.

use std::{
    ffi::c_char,
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use nix::errno::Errno;

use super::{Account, Failure, Marker, Step, limits::GrantedLimits};
use crate::{
    model::{Raw, printable},
    protocol::runner::Launch,
};

const LOGIN_PATH: &[u8] = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOGIN_UMASK: u32 = 0o022;

/// C strings in one allocation.
#[derive(Default)]
pub(super) struct Strings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Strings {
    fn push(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        if parts.iter().any(|part| part.contains(&0)) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "an argument, variable or path holds a NUL byte"));
        }
        self.starts.push(self.bytes.len());
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.bytes.push(0);
        Ok(())
    }

    pub fn pointers(&self) -> impl Iterator<Item = *const c_char> {
        self.starts.iter().map(|start| self.bytes[*start..].as_ptr().cast())
    }

    pub fn first(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }
}

/// Nothing that a user named is looked at here: the child does that, once it is that user.
pub struct Command {
    /// The paths at which the program may be, in the order to try.
    pub(super) programs: Strings,
    pub(super) argv: Strings,
    pub(super) env: Strings,
    /// Where `env` has the submitter's `PWD`, which may name another folder than the task's.
    pub(super) inherited_pwd: Option<usize>,
    pub(super) folder: Strings,
    pub(super) umask: u32,
    pub(super) limits: GrantedLimits,
}

impl Command {
    pub fn new(launch: &Launch, account: &Account, marker: Marker) -> io::Result<Self> {
        let [mut programs, mut argv, mut env, mut cwd]: [Strings; 4] = Default::default();
        launch.argv.iter().try_for_each(|argument| argv.push(&[&argument.0]))?;
        cwd.push(&[folder(launch, account).as_os_str().as_bytes()])?;

        let marker = marker.to_string();
        let login = [
            ("HOME", account.home.as_os_str().as_bytes()),
            ("LOGNAME", account.name.as_bytes()),
            ("PATH", LOGIN_PATH),
            ("SHELL", account.shell.as_os_str().as_bytes()),
            ("USER", account.name.as_bytes()),
        ];
        let mut variables: Vec<_> = launch.base_env.as_ref().map_or(login.into(), |base| base.variables().collect());
        let inherited = variables.len();
        variables.extend(launch.own_env.iter().flat_map(|env| env.variables()));
        let sets_pwd = variables[inherited..].iter().any(|(name, _)| *name == "PWD");
        variables.extend(launch.env.iter().map(|(name, value)| (name.as_str(), value.0.as_slice())));
        variables.push((Marker::VARIABLE, marker.as_bytes()));
        // The sort is stable, so the last of each name is the one laid on top.
        variables.sort_by_key(|(name, _)| *name);
        let (mut path, mut inherited_pwd) = (LOGIN_PATH, None);
        for &(name, value) in variables.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last) {
            if name == "PWD" && !sets_pwd {
                inherited_pwd = Some(env.starts.len());
            }
            env.push(&[name.as_bytes(), b"=", value])?;
            path = if name == "PATH" { value } else { path };
        }

        match program(launch) {
            name if name.is_empty() || name.contains(&b'/') => programs.push(&[name])?,
            name => path.split(|byte| *byte == b':').try_for_each(|folder| match folder {
                [] => programs.push(&[name]),
                _ => programs.push(&[folder, b"/", name]),
            })?,
        }
        Ok(Self {
            programs,
            argv,
            env,
            inherited_pwd,
            folder: cwd,
            umask: launch.umask.unwrap_or(LOGIN_UMASK),
            limits: GrantedLimits::new(&launch.limits),
        })
    }
}

fn program(launch: &Launch) -> &[u8] {
    launch.argv.first().map_or(&[], |program| &program.0)
}

fn folder(launch: &Launch, account: &Account) -> PathBuf {
    launch.cwd.as_ref().map(Raw::as_os_str).map_or_else(|| account.home.clone(), |cwd| account.home.join(cwd))
}

/// The exit status that a shell would give, and what to tell the owner.
pub fn explain(Failure { step, errno }: Failure, launch: &Launch, account: &Account) -> (i32, String) {
    let name = String::from_utf8_lossy(program(launch));
    let is_shell_text = launch.argv.len() == 1 && name.contains(|c| " \t\n|&;<>()$`*?~".contains(c));
    let cause = errno.desc().to_lowercase();
    let message = match (step, errno) {
        (Step::Setup | Step::Ledger, _) => format!("cannot set up the process: {cause}"),
        (Step::User, _) => format!("cannot run as the user {}: {cause}", account.name),
        (Step::Folder, _) => format!("cannot enter the folder {:?}: {cause}", folder(launch, account)),
        (Step::Program, Errno::ENOENT) if is_shell_text => {
            format!("{name:?} was not found: it is taken as a program's name; to run it in a shell, pass it with -c")
        }
        (Step::Program, Errno::ENOENT) if name.contains('/') => {
            format!("{name:?}, or the interpreter that it names, was not found from {:?}", folder(launch, account))
        }
        (Step::Program, Errno::ENOENT) => format!("{name:?} was not found on the task's PATH"),
        (Step::Program, Errno::ENOEXEC) => format!("cannot run {name:?}: {cause}; a script needs a #! line"),
        (Step::Program, _) => format!("cannot run {name:?}: {cause}"),
    };
    (if (step, errno) == (Step::Program, Errno::ENOENT) { 127 } else { 126 }, printable(&message).into())
}
