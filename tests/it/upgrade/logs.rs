//! The released runner names a log by its task's id and its attempt's number alone.

use super::check;

#[test]
#[ignore = "needs the released program"]
fn its_logs_are_shown_for_the_attempts_that_it_ran_and_for_no_others() {
    check(
        r#"$ old add --wait -- echo secret; old export > export.jsonl; old stop 2> /dev/null; duly logs 1
           1
           secret
           $ duly stop 2> /dev/null; cd .local/state/duly; find . -mindepth 1 -maxdepth 1 ! -name runner -exec rm -r {} +
           $ duly logs $(duly add --wait -- true); duly rm 1 2> /dev/null; duly stop 2> /dev/null
           $ duly import export.jsonl 2> /dev/null; duly logs 2
           secret
           $ touch .local/state/duly/runner/logs/1.1; duly logs 2 --stdout 2> /dev/null; echo $?
           1"#,
    );
}
