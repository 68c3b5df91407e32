//! Crontabs, read as cronie and Debian's cron read them, into schedules that behave as cron's jobs do.

mod mail;
mod random;

use std::collections::{BTreeMap, HashMap};

use crate::model::{Command, Cpus, Cron, Digest, Env, JobSpec, Leftovers, Raw, TaskSpec, document};

const BLANKS: [char; 2] = [' ', '\t'];
const SHELL: &str = "/bin/sh";
/// Fedora's. It starts with Debian's, and Ubuntu's comes from `/etc/environment`.
const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
const MAX_ENTRIES: usize = 10_000;
/// Every entry carries a copy of them.
const MAX_VARIABLE_BYTES: usize = 64 * 1024;

/// The machine whose cron has been running the crontab.
#[derive(Debug, Default)]
pub struct Host {
    /// Random times differ from one machine to the next.
    pub name: String,
    /// Missing if no cron is installed.
    pub dialect: Option<Dialect>,
    /// The lines of `/etc/environment` and its like, whose variables cron's jobs get through PAM.
    pub environment: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Cronie,
    Debian,
}

#[derive(Debug, Default)]
pub struct Crontab {
    pub entries: Vec<CrontabLine>,
    /// The number of each line that could not be taken, and why.
    pub refused: Vec<(usize, String)>,
}

#[derive(Debug)]
pub struct CrontabLine {
    pub line: usize,
    /// From a system crontab.
    pub user: Option<String>,
    pub script: String,
    /// One task. Its name depends on the times and the command alone, so that importing again finds it.
    pub job: JobSpec,
}

impl Crontab {
    /// A `system` crontab has a user between the times and the command.
    pub fn parse(bytes: &[u8], system: bool, host: &Host) -> Self {
        let mut reader = Reader { system, host, variables: BTreeMap::new(), names: HashMap::new() };
        let mut crontab = Self::default();
        for (line, text) in document::byte_lines(bytes) {
            match reader.read(line, text) {
                Ok(entry) => crontab.entries.extend(entry),
                Err(fault) => crontab.refused.push((line, fault)),
            }
            let variable_bytes: usize = reader.variables.iter().map(|(name, value)| name.len() + value.len()).sum();
            let limit = if crontab.entries.len() + crontab.refused.len() > MAX_ENTRIES {
                format!("{MAX_ENTRIES} commands")
            } else if variable_bytes > MAX_VARIABLE_BYTES {
                format!("{MAX_VARIABLE_BYTES} bytes of variables")
            } else {
                continue;
            };
            return Self {
                entries: Vec::new(),
                refused: vec![(line, format!("the crontab is over the limit of {limit}"))],
            };
        }
        crontab
    }
}

struct Reader<'a> {
    system: bool,
    host: &'a Host,
    /// Those set so far: each holds for the lines below it.
    variables: BTreeMap<String, String>,
    names: HashMap<(Option<String>, String), usize>,
}

impl Reader<'_> {
    fn read(&mut self, number: usize, line: &[u8]) -> Result<Option<CrontabLine>, String> {
        let line = line.trim_ascii_start();
        if line.contains(&0) || line.contains(&b'\r') {
            return Err("it holds a NUL or a carriage return; save the file as UTF-8, with line feeds".into());
        }
        if line.starts_with(b"#") {
            return Ok(None);
        }
        let line = str::from_utf8(line).map_err(|_| "it is not UTF-8 text; save the file as UTF-8")?;
        if let Some((name, value)) = assignment(line) {
            self.variables.insert(name.into(), value.into());
            return Ok(None);
        }

        if self.variable("MLS_LEVEL").is_some() {
            return Err("MLS_LEVEL is set for it, and duly cannot give a task an SELinux level".into());
        }
        // In cronie a dash keeps the command out of the system's log, where duly never puts it.
        let line = line.strip_prefix('-').unwrap_or(line);
        let mut rest = line;
        let mut word = || {
            let (word, after) = rest.split_once(BLANKS).unwrap_or((rest, ""));
            rest = after.trim_start_matches(BLANKS);
            word
        };
        let times = (0..if line.starts_with('@') { 1 } else { 5 }).map(|_| word()).collect::<Vec<_>>().join(" ");
        let user = self.system.then(|| word().to_owned());
        let timezone = self.variable("CRON_TZ").map(str::to_owned);
        let schedule = random::times(
            times.trim_end(),
            Digest::of(&(&self.host.name, line.split_whitespace().collect::<Vec<_>>())),
        );
        Cron::parse(&schedule, timezone.as_deref())?;
        let command = without_option(rest)?;
        let (script, stdin) = split_input(command, self.host.dialect)?;
        if script.trim().is_empty() {
            return Err(format!("it has no command after the times{}", if self.system { " and the user" } else { "" }));
        }
        if script.starts_with('*') || user.as_ref().is_some_and(|user| user.starts_with('*')) {
            return Err("it has more than five fields of times; `duly schedule add` takes six".into());
        }

        let name = self.name(&user, &times, command.trim_end());
        let tasks = vec![self.task(&name, &script, stdin)?];
        let (name, schedule) = (Some(name), Some(schedule));
        let job = JobSpec { name, schedule, timezone, catch_up: Some(false), tasks, ..JobSpec::default() };
        Ok(Some(CrontabLine { line: number, user, script, job }))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Without `cwd` and `base_env`, a task has its owner's home and a bare login's variables, as under cron.
    fn task(&self, name: &str, script: &str, stdin: Option<String>) -> Result<TaskSpec, String> {
        let own = self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let lines = self.host.environment.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let machines = lines.filter_map(|line| assignment(line.trim_start_matches("export ")));
        let can_be_set = |name| name != "LOGNAME" && (name != "USER" || self.host.dialect != Some(Dialect::Cronie));
        let variables = [("PATH", PATH)].into_iter().chain(machines).chain([("SHELL", SHELL)]).chain(own);
        let variables = variables.filter(|(name, _)| can_be_set(*name));
        let delay = |minutes| random::delay(minutes, Digest::of(&self.host.name));
        Ok(TaskSpec {
            name: Some(name.into()),
            command: Some(match self.variable("SHELL") {
                None | Some(SHELL) => Command::Shell(script.into()),
                Some(shell) => Command::Exact([shell, "-c", script].map(Raw::from).into()),
            }),
            at: self.variable("RANDOM_DELAY").map_or(Ok(None), delay)?,
            cpus: Some(Cpus::ZERO),
            leftovers: Some(Leftovers::Keep),
            stdin: stdin.map(|text| text.into_bytes().into()),
            notify: mail::command(&self.variables),
            cwd: self.variable("HOME").map(Raw::from),
            env: Some(Env::new(variables.map(|(name, value)| (name.into(), value.into())).collect())?),
            ..TaskSpec::default()
        })
    }

    /// Such as `backup-3fa90c`: the program and a digest.
    fn name(&mut self, user: &Option<String>, times: &str, command: &str) -> String {
        let program = program(command);
        let name = format!("{program:.30}-{:06x}", Digest::of(&(times, command)).short() & 0xff_ffff);
        match self.names.entry((user.clone(), name.clone())).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => name,
            uses => format!("{name}-{uses}"),
        }
    }
}

