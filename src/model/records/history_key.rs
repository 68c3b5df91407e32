//! What makes two tasks alike, so that the runs of one predict the other.

use serde::{Deserialize, Serialize};

use crate::model::{Command, Digest, ExecSpec, Id};

const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "fish", "ksh", "zsh"];
/// Interpreters and wrappers, without their version numbers. Each runs a program that one of its arguments names.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "bun", "deno", "dotnet", "java", "julia", "lua", "node", "nodejs", "perl", "php", "pypy", "python", "Rscript", "ruby",
    "bundle", "npx", "pipenv", "poetry", "run", "uv", "uvx",
    "env", "exec", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo", "taskset", "time", "timeout",
];

/// The keys under which the statistics of a task's runs are kept. Zero stands for no key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HistoryKey {
    pub name: u64,
    pub command: u64,
    /// The program and the job only give guesses, so 32 bits are enough for each.
    #[serde(default)]
    pub program: u32,
    #[serde(default)]
    pub job: u32,
}

impl HistoryKey {
    pub fn of(exec: &ExecSpec) -> Self {
        let hash = |bytes| Digest::of_bytes(bytes).short();
        Self {
            name: exec.name.as_ref().map_or(0, |name| hash(name.as_bytes())),
            command: Digest::of(&exec.command).short(),
            program: program(&exec.command).map_or(0, |program| hash(program) as u32),
            job: 0,
        }
    }

    pub fn in_job(self, job: Option<Id>) -> Self {
        Self { job: job.map_or(0, |job| job.0 as u32), ..self }
    }
}

/// What a command runs, whatever its arguments: `train.py` for `nice python3 -u train.py --seed 1`.
fn program(command: &Command) -> Option<&[u8]> {
    match command {
        Command::Shell(text) => program_in_shell_text(&text.0),
        Command::Exact(words) => {
            let words = Vec::from_iter(words.iter().map(|word| &word.0[..]));
            let position = words.iter().position(|word| names_program(word))?;
            let is_shell_text = words[..position].iter().any(|word| is_one_of(SHELLS, word));
            Some(is_shell_text.then(|| program_in_shell_text(words[position])).flatten().unwrap_or(words[position]))
        }
    }
}

/// Text with several commands has no one program.
fn program_in_shell_text(text: &[u8]) -> Option<&[u8]> {
    let is_redirection = |index: usize| text[..index].ends_with(b">");
    let mut bytes = text.trim_ascii_end().iter().enumerate();
    if bytes.any(|(index, byte)| b";|&\n".contains(byte) && !is_redirection(index)) {
        return None;
    }
    text.split(u8::is_ascii_whitespace).find(|word| names_program(word))
}

/// Whether a word is none of these: a launcher, an option, a `NAME=value`, or a number such as `timeout`'s `30s`.
fn names_program(word: &[u8]) -> bool {
    let is_option = matches!(word, [] | [b'-' | b'+', ..] | b"pipefail");
    let is_assignment = word.iter().find(|byte| !byte.is_ascii_alphanumeric() && **byte != b'_') == Some(&b'=');
    let is_number = || word[0].is_ascii_digit() && word.iter().all(|byte| b"0123456789.,-smhd".contains(byte));
    !(is_option || is_assignment || is_number() || is_one_of(SHELLS, word) || is_one_of(LAUNCHERS, word))
}

/// `/usr/bin/python3.12` counts as `python`. A path that is not in a `bin` folder, such as `./run`, is the user's own.
fn is_one_of(names: &[&str], word: &[u8]) -> bool {
    let Ok(word) = str::from_utf8(word) else { return false };
    let name = word.rsplit_once("bin/").map_or(word, |(_, name)| name);
    names.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_what_launchers_and_shells_end_up_running() {
        let name = |command| program(&command).map(|name| String::from_utf8(name.into()).unwrap());
        let exact = |words: &[&str]| name(Command::Exact(words.iter().map(|&word| word.into()).collect()));
        for (line, expected) in [
            ("gzip -9 a", "gzip"),
            ("./run a", "./run"),
            ("7z a b", "7z"),
            ("/usr/bin/python3.12 -u train.py 1", "train.py"),
            (".venv/bin/python -m pytest x", "pytest"),
            ("env A=1 nice -n 5 timeout 30s uv run x.py 2", "x.py"),
            ("bash -euo pipefail nightly.sh a", "nightly.sh"),
            ("java -Xmx2g -jar app.jar in.csv", "app.jar"),
            ("SEED=1 ./hog a >log 2>&1", "./hog"),
        ] {
            let words = Vec::from_iter(line.split(' '));
            assert_eq!(name(Command::Shell(line.into())).as_deref(), Some(expected), "{line}");
            assert!(line.starts_with("SEED") || exact(&words).as_deref() == Some(expected), "{line}");
        }
        assert_eq!(exact(&["sh", "-c", "./hog a"]).unwrap(), "./hog");
        assert_eq!(exact(&["sh", "-c", "cd $1 && make", "sh", "a"]).unwrap(), "cd $1 && make");
        assert_eq!(exact(&["python3", "-c", "import a", "1"]).unwrap(), "import a");
        assert_eq!([exact(&["python3"]), name(Command::Shell("cd a && make".into()))], [None, None]);
    }
}
