//! Real upgrades from the released program, which `DULY_RELEASED` names. `.ci/upgrade` builds it and runs these.

mod clients;
mod logs;
mod store;
mod tasks;

use crate::cli::shell::Shell;

/// `old` is the released program. `runner` prints the pid of the runner, as the program that it is given sees it.
const PRELUDE: &str = r#"
program() { printf '#!/bin/sh\n%s\n' "$2" > .bin/$1; chmod +x .bin/$1; }
ln -s "$0" released; ln -s "$1" current
program old 'exec ~/released --user "$@"'
program runner '$1 status --json | grep -o "runner_pid.:[0-9]*" | cut -d: -f2 | grep .'
program field 'duly show $1 --json | grep -o "\"$2\":[^,}]*" | tail -1 | cut -d: -f2 | tr -d \"'
"#;

#[track_caller]
fn check(transcript: &str) {
    let (shell, released) = (Shell::new(), std::env::var("DULY_RELEASED").expect("DULY_RELEASED is set"));
    assert!(
        shell.command("sh").args(["-ec", PRELUDE, &released, crate::harness::binary()]).status().unwrap().success()
    );
    shell.check(transcript);
}
