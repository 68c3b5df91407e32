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

#[test]
fn later_tasks_get_nothing_of_the_first_commands_process_or_environment() {
    let shell = Shell::new();
    shell.write(
        "probe",
        "nproc; ionice; chrt -p $$ | cut -d: -f2; ulimit -Sv; cat /proc/self/personality /proc/self/timerslack_ns",
    );
    shell.check(
        r#"$ (umask 277; ulimit -Sv 50000000; TZ=Asia/Tokyo A=1 taskset -c 0 ionice -c 3 chrt -b 0 duly ls 2> /dev/null)
           $ duly schedule add probe '0 3 * * *' -c 'sh probe > seen' > /dev/null 2>&1; duly schedule run probe > /dev/null 2>&1; duly wait --all 2> /dev/null; sh probe | diff - seen
           $ tr '\0' '\n' < /proc/$(pid)/environ | grep -c '^A=\|^TZ=\|/[.]bin'; stat -c %a .local/state/duly .local/state/duly/daemon.log
           0
           700
           600"#,
    );
}

#[test]
fn a_daemon_with_restrictions_that_cannot_be_undone_is_replaced_once_it_is_idle() {
    check(
        r#"$ (ulimit -n 256; ulimit -t 1000; nice -n 19 duly add -c 'gate go') && await is 1 running
           1
           $ duly add -- true
           duly: the daemon was started with …a hard `cpu` limit of 1000…; the first submission that finds no task running replaces it
           2
           $ touch go; duly wait --all 2> /dev/null; probe='nice; ulimit -Hn; ulimit -Ht'; duly run -c "$probe" > seen; sh -c "$probe" | diff - seen
           $ before=$(pid); (ulimit -n 256; duly add -- true); test $(pid) = $before
           4"#,
    );
}

#[test]
fn a_restricted_runner_is_replaced_although_a_run_is_waiting_there() {
    check(
        r#"$ (ulimit -t 1000; duly run --retries 1 --backoff 1h -c 'echo ran; false'; echo $?) > out 2>&1 &
           $ await grep ran out; await is 1 waiting; duly run -c 'ulimit -Ht' > seen; ulimit -Ht | diff - seen
           $ duly cancel 1 2> /dev/null; await grep -x '[0-9]*' out; tail -1 out
           1"#,
    );
}

#[test]
fn a_daemon_that_the_first_command_left_without_its_configuration_is_replaced() {
    check(
        "$ XDG_CONFIG_HOME=$PWD/none duly ls 2> /dev/null; duly status | grep memory
         memory 0B of 4G reserved",
    );
}

#[test]
fn a_daemon_stops_although_the_first_command_had_its_signals_blocked_or_ignored() {
    check(&format!(
        "$ env --block-signal --ignore-signal '{}' --user ls 2> /dev/null; pid=$(pid); kill $pid; await gone $pid",
        crate::harness::binary()
    ));
}

#[test]
fn deleted_sockets_come_back() {
    check(
        "$ duly add -c 'echo hello; gate go' && await is 1 running
         1
         $ cd .local/state/duly; before=$(pid); for round in 1 2; do rm duly.sock runner/*.sock; test $(pid) = $before && await test -S runner/*.sock || exit; done
         $ await duly logs 1; rm .local/state/duly/duly.sock; duly stop
         Stopped, with 1 task left running; the next daemon takes over.
         $ touch go; duly wait 1 2> /dev/null; duly logs 1
         hello",
    );
}

mod root {
    use super::*;

    /// Has `on NAME MACHINE-ID COMMAND...` run a command as on another host with the same home.
    fn with_hosts() -> Shell {
        let shell = Shell::new();
        let inside = r#"hostname $1 && printf "%32s" $2 | tr " " 0 > id.$1 && mount --bind id.$1 /etc/machine-id && shift 2 && exec "$@""#;
        shell.write(".bin/on", format!("#!/bin/sh\nexec unshare --uts --mount sh -c '{inside}' sh \"$@\""));
        shell.run("chmod +x .bin/on");
        shell
    }

    #[test]
    #[ignore = "needs root"]
    fn two_hosts_with_one_home_have_a_queue_each_and_a_renamed_host_keeps_its_own() {
        with_hosts().check(
            r#"$ on alpha 1 duly add --at 1h --name alphas -- true
               1
               $ on beta 2 duly add --at 1h --name betas -- true
               duly: the queue in …/duly belongs to the host alpha, so beta starts its own in …/duly/hosts/beta. If…
               1
               $ on alpha 1 duly stop; on beta 2 duly stop; on beta 2 duly daemon --state .local/state/duly || true
               duly: the queue in …/duly is the host alpha's; to move it here, delete …/duly/host
               $ for host in 'gamma 2' 'delta 1'; do on $host duly ls | grep -o '[a-z]*as\b'; on $host duly stop; done
               betas
               alphas"#,
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn a_folder_that_names_no_host_is_left_to_a_runner_that_holds_it_from_elsewhere() {
        let shell = Shell::new();
        shell.write(".local/state/duly/runner/lock", "");
        let lock = std::fs::File::open(shell.path(".local/state/duly/runner/lock")).unwrap();
        lock.lock().unwrap();
        drop(std::os::unix::net::UnixListener::bind(shell.path(".local/state/duly/runner/runner.sock")).unwrap());
        shell.check(
            "$ duly add --wait -- true > /dev/null; duly stop; test ! -e .local/state/duly/store
             duly: the queue in …/duly belongs to another host, so …",
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn root_creates_nothing_in_another_users_folders() {
        let refusal = "duly: … belongs to the user nobody, whom root's files there would lock out; …";
        check(&format!(
            "$ chown -R nobody . && ! duly ls && ! duly daemon && test ! -e .local
             {refusal}
             {refusal}
             $ mkdir -p .local/state/duly/runner && chown -R nobody . && cd .local/state/duly && ! duly ls && ! duly daemon --state . && ! duly runner --state runner && find . ! -user nobody
             {refusal}
             {refusal}
             {refusal}"
        ));
    }
}
