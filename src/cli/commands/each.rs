//! `duly add --each`: a job with a task for each line. A line is only ever an argument, never shell text.

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use crate::model::{Command, MAX_JOB_TASKS, MAX_REQUEST, Raw, TaskSpec, document};

/// A job whose tasks differ only in their commands, at a small part of the memory of as many `TaskSpec`s.
#[derive(Debug, Serialize)]
pub struct Job {
    name: Option<String>,
    key: Option<String>,
    defaults: TaskSpec,
    tasks: Vec<Task>,
}

#[derive(Debug, Serialize)]
struct Task {
    command: Command,
}

pub fn job(mut defaults: TaskSpec, input: &[u8], null: bool) -> Result<Job> {
    let template = Template::new(defaults.command.take().expect("add takes a command"))?;
    let items: Box<dyn Iterator<Item = (usize, &[u8])>> = match null {
        true => Box::new((1..).zip(input.split(|byte| *byte == 0)).filter(|(_, item)| !item.is_empty())),
        false => Box::new(document::byte_lines(input)),
    };
    let (mut tasks, mut size) = (Vec::new(), 0);
    for (number, item) in items {
        if item.contains(&0) {
            bail!("line {number} of the input holds a NUL byte; pass -0 for find -print0, or save the list as UTF-8");
        }
        if !null && item.contains(&b'\r') {
            bail!("line {number} of the input holds a carriage return; end each line with a line feed, or pass -0");
        }
        size += template.size_with(item);
        ensure!(tasks.len() < MAX_JOB_TASKS, "the input has more lines than the limit of {MAX_JOB_TASKS} for a job");
        ensure!(size as u64 <= MAX_REQUEST.0, "the commands are over the limit of {MAX_REQUEST} for a job");
        tasks.push(Task { command: template.fill(item) });
    }
    ensure!(!tasks.is_empty(), "the input has no lines, so nothing was added");
    Ok(Job { name: defaults.name.clone(), key: defaults.key.take(), defaults, tasks })
}

/// Each word of a command, as the pieces between the places where the line goes.
struct Template(Vec<Vec<Vec<u8>>>);

impl Template {
    fn new(command: Command) -> Result<Self> {
        let mut words: Vec<_> = match &command {
            Command::Exact(words) => words.iter().map(|word| pieces(&word.0)).collect(),
            Command::Shell(script) => {
                let script = script.lossy();
                let uses_line = ["$1", "${1", "$@", "$*"].iter().any(|parameter| script.contains(parameter));
                ensure!(uses_line || !script.contains("{}"), "with -c the line is \"$1\"; write that in place of {{}}");
                // The word after the script is the shell's $0.
                command.argv().iter().chain([&"sh".into()]).map(|word| vec![word.0.clone()]).collect()
            }
        };
        if words.iter().all(|pieces| pieces.len() == 1) {
            words.push(pieces(b"{}"));
        }
        Ok(Self(words))
    }

    fn size_with(&self, item: &[u8]) -> usize {
        self.0.iter().map(|word| word.iter().map(Vec::len).sum::<usize>() + (word.len() - 1) * item.len()).sum()
    }

    fn fill(&self, item: &[u8]) -> Command {
        Command::Exact(self.0.iter().map(|pieces| Raw(pieces.join(item))).collect())
    }
}

fn pieces(mut word: &[u8]) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    while let Some(place) = word.windows(2).position(|pair| pair == b"{}") {
        pieces.push(word[..place].into());
        word = &word[place + 2..];
    }
    pieces.push(word.into());
    pieces
}

#[cfg(test)]
mod tests {
    use expect_test::{Expect, expect};

    use super::*;
    use crate::cli::render::output::joined;

    fn check(command: Command, input: &[u8], null: bool, expected: Expect) {
        let made = job(TaskSpec { command: Some(command), ..TaskSpec::default() }, input, null);
        let commands = made.map(|job| joined(job.tasks.iter().map(|task| &task.command), " | "));
        expected.assert_eq(&commands.unwrap_or_else(|error| error.to_string()));
    }

    fn exact(words: &str) -> Command {
        Command::Exact(words.split(' ').map(Raw::from).collect())
    }

    #[test]
    fn the_line_replaces_braces_or_is_appended() {
        check(exact("cp {} {}.bak"), b"a b\n{}\n", false, expect!["cp 'a b' 'a b.bak' | cp '{}' '{}.bak'"]);
        check(exact("gzip -9"), b"a\nb", false, expect!["gzip -9 a | gzip -9 b"]);
    }

    #[test]
    fn a_script_gets_the_line_as_a_parameter() {
        let script = |text: &str| Command::Shell(text.into());
        check(script("wc \"$1\" {}"), b"$(x)", false, expect![[r#"/bin/sh -c 'wc "$1" {}' sh '$(x)'"#]]);
        check(script("wc {}"), b"a", false, expect![[r#"with -c the line is "$1"; write that in place of {}"#]]);
    }

    #[test]
    fn lists_are_read_as_people_save_them() {
        check(exact("x"), b"\xef\xbb\xbfa\r\n\r\n \t\r\nb", false, expect!["x a | x b"]);
        check(exact("x"), b"a\nb\0 \0", true, expect![[r"x 'a\nb' | x ' '"]]);
        check(exact("x"), b"\n", false, expect!["the input has no lines, so nothing was added"]);
        check(
            exact("x"),
            b"a\0b\0",
            false,
            expect!["line 1 of the input holds a NUL byte; pass -0 for find -print0, or save the list as UTF-8"],
        );
    }
}
