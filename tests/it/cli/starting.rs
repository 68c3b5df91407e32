//! Finding a daemon, and starting one on demand.

use super::shell::{Shell, check};

#[test]
fn twenty_clients_after_a_crash_start_one_daemon() {
    check(
        "$ duly add -- true && crash
         1
         $ for n in $(seq 20); do (duly add -- true >> ids; pid >> pids) & done; wait
         $ sort -u ids | wc -l; sort -u pids | wc -l
         20
         1
         $ duly wait --all",
    );
}

#[test]
fn the_daemon_keeps_nothing_of_the_command_that_started_it() {
    check(
        r#"$ mkdir doomed && cd doomed && A=1 duly add -- true 7> held && cd .. && rm -r doomed
           1
           $ readlink /proc/$(pid)/cwd; ls -l /proc/$(pid)/fd 2> /dev/null | grep -c held; test $(cut -d' ' -f6 /proc/$(pid)/stat) = $(pid)
           /
           0
           $ B=2 duly run -c 'echo "[$A][$B]"'
           [][2]"#,
    );
}

#[test]
fn a_daemon_that_cannot_start_says_why_each_time() {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "cpu = 2");
    for _ in 0..2 {
        shell.check(
            r#"$ duly ls 2> said; echo $?; wc -l < said; cat said
               1
               1
               duly: the daemon did not start: …duly.toml:1: unknown field "cpu"; did you mean "cpus"?…"#,
        );
    }
}

#[test]
fn stop_returns_once_the_daemon_is_gone() {
    check(
        "$ duly stop
         No daemon is running.
         $ duly add -c 'gate go; exit 7' && await is 1 running
         1
         $ pid=$(pid) && duly stop && gone $pid
         Stopped, with 1 task left running; the next daemon takes over.
         $ touch go; duly wait 1; echo $?
         …exit 7…
         1",
    );
}

#[test]
fn a_named_socket_is_used_and_never_replaced() {
    let shell = Shell::new();
    let list = |socket| {
        shell.command(crate::harness::binary()).arg("ls").env("DULY_SOCKET", shell.path(socket)).output().unwrap()
    };
    let absent = list("absent.sock");
    assert_eq!(absent.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&absent.stderr).contains("no daemon is listening at"));
    assert!(!shell.path(".local").exists());

    shell.run("duly add --name mine -- true");
    assert!(String::from_utf8_lossy(&list(".local/state/duly/duly.sock").stdout).contains("mine"));
}

#[test]
fn wrong_usage_exits_with_2() {
    check(
        r#"$ for words in add 'add --within 90 true' cancel wait 'add -0 true' 'ls --state faild' shw; do duly $words 2> /dev/null; echo $?; done | uniq
           2
           $ duly add --within 90 -- true; test ! -e .local
           …the duration 90 needs a unit: 90s, 90m or 90h…"#,
    );
}

#[test]
fn the_log_of_a_daemon_on_demand_is_kept_small() {
    check(
        "$ duly add -- true
         1
         $ cd .local/state/duly; seq 300000 >> daemon.log; kill -HUP $(pid); await grep reloaded daemon.log; grep -c '^300000$' daemon.log daemon.log.old
         daemon.log:0
         daemon.log.old:1",
    );
}

#[test]
fn common_slips_get_advice() {
    check(
        r#"$ duly add echo hi --within 4h; duly add -- echo hi --within 4h; duly add ls --color
           duly: --within goes to the command; …
           1
           2
           3
           $ duly add --cpus 3 -- true || duly schedule add nightly 0 1 2 3 4 -- true || duly show first || true
           duly: the task needs 3 CPUs, and the budget is 2; to change that, edit …/duly.toml and run `duly stop`
           duly: "0" is not a schedule; give five fields in quotes…
           error: …not an id…
           $ echo 'name = nightly' | duly submit - || echo 'tasks:' | duly submit - || true
           duly: standard input:1: …text needs quotes…
           duly: standard input:1: this is read as TOML…"#,
    );
}
