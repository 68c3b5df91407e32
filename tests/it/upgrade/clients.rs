//! This version's commands, while the released daemon is still running.

use super::check;

#[test]
#[ignore = "needs DULY_RELEASED"]
fn a_command_does_nothing_and_says_how_to_upgrade_the_daemon() {
    check(
        r#"$ old add -c 'touch started; gate go'; gate started
           1
           $ duly add -- true; duly ls; seq 50000 | duly add --each -- true; ! old show 2 2> /dev/null
           duly: the daemon is an older version of duly, and nothing was done; run `duly stop`, and the next command…
           duly: the daemon is an older version of duly, …
           duly: the daemon is an older version of duly, …
           $ duly stop; touch go; await is 1 succeeded
           Stopped, with 1 task left running…"#,
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn commands_restart_a_daemon_whose_program_they_have_replaced() {
    check(
        "$ cp released installed; ./installed --user add -c 'touch started; gate go; echo kept'; gate started
         1
         $ cp current next; mv next installed; for _ in 1 2 3; do ./installed --user add -- true & done | sort
         2
         3
         4
         $ touch go; await is 1 succeeded; duly logs 1
         kept",
    );
}
