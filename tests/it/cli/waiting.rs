//! Tasks that wait for other tasks: in `duly wait`, with `--wait`, and in a pipeline of `duly run`.

use super::shell::{Shell, check};

#[test]
fn tasks_that_fill_the_cpus_lend_them_three_deep_and_across_a_crash() {
    let shell = Shell::new();
    shell.write(
        "nest",
        r#"[ $1 = 0 ] && exec gate go; duly add --wait --cpus 2 -- sh nest $(($1 - 1)) && echo "$1 done" >> ends"#,
    );
    shell.check(
        "$ duly add --cpus 2 -- sh nest 3; await is 4 running; crash; touch go; duly wait 1 && cat ends
         1
         1 done
         2 done
         3 done",
    );
}

#[test]
fn a_wait_that_began_before_a_crash_lends_after_it() {
    check(
        "$ duly add --at 1h -- true; duly add --cpus 2 -- duly wait 1; duly add --cpus 2 --wait -- true
         1
         2
         3
         $ crash; duly edit 1 --at now; duly wait 1 2
         1 task changed.",
    );
}

#[test]
fn following_a_log_lends_and_so_does_running_a_schedule() {
    check(
        "$ duly run --cpus 2 -c 'duly logs -f $(duly add -- echo followed)'
         followed
         $ duly schedule add tidy @yearly true > /dev/null; duly run --cpus 2 -- duly schedule run tidy --wait
         …4",
    );
}

#[test]
fn the_cpus_come_back_when_the_wait_ends_or_its_client_is_killed() {
    check(
        "$ duly add --cpus 2 -c 'duly add --wait --cpus 2 -- gate go; touch back; gate end'; await is 2 running
         1
         $ duly add -- true; touch go; gate back; duly why 3 | head -1; touch end; duly wait 1 3
         3
         Queued: …
         $ duly add --at 1h -- true; duly add --cpus 2 -c 'duly wait 4 & echo $! > client; gate over'; duly add --wait true
         4
         5
         6
         $ await test -s client; kill -9 $(cat client); await sh -c '! duly why 5 | grep lends'; touch over",
    );
}

#[test]
fn a_child_is_not_held_back_for_a_task_that_needs_its_parent_to_end() {
    check(
        "$ duly add --cpus 2 --memory 3G -c 'gate go; duly add --wait --cpus 2 --memory 1G -- true'; await is 1 running
         1
         $ duly add --within 1s --cpus 2 --memory 4G true; touch go; duly wait 1 2
         2",
    );
}

#[test]
fn a_wait_fails_if_its_child_is_in_line_behind_a_task_that_needs_the_lock_of_the_parent() {
    check(
        r#"$ duly add --lock db -c 'gate go; duly add --wait --lock log -- true'; await is 1 running
           1
           $ duly add --within 1s --lock db --lock log true; touch go; duly wait 2; duly logs 1
           2
           3
           duly: task 1 would wait for ever: task 2 cannot start while task 1 holds the lock "db"; …"#,
    );
}

#[test]
fn children_go_ahead_of_queued_parents() {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "cpus = 1\nmax_running = 4\n[peak]\nutilization = 1.0");
    shell.check(
        "$ seq 12 | duly add --each --wait --cpus 1 --priority 3 -c 'duly add --wait --cpus 1 -- true'
         1",
    );
}

#[test]
fn a_wait_that_the_task_itself_makes_impossible_fails_with_advice() {
    check(
        r#"$ duly run --lock db -- duly add --wait --lock db -- touch ran || is 2 cancelled
           2
           duly: task 1 would wait for ever: task 2 cannot start while task 1 holds the lock "db"; let the waiting task hold less, or queue what follows the wait with --after. What it submitted with --wait is cancelled
           $ duly run --memory 3G -c 'big=$(duly add --memory 2G true); duly wait $(duly add --after $big true)' || duly wait 4 5
           duly: task 3 would wait for ever: task 4 cannot start while task 3 holds 3G of memory; …--after
           $ duly run -- duly wait --all || echo failed
           duly: task 6 would wait for ever: it waits for itself, or for something that waits for it; wait only for other work, by its ids
           failed
           $ duly run -c 'duly wait $(duly add --after-any $DULY_TASK_ID true)' || duly wait 8
           duly: task 7 would wait for ever: it waits for itself, …
           $ duly run --lock db -- duly add --wait -- duly add --wait --lock db -- touch ran > out 2>&1 || duly logs 10 >> out; grep -c 'for ever' out; test ! -e ran
           1"#,
    );
}

