//! `ls`, `show`, `why`, `logs`, `wait`, `status` and `events`.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
};

use nix::pty::{Winsize, openpty};

use super::shell::{Shell, check};

fn busy() -> Shell {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "cpus = 1\n[peak]\nhours = ['00:00-24:00']");
    shell.run(
        "duly add --wait -- true; duly add --wait -n broken -c 'exit 3'; duly add --after 2 -- echo next
         duly add -- gate go; await is 4 running; duly add --within 4h -- echo later; duly add -- echo soon",
    );
    shell
}

#[test]
fn ls_leads_with_what_needs_attention() {
    busy().check(
        "$ duly ls
         Needs attention: 1 failed, 1 blocked.
         ID  QUEUE       STATE      DETAIL       NAME    COMMAND
         2               failed     exit 3       broken  exit 3
         3               blocked    by 2         echo next
         4   urgent      running    since …      gate go
         5   deferrable  queued     starts by …  echo later
         6   urgent      queued                  echo soon
         1               succeeded  took …       true
         $ duly ls --limit 4 2> note | cut -d' ' -f1 | xargs; tail -1 note
         ID 2 3 4 5
         4 of 6 shown …
         $ duly ls --state queued --search soon | cut -d' ' -f1 | xargs
         ID 6",
    );
}

