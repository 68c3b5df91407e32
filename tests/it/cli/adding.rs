//! `add` and `submit`.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use super::shell::{Shell, check};

#[test]
fn arguments_arrive_exactly() {
    check(
        r"$ duly logs -f $(duly add -- printf '[%s]' 'a b' '' '$HOME' --json)
          [a b][][$HOME][--json]
          $ duly add --wait -- 'make && make test' || echo $?
          2
          …not found…-c…
          1",
    );
}

#[test]
fn a_task_has_the_folder_variables_and_umask_of_its_submitter() {
    check(
        r#"$ mkdir -p a/b && cd a && umask 027 && A=1 C=3 duly add --wait --cwd b -e B=2 -e C --stdin in -c 'echo ${PWD#$HOME} $A$B$C $(umask) $(cat)'
           1
           $ duly logs 1
           /a/b 123 0027 in
           $ cd a/b && duly add --at 1h -- true && cd && rmdir a/b && duly edit 2 --at now && duly wait 2 || echo $?
           2
           …/a/b…
           1"#,
    );
}

#[test]
fn what_is_not_utf8_passes_through() {
    let shell = Shell::new();
    let odd = OsStr::from_bytes(b"a\x80b");
    let mut add = shell.command(crate::harness::binary());
    add.args(["add", "--user", "--wait", "--", "sh", "-c", r#"printf %s "$0 $VALUE""#]).arg(odd);
    assert!(add.env("VALUE", odd).env(odd, "unusable name").output().unwrap().status.success());
    shell.run("duly logs 1 > out");
    assert_eq!(std::fs::read(shell.path("out")).unwrap(), b"a\x80b a\x80b");
}

#[test]
fn a_clock_time_is_in_the_zone_of_the_submitter() {
    // The minute that is under way would mean now.
    let (tokyo, utc) =
        if duly::model::WallTime::now().to_string().contains("T09") { ("19:30", "10:30") } else { ("18:30", "09:30") };
    check(&format!(
        "$ duly ls 2> /dev/null; TZ=Asia/Tokyo duly add --at {tokyo} -- true && duly why 1
         1
         Waiting: it is not to start before …{utc}…"
    ));
}

#[test]
fn a_key_makes_a_submission_safe_to_repeat() {
    check(
        "$ duly add --key k --at 1h -- echo one; duly add --key k --at 1h -- echo one
         1
         1
         $ duly add --key k -- echo two || echo $?
         duly: …
         1
         $ duly logs -f $(duly add --key k --replace -- echo two)
         two",
    );
}

#[test]
fn each_line_is_an_argument_and_never_shell_text() {
    check(
        r#"$ printf '%s\r\n' 'a b' '' '$(touch x); "' | duly add --each --wait -c 'printf "[%s]" "$1"'
           1
           $ duly logs 1 --stdout; test ! -e x
           [a b][$(touch x); "]
           $ printf 'a\nb\0c\0' | duly add --each -0 --wait -- printf '%s|' '<{}>'
           4
           $ duly logs 4 --stdout
           <a
           b>|<c>|"#,
    );
}

#[test]
fn folders_in_a_job_start_where_it_is_submitted() {
    let shell = Shell::new();
    let task = "[[tasks]]\ncommand = 'echo ${PWD#$HOME}'\n";
    shell.write("jobs/job.toml", format!("[defaults]\ncwd = 'a'\n{task}{task}cwd = 'b'"));
    shell.check(
        "$ mkdir -p work/a work/b && cd work && duly logs --stdout $(duly submit ../jobs/job.toml --wait)
         /work/a
         /work/b",
    );
}

#[test]
fn a_refused_job_names_its_line_and_leaves_nothing() {
    let shell = Shell::new();
    shell.write("job.toml", "[[tasks]]\ncommand = 'true'\n\n[[tasks]]\nname = 'wide'\ncommand = 'true'\ncpus = 64");
    shell.check(
        r#"$ duly submit job.toml || echo $?
           duly: job.toml:4: task "wide" …64…
           1
           $ echo '{"comand": "true"}' | duly submit - || duly submit absent.toml || duly ls
           duly: standard input:1: unknown field "comand"; did you mean "command"?
           duly: cannot read absent.toml: No such file…
           No tasks.…"#,
    );
}
