//! `cancel`, `retry`, `hold`, `release`, `edit`, `rm`, `drain`, `resume`, `export` and `import`.

use super::shell::{Shell, check};

#[test]
fn changes_take_ids_a_job_or_a_filter() {
    check(
        r"$ duly drain; printf 'a\nb\nzebra\n' | duly add --each -- echo
          Nothing new starts until `duly resume`; 0 tasks still running.
          1
          $ duly hold 1; duly release 2 3; duly cancel --search zebra; duly why 1 | head -1
          3 tasks held.
          2 tasks released.
          1 task cancelled.
          Job 1: 2 queued, 1 cancelled.
          $ duly edit --state queued --within 1m; duly edit 3 -c 'echo edited'; duly retry --job 1; duly resume
          2 tasks changed.
          1 task changed.
          1 task to be retried.
          Tasks start again.
          $ duly logs -f --stdout 1
          a
          edited
          zebra
          $ duly wait 1; duly rm --all; duly ls
          3 tasks removed.
          No tasks.…",
    );
}

#[test]
fn restartable_is_kept_and_edited_but_refused_for_run() {
    check(
        r#"$ duly add --restartable --at 1h true; duly edit 1 --priority 1; crash; duly export | grep -o '"restartable":[a-z]*'
           1
           1 task changed.
           "restartable":true
           $ duly edit 1 --restartable=false; duly show 1 | grep restartable || echo unset
           1 task changed.
           unset
           $ duly run --restartable true || echo $?
           duly: the task cannot be `restartable`, since the input of `duly run` cannot be replayed; use `duly add`
           125"#,
    );
}

#[test]
fn cancel_ends_every_process_of_a_task() {
    check(
        "$ duly add -c 'setsid sleep 999 & echo $! > pids; sleep 999 & echo $! >> pids; touch started; wait'; gate started
         1
         $ duly cancel 1; await is 1 cancelled; for pid in $(cat pids); do await gone $pid; done
         1 task cancelled.",
    );
}

#[test]
fn a_backup_carries_tasks_and_schedules_to_another_daemon() {
    let (old, new) = (Shell::new(), Shell::new());
    old.run("duly add --wait -n done -- true; duly add --at 1h -n later -- true; duly schedule add tidy @yearly true");
    new.write("backup.jsonl", old.run("duly export"));
    new.check(
        "$ duly import backup.jsonl; duly import < backup.jsonl
         Imported 2 tasks and 1 schedule.
         Imported 0 tasks…
         Skipped 2 tasks from an earlier import.
         $ duly ls; duly schedule ls
         …2 …waiting…later…1 succeeded…done…tidy…",
    );
}

#[test]
fn a_damaged_store_names_the_command_that_restores_it_and_what_may_have_run_is_held() {
    check(
        r#"
        $ duly add --wait -- echo kept; duly drain; duly add -- touch ran; duly add --at 9h -- true
        …
        $ duly schedule add nightly @daily -- true; duly stop
        …
        $ head -c 300 /dev/urandom | dd of=.local/state/duly/store/journal conv=notrunc status=none
        $ ! duly ls 2> said; grep -o 'is damaged' said
        is damaged
        $ eval "$(sed -n 's/.*run `\(duly restore .*\)`$/\1/p' said)"
        The damaged store is now ….
        Tasks that may have run since then will be held. …
        $ is 1 succeeded && is 2 held && is 3 waiting && duly logs 1 && duly schedule ls | grep -o nightly
        kept
        nightly
        $ test ! -e ran && duly release 2 > /dev/null 2>&1 && gate ran
        $ ! duly restore
        duly: a daemon is already running …
        "#,
    );
}

#[test]
fn each_attempt_shows_the_command_that_it_ran() {
    check(
        "$ ! duly add --wait --cwd / -- false > /dev/null 2>&1
         $ for command in 'exit 2' true; do duly edit 1 --priority 1; duly edit 1 -c \"$command\"; duly retry 1; duly wait 1; done > /dev/null 2>&1
         $ duly show 1 | grep -e '^command' -e '^Attempt [0-9]'
         command true
         Attempt 1: before an edit, it ran `false` in /.
         Attempt 2: before an edit, it ran `exit 2` in /.",
    );
}
