//! What `run` does with its three streams, and when `run` and `logs` fail.

use super::shell::{Shell, check};

#[test]
fn run_consumes_only_what_the_command_reads() {
    check(
        r#"$ seq 3 > list; while read x; do duly run -- echo "$x"; done < list
           1
           2
           3
           $ seq 3 | (duly run -c 'read x; echo first $x'; duly run --stdin own -- true; cat)
           first 1
           2
           3
           $ duly run -c 'test -f /dev/stdin && echo file' < list
           file"#,
    );
}

#[test]
fn streams_that_go_to_one_place_keep_their_order_and_are_logged_as_one() {
    check(
        "$ duly run -c 'for i in $(seq 1 2 999); do echo $i; echo $((i + 1)) >&2; done' > both 2>&1; seq 1000 | cmp - both
         $ duly logs 1 --stdout | cmp - both
         $ duly run -c 'echo out; echo err >&2' > out 2> err; cat out err; duly logs 2 --stderr
         out
         err
         err",
    );
}

#[test]
fn run_tells_of_work_that_was_cut_off() {
    check(
        "$ duly run --kill-grace 1s -c 'while :; do :; done &'; echo $?
         duly: task 1: processes that it left (sh) were still at work when they were ended; …
         124
         $ duly why 1
         Failed…",
    );
}

#[test]
fn input_that_a_leftover_inherited_is_not_its_work() {
    check("$ echo unread | duly run --kill-grace 1h -- bash -c 'sleep 999 <&0 &'");
}

#[test]
fn run_does_not_join_a_task_whose_output_it_has_missed() {
    check(
        "$ duly run --key once -- echo hello; duly run --key once -- echo hello; echo $?
         hello
         duly: task 1 has this key already, …
         125",
    );
}

#[test]
fn clients_that_outlive_their_store_do_not_go_on_with_another_task() {
    check(
        r#"$ (duly run -c 'echo old; exec sleep 999' > run 2>&1 & echo $! > pids; wait $!; echo $? >> run) > /dev/null 2>&1 & await grep old run
           $ (duly logs -f 1 > logs 2>&1 & echo $! >> pids; wait $!; echo $? >> logs) > /dev/null 2>&1 & await grep old logs; await sh -c 'test $(wc -l < pids) = 2'
           $ kill -STOP $(cat pids); duly stop 2> /dev/null; find .local/state/duly -mindepth 1 -maxdepth 1 ! -name runner -exec rm -r {} +
           $ duly run -- echo the new task; kill -CONT $(cat pids); await grep -x 125 run; await grep -x 1 logs; cat run logs | grep -c 'new task' || true
           the new task
           0"#,
    );
}

#[test]
fn logs_fails_if_any_output_is_missing() {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "log_limit = '1M'");
    shell.check(
        "$ echo 500000 | duly add --each --wait -- seq 2> /dev/null; duly add --wait -- echo short
         1
         3
         $ for what in '2 --stdout' '2 -f' 2 '1 --stdout' 3; do duly logs $what > out 2> /dev/null; echo $? $(tail -1 out); done
         1 500000
         1 500000
         1 500000
         1 500000
         0 short
         $ rm .local/state/duly/runner/logs/3.*; duly logs --stdout 3; echo $?
         duly: 6 bytes are missing from the log of task 3
         duly: the output is incomplete: …
         1",
    );
}

#[test]
fn logs_fails_if_the_runner_dies_under_it() {
    check(
        r#"$ duly add --wait -- head -c 30000000 /dev/zero
           1
           $ runner=$(duly status --json | grep -o 'runner_pid.:[0-9]*' | cut -d: -f2); (duly logs 1; echo $? > status) | (head -c 1; kill -9 $runner; await gone $runner; cat) > /dev/null; cat status
           duly: the log of task 1 broke off after …
           1"#,
    );
}

mod root {
    use super::Shell;

    #[test]
    #[ignore = "needs root"]
    fn a_file_that_another_user_passes_as_input_keeps_its_owner() {
        Shell::new().check(&format!(
            "$ duly status > /dev/null; cp '{}' client; chmod a+x . client .local .local/state .local/state/duly; chmod 666 .local/state/duly/duly.sock
             $ echo text > file; setpriv --reuid 65534 --regid 65534 --clear-groups ./client --socket .local/state/duly/duly.sock run -- cat < file; stat -c %u file
             text
             0",
            crate::harness::binary()
        ));
    }
}