/// The program in a schedule's name, if that looks like a name that an import gives.
pub fn program_in_name(name: &str) -> Option<&str> {
    fn before_digest(name: &str) -> Option<&str> {
        let (program, digest) = name.rsplit_once('-')?;
        (digest.len() == 6 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(program)
    }
    let without_number = || name.rsplit_once('-').filter(|(_, number)| number.parse::<u16>().is_ok());
    before_digest(name).or_else(|| before_digest(without_number()?.0))
}

/// cronie's `-n` mails only after a failure, which is what duly does for every line.
fn without_option(command: &str) -> Result<&str, String> {
    let command = command.strip_prefix("-n").filter(|rest| rest.starts_with(BLANKS)).map_or(command, str::trim_start);
    match command.split(BLANKS).next().filter(|word| word.starts_with('-')) {
        Some(option) => Err(format!("it has the option {option:.20} before its command, and duly knows only -n")),
        None => Ok(command),
    }
}

/// A guess at the program that a script is about, which is often behind a test for it or a change of folder.
fn program(script: &str) -> &str {
    const PRELUDES: [&str; 7] = ["test", "command", "if", "fi", "cd", "nice", "flock"];
    fn file_name(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    let is_plain = |word: &&str| file_name(word).chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let first_word = |command| str::split(command, BLANKS).find(|word| !word.is_empty() && !word.contains('='));
    let commands =
        script.split(['&', '|', ';', '%', '{', '(']).map(|command| command.trim().trim_start_matches("then "));
    let program = commands.filter_map(first_word).filter(is_plain).find(|word| !PRELUDES.contains(word));
    let program = program.or_else(|| script.split(BLANKS).filter(is_plain).find(|word| word.contains('/')));
    program.map(file_name).filter(|name| name.starts_with(char::is_alphabetic)).unwrap_or("cron")
}

/// `name = value`, where either may be in quotes. Nothing is expanded, and `#` starts no comment.
fn assignment(line: &str) -> Option<(&str, &str)> {
    fn unquoted(text: &str) -> Option<&str> {
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
    }
    let (name, value) = line.split_once('=')?;
    let (name, value) = (name.trim_matches(BLANKS), value.trim_matches(BLANKS));
    let name = unquoted(name).or(Some(name).filter(|name| !name.contains(BLANKS))).filter(|name| !name.is_empty())?;
    Some((name, unquoted(value).unwrap_or(value)))
}

/// The script, and the standard input that follows its first bare `%`. There, each further `%` ends a line.
fn split_input(text: &str, dialect: Option<Dialect>) -> Result<(String, Option<String>), String> {
    let (mut script, mut input, mut characters) = (String::new(), None, text.chars());
    while let Some(character) = characters.next() {
        let in_script = input.is_none();
        let part = input.as_mut().unwrap_or(&mut script);
        match character {
            '%' if in_script => input = Some(String::new()),
            '%' => part.push('\n'),
            '\\' => match (characters.next(), dialect) {
                (Some('%'), _) => part.push('%'),
                (Some('\\'), Some(Dialect::Debian)) if in_script => part.push('\\'),
                (Some('\\'), None) if in_script => {
                    let doubt = r"it holds \\, which is one backslash to Debian's cron and two to cronie";
                    return Err(format!("{doubt}, and neither is installed; add it with `duly schedule add`"));
                }
                (other, _) => part.extend(['\\'].into_iter().chain(other)),
            },
            _ => part.push(character),
        }
    }
    let input = input.filter(|input| !input.is_empty());
    Ok((script, input.map(|input| if input.ends_with('\n') { input } else { input + "\n" })))
}
