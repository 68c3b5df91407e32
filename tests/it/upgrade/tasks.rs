//! Tasks that are running in the released runner.

use super::check;

#[test]
#[ignore = "needs DULY_RELEASED"]
fn the_old_runner_finishes_its_tasks_and_a_new_one_starts_the_next() {
    check(
        "$ old add -c 'echo before; gate more; echo during; gate go; echo after; exit 7'; await sh -c 'old logs 1 | grep .'
         1
         $ runner old > old.pid; old stop
         Stopped, with 1 task left running…
         $ test $(duly run -c 'echo $PPID') = $(runner duly) && ! runner duly | cmp -s old.pid
         $ duly logs -f 1 > followed 2>&1 &
         $ touch more; await grep during followed; is 1 running
         $ touch go; await grep after followed; await is 1 failed; field 1 exit_code; field 1 number; duly logs 1
         7
         1
         before
         during
         after
         $ await gone $(cat old.pid); duly run echo next
         next",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn an_old_task_is_paused_resumed_and_cancelled() {
    check(
        r#"$ old add --cpus 2 --within 10h -c 'mkfifo fifo; echo $$ > task.pid; read line < fifo; touch resumed; gate never'
           1
           $ await test -s task.pid; old stop 2> /dev/null
           $ duly run --cpus 2 --within 1s -c "await grep '^State:.T' /proc/$(cat task.pid)/status"
           $ echo > fifo; gate resumed
           $ duly cancel 1 > /dev/null 2>&1; await is 1 cancelled; gone $(cat task.pid)"#,
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn both_runners_exit_if_no_daemon_runs_when_the_old_task_ends() {
    check(
        "$ old add -c 'touch started; gate go; echo done; exit 7'; gate started; runner old > old.pid; old stop 2> /dev/null
         1
         $ runner duly > new.pid; duly stop 2> /dev/null; touch go; await gone $(cat old.pid); await gone $(cat new.pid)
         $ await is 1 failed; field 1 exit_code; duly logs 1
         7
         done",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn an_old_task_outlives_a_crash_of_the_new_runner() {
    check(
        "$ old add -c 'touch started; gate go; echo done; exit 7'; gate started; old stop 2> /dev/null
         1
         $ pid=$(runner duly); kill -9 $pid; await gone $pid; await duly run true; is 1 running
         $ touch go; await is 1 failed; field 1 exit_code; field 1 number; duly logs 1
         7
         1
         done",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn a_crash_of_the_old_runner_loses_only_its_own_tasks_and_leaves_no_process() {
    check(
        "$ old add -c 'echo $$ > task.pid; exec sleep 999'; await test -s task.pid; runner old > old.pid; old stop 2> /dev/null
         1
         $ duly add -c 'echo once >> starts; gate go'; gate starts
         2
         $ kill -9 $(cat old.pid); await is 1 failed; field 1 outcome; gone $(cat task.pid)
         lost
         $ touch go; await is 2 succeeded; cat starts
         once",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn what_a_runner_left_when_it_crashed_before_the_upgrade_is_killed() {
    check(
        "$ old add -c 'echo $$ > task.pid; exec sleep 999'; await test -s task.pid; runner old > old.pid; old stop 2> /dev/null
         1
         $ kill -9 $(cat old.pid); await is 1 failed; field 1 outcome; gone $(cat task.pid)
         lost",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn stopping_the_new_runner_stops_the_old_one() {
    check(
        "$ old add -c 'echo $$ > task.pid; exec sleep 999'; await test -s task.pid; runner old > old.pid; old stop 2> /dev/null
         1
         $ pid=$(runner duly); kill $pid; await gone $pid; await gone $(cat old.pid); gone $(cat task.pid)
         $ await is 1 failed; field 1 outcome
         lost",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn an_old_run_goes_on_whether_its_task_is_running_or_queued() {
    check(
        "$ (echo one | old run --cpus 2 -c 'echo before; gate go; cat; exit 3'; echo $?) > running 2>&1 &
         $ await grep before running; runner old > old.pid
         $ (echo two | old run -c 'cat; exit 4'; echo $?) > queued 2>&1 &
         $ await sh -c 'test $(ls -l /proc/$(cat old.pid)/fd | grep -c socket:) -ge 4 && old show 2'; old stop 2> /dev/null
         $ is 1 running; touch go; await grep -x '[0-9]*' running; await grep -x '[0-9]*' queued; cat running queued
         before
         one
         3
         two
         4
         $ await gone $(cat old.pid)",
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn a_runner_that_the_user_starts_takes_over_with_the_same_options() {
    check(
        r#"$ old runner --state r --listen r.sock > log 2>&1 & echo $! > old.pid
           $ old daemon --runner-socket r.sock > log 2>&1 &
           $ await test -S .local/state/duly/duly.sock; old add -c 'touch started; gate go; echo kept'; gate started
           1
           $ duly runner --state r --listen r.sock > log 2>&1 & echo $! > new.pid
           $ old stop 2> /dev/null; duly daemon --runner-socket r.sock > log 2>&1 &
           $ await test -S .local/state/duly/duly.sock; duly run -c 'echo $PPID' | cmp - new.pid
           $ touch go; await is 1 succeeded; duly logs 1
           kept
           $ kill $(cat old.pid); await gone $(cat old.pid); duly run -c 'echo $PPID' | cmp - new.pid
           $ duly stop; kill $(cat new.pid); await gone $(cat new.pid)"#,
    );
}

#[test]
#[ignore = "needs DULY_RELEASED"]
fn an_old_run_that_cannot_follow_a_retry_fails() {
    check(
        "$ (old run --retries 1 --backoff 1ms -c 'echo first; gate go; false'; echo $?) > out 2>&1 &
         $ await grep first out; old stop 2> /dev/null; is 1 running; touch go; await grep -x '[0-9]*' out; cat out
         first
         duly: the runner went away under task 1…
         125",
    );
}