#[test]
fn each_way_of_looking_tells_the_same_story() {
    busy().check(
        r#"$ duly why 6
           Queued: it needs 1 CPU, with 0 free; the rest is held by task 4.…
           $ duly why 5
           Deferred: …Its tolerance ends at ….
           $ duly show 2
           Task 2: failed
           …name broken…ATTEMPT…exit 3
           $ duly status
           Needs attention: 1 failed, 1 blocked.
           …cpus 1 of 1 reserved…peak yes…
           $ duly events
           1 … failed …broken…
           $ for words in ls 'show 2' 'why 5' status events; do duly $words --json | cut -c1-2; done | uniq
           {"
           $ duly show 99 || echo $?
           duly: there is no task or job 99
           1"#,
    );
}

#[test]
fn a_long_list_into_a_closed_pipe_ends_quietly() {
    check(
        "$ duly drain 2> /dev/null; seq 3000 | duly add --each -- echo
         1
         $ (duly ls --all; echo $? > status) | head -1; cat status
         ID …COMMAND
         0
         $ duly ls --all | grep -c queued; duly ls 2> /dev/null | grep -c queued
         3000
         100
         $ duly ls --limit 4 2> /dev/null | cut -d' ' -f1 | xargs
         ID 2 3 3000 3001",
    );
}

/// What a script leaves on a terminal of 60 columns and 16 rows, without its styles.
fn on_terminal(shell: &Shell, script: &str) -> String {
    let pty = openpty(&Winsize { ws_row: 16, ws_col: 60, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut command = shell.command("sh");
    command.args(["-c", &format!("{script}; echo END")]).env("TERM", "xterm");
    let mut child = command.stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave).spawn().unwrap();
    let (mut terminal, mut screen) = (File::from(pty.master), Vec::new());
    while !screen.ends_with(b"END\r\n") {
        let mut byte = [0];
        terminal.read_exact(&mut byte).unwrap();
        screen.extend(byte);
    }
    child.wait().unwrap();
    console::strip_ansi_codes(str::from_utf8(&screen).unwrap()).into()
}

#[test]
fn ls_fits_a_terminal_and_wait_shows_progress_on_one() {
    let shell = Shell::new();
    shell.run("duly drain; seq 40 | duly add --each -- echo 日本語日本語日本語日本語日本語日本語日本語日本語");
    let screen = on_terminal(&shell, "duly ls");
    assert!(screen.lines().count() <= 16 && screen.contains('…') && screen.contains("of 40 shown"), "{screen}");
    assert!(screen.lines().all(|line| console::measure_text_width(line) <= 60), "{screen}");

    let progress = on_terminal(&shell, "duly wait 1 --timeout 3s");
    assert!(progress.contains("0/40"), "{progress}");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    check(
        r#"$ odd=$(printf 'a\033[2Jb'); duly add --wait -n "$odd" -e "A=$odd" --lock "$odd" -- "$odd" > all 2>&1; for words in ls 'show 1 --env' 'why 1' events; do duly $words >> all 2>&1; done
           $ grep -c "$(printf '\033')" all; grep -q 'a.u{1b}.2Jb' all
           0"#,
    );
}

#[test]
fn logs_gives_the_bytes_of_the_stream_and_attempt_asked_for() {
    check(
        r#"$ duly add --wait --retries 1 --backoff 1ms -c 'printf "a\200$DULY_ATTEMPT"; echo aside >&2; test $DULY_ATTEMPT = 2'
           1
           $ duly logs 1 --stdout | od -An -tx1; duly logs 1 --stdout --attempt 1 | od -An -tx1; duly logs 1 --stderr
           61 80 32
           61 80 31
           aside
           $ duly add -c 'echo one; gate go; echo two'; duly logs -f 2 | (read line; echo $line; touch go; cat)
           2
           one
           two"#,
    );
}

#[test]
fn wait_fails_unless_all_succeeded() {
    check(
        "$ duly add --wait -- true; duly add --wait -- false 2> /dev/null; duly wait 1; echo $?
         1
         2
         0
         $ duly wait 1 2; echo $?; duly wait --all 2> /dev/null; echo $?
         Task 2 (false): Failed after …: exit 1.
         1 succeeded, 1 failed. See `duly logs 2`; …
         1
         1
         $ duly wait --timeout 50ms $(duly add --at 1h -- true); echo $?
         duly: the time is up: 1 waiting
         1",
    );
}

#[test]
fn wait_and_events_ride_out_a_crash() {
    check(
        "$ (gate started; crash; touch go) & duly add --wait -c 'touch started; gate go'
         1
         $ duly events -f > seen & duly run -n one false; await grep one seen; crash; duly run -n two false; await grep two seen; kill $!; wc -l < seen
         2",
    );
}

#[test]
fn a_followed_log_rides_out_a_crash_and_a_stop_and_keeps_to_its_attempt() {
    check(
        "$ duly add --retries 1 --backoff 1ms -c 'echo one $DULY_ATTEMPT; gate a; echo two; gate b; echo three; false'
         1
         $ duly logs -f 1 > seen 2> /dev/null & await grep one seen; crash; touch a; await grep two seen; duly stop 2> /dev/null; touch b; duly wait 1 2> /dev/null; wait $! && cat seen
         one 1
         two
         three",
    );
}

#[test]
fn logs_tells_of_what_it_cannot_show() {
    let shell = Shell::new();
    shell.write(".config/duly/duly.toml", "log_limit = '1M'");
    shell.check(
        "$ duly logs $(duly add --wait -- ./absent 2> /dev/null)
         Task 1 has not run. Failed: …absent…
         $ duly logs $(duly add --wait -- true)
         $ duly logs $(duly add --wait -- seq 500000) 2> /dev/null | sed -n '1p; /duly/p; $p'
         1
         [duly: … bytes are missing here]
         500000
         $ duly logs 3 --stdout | grep duly || true
         duly: … bytes are missing from the log of task 3
         duly: the output is incomplete: …",
    );
}

#[test]
fn run_tells_a_terminal_why_nothing_happens() {
    let script = "duly drain; duly run -- true & gate told; duly resume; wait";
    let shell = Shell::new();
    let pty = openpty(None, None).unwrap();
    let mut child = shell.command("sh").args(["-c", script]).stderr(pty.slave).spawn().unwrap();
    let mut lines = BufReader::new(File::from(pty.master)).lines();
    assert!(lines.by_ref().map(Result::unwrap).any(|line| line.starts_with("duly: task 1 has not started.")));
    shell.write("told", "");
    assert!(child.wait().unwrap().success());
}
