//! A user's shell, driven by transcripts.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use tempfile::TempDir;

/// `duly` is kept away from any daemon of the system. `await` repeats a command until it succeeds, `gate` waits for a
/// file, `is` tests a task's state, and `crash` kills the daemon, whose socket stays open until its last thread is gone.
const PRELUDE: &str = r#"
mkdir -p .bin .config/duly
program() { printf '#!/bin/sh\n%s\n' "$2" > .bin/$1; chmod +x .bin/$1; }
program duly "exec '$0' --user \"\$@\""
program await 'until "$@" > /dev/null 2>&1; do sleep 0.02; done'
program gate 'exec await test -e "$1"'
program is 'duly show $1 | head -1 | grep -q ": $2"'
program gone '! grep -qs "^State:.[^ZX]" /proc/$1/task/*/status'
program pid 'duly status | sed -n "s/^daemon.* pid \([0-9]*\).*/\1/p"'
program crash 'pid=$(pid) && kill -9 $pid && await gone $pid'
printf 'cpus = 2\nmemory = "4G"\n[peak]\nutilization = 1.0\n' > .config/duly/duly.toml
"#;

pub struct Shell {
    home: TempDir,
}

impl Shell {
    pub fn new() -> Self {
        let shell = Self { home: TempDir::new().unwrap() };
        assert!(shell.command("sh").args(["-ec", PRELUDE, crate::harness::binary()]).status().unwrap().success());
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", self.path(".bin").display(), std::env::var("PATH").unwrap());
        command.env_clear().env("HOME", self.home.path()).env("PATH", path).env("TZ", "UTC");
        command.current_dir(self.home.path()).stdin(Stdio::null());
        command
    }

    /// Both streams of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output =
            self.command("timeout").args(["60", "sh", "-c", &format!("exec 2>&1; {script}")]).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "$ {script}\nended with {}:\n{text}", output.status);
        text
    }

    /// Ends a daemon that has nothing running, and more queued than is worth cancelling.
    pub fn abandon(self) {
        self.run("crash; rm .local/state/duly/duly.sock");
    }

    /// Runs each line that starts with `$`, which must succeed and print the lines below it. `…` stands for any text,
    /// and runs of spaces are all alike.
    #[track_caller]
    pub fn check(&self, transcript: &str) {
        let tidy = |text: &str| {
            let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
            lines.collect::<Vec<_>>().join("\n").trim().to_owned()
        };
        let transcript: String = transcript.lines().flat_map(|line| ["\n", line.trim_start()]).collect();
        for step in transcript.split("\n$ ").skip(1) {
            let (script, expected) = step.split_once('\n').unwrap_or((step, ""));
            let printed = self.run(script);
            assert!(
                matches(&tidy(expected), &tidy(&printed)),
                "$ {script}\nprinted:\n{printed}\nexpected:\n{expected}"
            );
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let script =
            "test -S .local/state/duly/duly.sock || exit; duly cancel --all; duly wait --all --timeout 20s; duly stop";
        let _ = self.command("sh").args(["-c", script]).output();
    }
}

/// For a test that is one transcript.
#[track_caller]
pub fn check(transcript: &str) {
    Shell::new().check(transcript);
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((literal, rest)) = pattern.split_once('…') else { return pattern == text };
    let Some(text) = text.strip_prefix(literal) else { return false };
    (0..=text.len()).filter_map(|skipped| text.get(skipped..)).any(|text| matches(rest, text))
}

#[test]
fn a_pattern_matches_only_what_it_describes() {
    assert!(matches("a…c…", "ab\nc") && matches("…", ""));
    assert!(!matches("a…c", "abcd") && !matches("a", "ab") && !matches("", "a") && !matches("b…", "ab"));
}
