//! Crontabs, read as Debian's cron reads them, into schedules that behave as cron's jobs do.

use std::collections::{BTreeMap, HashMap};

use super::{Command, Cpus, Cron, Digest, Env, JobSpec, Leftovers, Raw, TaskSpec, document};

const BLANKS: [char; 2] = [' ', '\t'];
const SHELL: &str = "/bin/sh";
const PATH: &str = "/usr/bin:/bin";
const MAX_ENTRIES: usize = 10_000;
/// Every entry carries a copy of them.
const MAX_VARIABLE_BYTES: usize = 64 * 1024;

#[derive(Debug, Default)]
pub struct Crontab {
    pub entries: Vec<Entry>,
    /// The number of each line that could not be taken, and why.
    pub refused: Vec<(usize, String)>,
}

#[derive(Debug)]
pub struct Entry {
    pub line: usize,
    /// From a system crontab.
    pub user: Option<String>,
    /// One task. Its name depends on the times and the command alone, so that importing again replaces it.
    pub job: JobSpec,
}

impl Crontab {
    /// A `system` crontab has a user between the times and the command.
    pub fn parse(bytes: &[u8], system: bool) -> Self {
        let mut reader = Reader { system, variables: BTreeMap::new(), names: HashMap::new() };
        let mut crontab = Self::default();
        for (line, text) in document::byte_lines(bytes) {
            match reader.read(text) {
                Ok(Some((user, job))) => crontab.entries.push(Entry { line, user, job }),
                Ok(None) => {}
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

struct Reader {
    system: bool,
    /// Those set so far: each holds for the lines below it.
    variables: BTreeMap<String, String>,
    names: HashMap<(Option<String>, String), usize>,
}

impl Reader {
    fn read(&mut self, line: &[u8]) -> Result<Option<(Option<String>, JobSpec)>, String> {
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

        let mut rest = line;
        let mut word = || {
            let (word, after) = rest.split_once(BLANKS).unwrap_or((rest, ""));
            rest = after.trim_start_matches(BLANKS);
            word
        };
        let times = (0..if line.starts_with('@') { 1 } else { 5 }).map(|_| word()).collect::<Vec<_>>().join(" ");
        let user = self.system.then(|| word().to_owned());
        let timezone = self.variable("CRON_TZ").map(str::to_owned);
        Cron::parse(times.trim_end(), timezone.as_deref())?;
        let (script, stdin) = split_input(rest);
        if script.trim().is_empty() {
            return Err(format!("it has no command after the times{}", if self.system { " and the user" } else { "" }));
        }
        if !self.system && script.split_once(BLANKS).is_some_and(|(first, _)| first == "root") {
            return Err("it seems to name the user root before its command; pass --system".into());
        }

        let name = self.name(&user, &times, rest.trim_end());
        let tasks = vec![self.task(&name, &script, stdin)?];
        let (name, schedule) = (Some(name), Some(times));
        Ok(Some((user, JobSpec { name, schedule, timezone, catch_up: Some(false), tasks, ..JobSpec::default() })))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Without `cwd` and `base_env`, a task has its owner's home and a bare login's variables, as under cron.
    fn task(&self, name: &str, script: &str, stdin: Option<String>) -> Result<TaskSpec, String> {
        let own = self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let variables =
            [("SHELL", SHELL), ("PATH", PATH)].into_iter().chain(own.filter(|(name, _)| *name != "LOGNAME"));
        Ok(TaskSpec {
            name: Some(name.into()),
            command: Some(match self.variable("SHELL") {
                None | Some(SHELL) => Command::Shell(script.into()),
                Some(shell) => Command::Exact([shell, "-c", script].map(Raw::from).into()),
            }),
            cpus: Some(Cpus::ZERO),
            leftovers: Some(Leftovers::Keep),
            stdin: stdin.map(|text| text.into_bytes().into()),
            notify: self.variable("MAILTO").map(mail_to),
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
fn split_input(text: &str) -> (String, Option<String>) {
    let (mut script, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => break,
            '\\' => match characters.next() {
                Some(escaped @ ('%' | '\\')) => script.push(escaped),
                other => script.extend(['\\'].into_iter().chain(other)),
            },
            _ => script.push(character),
        }
    }
    let parts: Vec<_> = characters.as_str().split(r"\%").map(|part| part.replace('%', "\n")).collect();
    let input = Some(parts.join("%")).filter(|input| !input.is_empty());
    (script, input.map(|input| if input.ends_with('\n') { input } else { input + "\n" }))
}

/// Through sendmail, as cron does.
fn mail_to(addresses: &str) -> String {
    let addresses = addresses.split([',', ' ']).filter(|address| !address.is_empty()).map(Raw::from);
    let sendmail =
        Command::Exact(["/usr/sbin/sendmail", "-i", "--"].map(Raw::from).into_iter().chain(addresses).collect());
    format!(r#"{{ printf 'Subject: %s\n\n' "$DULY_SUMMARY"; cat; }} | {sendmail}"#)
}
