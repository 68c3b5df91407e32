//! The manual's transcripts are run as they stand.

use std::{fs, path::Path};

use super::shell::Shell;

/// Runs a page's `console` blocks in order. Another block whose first line is `# name` is a file that they use.
fn follow(page: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let shell = Shell::new();
    shell.write("notes/monday.txt", "one");
    shell.write("notes/tuesday.txt", "two");
    shell.write("config/example-job.toml", fs::read(root.join("config/example-job.toml")).unwrap());
    let mut transcripts = 0;
    for block in fs::read_to_string(root.join(page)).unwrap().split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language == "console" {
            shell.check(text);
            transcripts += 1;
        } else if let Some(name) =
            text.lines().next().unwrap().strip_prefix("# ").filter(|name| !name.contains([' ', '/']))
        {
            shell.write(name, text);
        }
    }
    assert!(transcripts > 0, "{page} has no transcript");
}

#[test]
fn readme() {
    follow("README.md");
}

#[test]
fn tasks() {
    follow("docs/tasks.md");
}

#[test]
fn schedules() {
    follow("docs/schedules.md");
}

#[test]
fn migrating() {
    follow("docs/migrating.md");
}

#[test]
fn the_example_job_runs_to_its_end() {
    let shell = Shell::new();
    shell.write("job.toml", include_str!("../../../config/example-job.toml"));
    shell.check(
        "$ duly logs $(duly submit job.toml --wait)
         …level-9.gz unpacks to the same bytes…(totals)…
         $ ls duly-example
         report.txt",
    );
}

#[test]
fn man_pages_and_completions_cover_every_command() {
    super::shell::check(
        r"$ duly man pages && grep -l 'catch\\-up' pages/*
          pages/duly-schedule-add.1
          $ for shell in bash zsh fish; do duly completions $shell | grep -q kill-grace && echo $shell; done
          bash
          zsh
          fish",
    );
}
