//! How `ls`, `show`, `why` and `status` say who gives way to whom.

use super::shell::check;

#[test]
fn a_slowed_task_says_how_much_and_for_whom() {
    check(
        "$ duly add --pausable --cpus 2 -- gate end; await is 1 running; duly add --within 1s --cpus 1 -- gate end
         1
         2
         $ duly ls | grep '^ *1 '; duly why 1 | head -1; duly show 1 | head -2; duly status | grep slowed
         1 urgent running at 50% for task 2 gate end
         Running at 50% of its speed: it gives way to task 2.
         Task 1: running
         Running at 50% of its speed: it gives way to task 2.
         slowed 1 task, giving up 1 of the CPUs
         $ duly add --within 1s --cpus 1 -- gate end; duly ls | grep '^ *1 '; duly why 1 | head -1
         3
         1 urgent paused for tasks 3, 2 since … gate end
         Paused: it gives way to tasks 3 and 2.",
    );
}

#[test]
fn a_task_that_lends_says_so() {
    check(
        "$ duly add --cpus 2 -- duly add --wait --cpus 2 -- gate end; await is 2 running; duly ls | grep '^ *1 '
         1
         1 urgent running waits for other tasks duly add …",
    );
}
