//! `run`.

use super::shell::{Shell, check};

#[test]
fn its_status_follows_timeout() {
    check(
        r#"$ s() { duly run "$@" 2> /dev/null; printf '%s ' $?; }; touch plain; s true; s -c 'exit 7'; s -c 'kill $$'; s --cap 50ms sleep 60; s --cpus 64 true; s ./plain; s ./absent
           0 7 143 124 125 126 127
           $ duly run --after 2 -- true; echo $?
           duly: task … did not run. Blocked: …
           125"#,
    );
}

#[test]
fn every_byte_goes_in_and_comes_back_whatever_the_log_keeps() {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "log_limit = '1M'");
    shell.check(
        "$ head -c 20000000 /dev/urandom > data; cat data | duly run -c 'cat; echo aside >&2' 2> err | cmp - data && cat err
         aside",
    );
}

#[test]
fn a_reader_that_leaves_ends_the_task_as_in_a_pipe() {
    check(
        "$ (duly run -- yes; echo $? > status) | head -1; cat status; await is 1 cancelled
         y
         141
         $ yes | duly run -- head -1
         y",
    );
}

#[test]
fn output_of_every_attempt_comes_back() {
    check(
        "$ duly run --retries 2 --backoff 1ms -c 'echo $DULY_ATTEMPT; test $DULY_ATTEMPT = 3'
         1
         2
         3",
    );
}

#[test]
fn it_rides_out_a_crash_and_a_stop_of_the_daemon() {
    check(
        "$ (gate started; crash; touch go) & duly run -c 'echo before; touch started; gate go; echo after; exit 7'; echo $?
         before
         after
         7
         $ rm started go; (gate started; duly stop 2> /dev/null; touch go) & duly run -c 'touch started; gate go; exit 8'; echo $?
         8
         $ duly drain 2> /dev/null; (await is 3 queued; crash; duly resume 2> /dev/null) & echo queued | duly run -- cat
         queued",
    );
}

#[test]
fn its_task_is_cancelled_if_it_dies() {
    check(
        "$ duly run -c 'echo $$ > pid.new; mv pid.new task; exec sleep 999' & gate task; kill -9 $!; await is 1 cancelled; await gone $(cat task)
         $ duly drain 2> /dev/null; duly run -- touch ran & await is 2 queued; duly cancel 2 2> /dev/null; wait $!; echo $?; test ! -e ran
         duly: task 2 did not run. It was cancelled before it started.
         125",
    );
}

#[test]
fn inside_a_task_it_takes_no_second_reservation() {
    check(
        "$ duly run --cpus all -- duly run --cpus all -e A=1 -c 'echo $DULY_TASK_ID $A; exit 3'; echo $?
         1 1
         3",
    );
}