#[test]
fn of_two_tasks_that_together_leave_no_room_for_their_children_one_fails() {
    check(
        "$ for i in 1 2; do duly add --memory 1536M -c 'gate go; duly add --wait --memory 2G -- true'; done; await is 2 running
         1
         2
         $ touch go; duly wait 1 2 2>&1 | tail -1; (duly logs 1; duly logs 2) | grep ever
         1 succeeded, 1 failed. …
         duly: task … cannot start while the waiting tasks 1, 2 hold 3G of memory; …",
    );
}

#[test]
fn children_are_cancelled_with_their_parent_even_after_an_edit_and_a_crash() {
    let shell = Shell::new();
    shell.write("outer", "duly add --at 1h -- true; duly add --wait -- sh inner");
    shell.write("inner", "seq 2 | duly add --each --wait --at 1h -- echo");
    shell.check(
        "$ duly add -- sh outer; await is 6 waiting; duly edit 5 6 --priority 1; duly stop 2> /dev/null; duly cancel 1
         1
         2 tasks changed.
         …1 task cancelled.
         $ for id in 1 3 5 6; do await is $id cancelled; done; is 2 waiting",
    );
}

#[test]
fn children_outlive_a_parent_that_stops_waiting() {
    check("$ duly run -c 'duly add --wait --at 1h -- true > id & await test -s id; kill $!'; is 2 waiting");
}

#[test]
fn children_share_the_tolerance_of_their_parent() {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "cpus = 2\n[peak]\nhours = ['00:00-24:00']");
    shell.check(
        "$ duly run --within 1m -c 'duly add --within 8h true; duly add --wait --within 8h true; seq 2 | duly add --each --wait --within 8h true'
         2
         3
         4
         $ duly why 2 | head -1
         Deferred: …",
    );
}

#[test]
fn a_pipeline_may_have_more_stages_than_there_are_cpus() {
    check(
        "$ duly run --cpus 1 seq 400000 | duly run --cpus 1 cat | duly run --cpus 1 cat | duly run --cpus 1 -- wc -l
         400000
         $ duly run --cpus 2 seq 400000 | cat | grep -v x | duly run --cpus 2 -- wc -l
         400000
         $ (await is 7 running; duly run --cpus 2 seq 400000) | cat | duly run --cpus 2 -- wc -l
         400000",
    );
}

#[test]
fn tasks_that_only_write_to_the_same_pipe_still_take_turns() {
    check(
        "$ seq 3 | xargs -P3 -I{} duly run --cpus 2 -c 'mkdir alone && sleep 0.3 && rmdir alone && echo {}' | sort
         1
         2
         3",
    );
}

#[test]
fn a_pipeline_whose_stages_cannot_run_together_fails_unless_one_can_finish_first() {
    check(
        r#"$ duly run --lock db -c 'sleep 1.5; echo small' | (await is 1 running; duly run --lock db cat)
           small
           $ duly run --lock db seq 4000000 2> first | (await is 3 running; duly run --lock db cat 2> /dev/null || await test -s first); cat first
           duly: the pipeline of task 3 would wait for ever: task 4 cannot start while task 3 holds the lock "db"; run the whole pipeline as one task, with `duly run -c 'first | second'`
           $ (await is 5 running; duly run --memory 3G echo 2> /dev/null) | duly run --memory 3G cat || echo $?
           duly: the pipeline of task 5 would wait for ever: task 6 cannot start while task 5 holds 3G of memory; …
           125"#,
    );
}
