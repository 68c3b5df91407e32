//! `schedule`.

use serde_json::{Value, json};

use super::shell::{Shell, check};

#[test]
fn a_schedule_fires_with_only_the_lasting_part_of_the_environment() {
    check(
        r#"$ SECRET=1 LC_TIME=C duly schedule add 'a/b c' '* * * * * *' -c 'echo "[$SECRET][$LC_TIME]" > new; mv new fired; command -v gate'
           Schedule "a/b c" fires next at …`duly install`…
           $ gate fired; cat fired; duly wait 1
           [][C]
           $ duly schedule pause 'a/b c'; duly schedule ls; duly schedule resume 'a/b c'; duly schedule rm 'a/b c'; duly schedule ls
           Paused "a/b c".
           NAME…a/b c * * * * * * UTC paused…
           Resumed "a/b c".
           Removed "a/b c".
           No schedules.…
           $ duly schedule rm absent || duly schedule add bad '0 25 * * *' true || echo $?
           duly: …absent…
           duly: …has "25" for the hour…
           1"#,
    );
}

#[test]
fn adding_a_name_again_says_that_it_replaces_the_schedule() {
    check(
        "$ for times in @yearly @monthly; do duly schedule add tidy $times true 2>&1 | grep -c replaces || true; done
         0
         1",
    );
}

#[test]
fn a_schedule_of_the_users_own_daemon_is_in_the_zone_of_the_shell_that_adds_it() {
    let shell = Shell::new();
    shell.write("job.toml", "name = 'filed'\nschedule = '0 9 1 1 *'\n[[tasks]]\ncommand = 'true'");
    shell.check(&format!(
        r#"$ export TZ=Asia/Kathmandu; {{ duly schedule add typed '0 9 1 1 *' true; duly submit job.toml; }} 2>&1 | grep next
           Schedule "typed" fires next at …09:00….
           Schedule "filed" fires next at …09:00….
           $ TZ=Asia/Kathmandu duly schedule add stated '0 9 1 1 *' --timezone UTC true 2>&1 | grep next
           Schedule "stated" fires next at …14:45….
           $ TZ=Asia/Kathmandu '{}' --socket .local/state/duly/duly.sock schedule add shared @yearly true > /dev/null 2>&1
           $ duly schedule ls | grep -c Kathmandu
           2"#,
        crate::harness::binary()
    ));
}

#[test]
fn a_clock_time_in_a_schedule_is_in_the_schedules_zone() {
    check(
        "$ duly schedule add s @yearly --timezone Asia/Kathmandu --at 09:00 true 2> /dev/null; duly schedule run s
         1
         $ duly show 2 | grep '^at'
         at …03:15…",
    );
}

#[test]
fn next_needs_no_daemon() {
    check(
        r#"$ duly schedule next '0 17 * * 1-6' --from 2027-01-02T00:00:00Z --count 2; test ! -e .local
           2027-01-02T17:00:00+00:00
           2027-01-04T17:00:00+00:00
           $ duly schedule next @daily --from 2027-01-02T00:00:00Z --count 1 --json
           {"times":["2027-01-03T00:00:00+00:00"]}"#,
    );
}

#[test]
fn a_crontab_is_imported_once_and_runs_as_under_cron() {
    let shell = Shell::new();
    shell.write(
        "old",
        "GREETING=hi\r\nHOME=/\r\n@reboot start\r\n@yearly echo $GREETING $PWD $PATH [$OUTER] $(cat)%one%two",
    );
    shell.check(
        r"$ duly schedule import --dry-run old > /dev/null 2>&1; duly schedule ls
          No schedules.…
          $ OUTER=1 duly schedule import old; echo $?
          …4 new echo-…Runs do not overlap…old:3: not taken: …@reboot…Added 1 schedule.…crontab -e…
          1
          $ duly schedule import < old; duly schedule ls | wc -l
          …4 exists echo-…Added 0 schedules.…
          2
          $ duly logs --stdout $(duly schedule run --wait $(duly schedule ls | tail -1 | cut -d' ' -f1))
          hi / …/usr/bin:… [] one two",
    );
    let report: Value =
        serde_json::from_str(&shell.run("duly schedule import old --json 2> /dev/null || true")).unwrap();
    let (taken, refused) = (&report["taken"][0], &report["refused"][0]);
    assert_eq!(
        json!([taken["line"], taken["new"], taken["job"]["schedule"], refused["line"]]),
        json!([4, false, "@yearly", 3])
    );
}

#[test]
fn a_system_crontab_names_the_owner() {
    check(
        r#"$ printf '@yearly %s true\n@yearly no-such-user true\n' "$(id -un 2> /dev/null || true)" > old; duly schedule import --system old; echo $?
           …1 new true-…old:2: not taken: …Added 1 schedule.…
           1"#,
    );
}
