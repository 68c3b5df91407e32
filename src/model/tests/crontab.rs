use expect_test::{Expect, expect};

use crate::model::{
    At, Duration, Schedule,
    crontab::{Crontab, Dialect, Host},
};

fn host(dialect: Option<Dialect>) -> Host {
    Host { name: "here".into(), dialect, environment: String::new() }
}

fn describe(bytes: &[u8], system: bool) -> String {
    let Crontab { entries, refused } = Crontab::parse(bytes, system, &host(Some(Dialect::Debian)));
    let mut text = String::new();
    for entry in entries {
        Schedule::new("owner".into(), entry.job.clone().into()).unwrap();
        let (job, task) = (&entry.job, &entry.job.tasks[0]);
        let head = [&job.name, &job.schedule, &job.timezone, &entry.user].into_iter().flatten().cloned();
        text += &format!("{} | {}\n", head.collect::<Vec<_>>().join(" | "), task.command.as_ref().unwrap());
        text.extend(task.stdin.iter().map(|stdin| format!("  stdin {:?}\n", str::from_utf8(stdin.bytes()).unwrap())));
    }
    text.extend(refused.iter().map(|(line, fault)| format!("line {line}: {fault}\n")));
    text
}

fn check(text: &str, system: bool, expected: Expect) {
    expected.assert_eq(&describe(text.as_bytes(), system));
}

#[test]
fn a_job_gets_what_cron_would_give_it() {
    let text =
        "LOGNAME=root\n A = ' x ' \nB=$HOME # y\nHOME=/srv\nMAILTO=ops@example.org, it's\n5 0 * * * ./backup\nC=later";
    let job = Crontab::parse(text.as_bytes(), false, &host(None)).entries.remove(0).job;
    expect![[r#"
        name = "backup-630a63"
        schedule = "5 0 * * *"
        catch_up = false

        [[tasks]]
        name = "backup-630a63"
        command = "./backup"
        cpus = 0
        leftovers = "keep"
        notify = '''{ printf 'Subject: %s\n\n' "$DULY_SUMMARY"; cat; } | /usr/sbin/sendmail -i -- ops@example.org 'it'\''s''''
        cwd = "/srv"

        [tasks.env]
        A = " x "
        B = "$HOME # y"
        HOME = "/srv"
        MAILTO = "ops@example.org, it's"
        PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
        SHELL = "/bin/sh"
    "#]].assert_eq(&toml::to_string(&job).unwrap());
}

#[test]
fn variables_hold_for_the_lines_below_them() {
    check(
        "@daily one
         SHELL=/bin/bash
         CRON_TZ=Asia/Tokyo
         0 9 * * mon-fri A=1 two # no comment
         CRON_TZ=
         @daily one",
        false,
        expect![[r#"
            one-2f9406 | @daily | one
            two-077162 | 0 9 * * mon-fri | Asia/Tokyo | /bin/bash -c 'A=1 two # no comment'
            one-2f9406-2 | @daily | /bin/bash -c one
        "#]],
    );
}

#[test]
fn what_follows_a_percent_sign_is_input() {
    check(
        r"0 22 * * * mail joe%Joe,%%50\% done
          0 22 * * * date +\%d \! \\%x%
          0 22 * * * cat%",
        false,
        expect![[r#"
            mail-752b37 | 0 22 * * * | mail joe
              stdin "Joe,\n\n50% done\n"
            date-6fd07f | 0 22 * * * | date +%d \! \
              stdin "x\n"
            cat-0dd5f7 | 0 22 * * * | cat
        "#]],
    );
}

#[test]
fn a_system_crontab_names_users() {
    let text = "*/5 *\t* * *\twww-data\t[ -x /usr/sbin/sweep ] && /usr/sbin/sweep -q\n@hourly root cd / && run-parts /etc/hourly\n@daily root";
    check(
        text,
        true,
        expect![[r#"
            sweep-c9ca7a | */5 * * * * | www-data | [ -x /usr/sbin/sweep ] && /usr/sbin/sweep -q
            run-parts-b46bc9 | @hourly | root | cd / && run-parts /etc/hourly
            line 3: it has no command after the times and the user
        "#]],
    );
}

#[test]
fn each_line_that_cannot_be_taken_is_named() {
    let text = b"@reboot start\n# caf\xe9\n0 25 * * * x\n* * * * *\n* * * * x\n@daily caf\xe9\n@daily a\r@daily b\n@daily fine";
    expect![[r#"
        fine-aa6061 | @daily | fine
        line 1: the schedule "@reboot" is not a time; a systemd unit starts a command at boot
        line 3: the schedule "0 25 * * *" has "25" for the hour, which takes 0-23, in lists (1,5), rising ranges (1-5) and steps (*/5)
        line 4: it has no command after the times
        line 5: the schedule "* * * * x" has "x" for the weekday, which takes 0-7 or sun-sat, in lists (1,5), rising ranges (1-5) and steps (*/5)
        line 6: it is not UTF-8 text; save the file as UTF-8
        line 7: it holds a NUL or a carriage return; save the file as UTF-8, with line feeds
    "#]].assert_eq(&describe(text, false));
}

#[test]
fn a_crontab_reads_the_same_however_it_was_saved() {
    let clean = describe(b"SHELL=/bin/bash\n0 1 * * * backup%now\n@daily tidy\n", false);
    let saved = "\u{feff}SHELL=/bin/bash \r\n\r\n \t\r\n\t0\t1  * * *\tbackup%now\r\n@daily tidy";
    assert_eq!(describe(saved.as_bytes(), false), clean);
}

#[test]
fn a_huge_crontab_is_refused_whole() {
    check(
        &"@daily x\n".repeat(10_001),
        false,
        expect![[r#"
        line 10001: the crontab is over the limit of 10000 commands
    "#]],
    );
}

#[test]
fn cronies_syntax_works_or_is_refused_by_name() {
    check(
        r"-@daily quiet
          0 1 * * * -n backup
          6~15 ~ 1,20~ jan~mar mon~fri sweep
          15~6 * * * * x
          0~59/10 * * * * x
          0 1 * * * -q x
          * * * * * * x
          0 1 * * * cat%a\\%b
          RANDOM_DELAY=soon
          @daily x
          MLS_LEVEL=SystemHigh
          @daily x",
        false,
        expect![[r#"
            quiet-a5f9b7 | @daily | quiet
            backup-1993e9 | 0 1 * * * | backup
            sweep-a73027 | 13 3 1,23 3 2 | sweep
            cat-c155b4 | 0 1 * * * | cat
              stdin "a\\\\\nb\n"
            line 4: the schedule "15~6 * * * *" has "15~6" for the minute, which takes 0-59, in lists (1,5), rising ranges (1-5) and steps (*/5)
            line 5: the schedule "0~59/10 * * * *" has "0~59/10" for the minute, which takes 0-59, in lists (1,5), rising ranges (1-5) and steps (*/5)
            line 6: it has the option -q before its command, and duly knows only -n
            line 7: it has more than five fields of times; `duly schedule add` takes six
            line 10: RANDOM_DELAY is "soon", and must be a number of minutes up to 1440
            line 12: MLS_LEVEL is set for it, and duly cannot give a task an SELinux level
        "#]],
    );
}

#[test]
fn random_times_stay_in_their_ranges_and_differ_between_machines() {
    let on = |name: u32| {
        let host = Host { name: name.to_string(), ..Host::default() };
        let job = Crontab::parse(b"RANDOM_DELAY=30\n6~8 1 * * * x", false, &host).entries.remove(0).job;
        let Some(At::After(delay)) = job.tasks[0].at else { panic!("{job:?}") };
        (job.schedule.unwrap(), delay)
    };
    let (times, delays): (std::collections::BTreeSet<_>, Vec<_>) = (0..50).map(on).unzip();
    assert_eq!(Vec::from_iter(times), ["6 1 * * *", "7 1 * * *", "8 1 * * *"]);
    assert!((Duration::seconds(15 * 60)..Duration::seconds(30 * 60)).contains(delays.iter().max().unwrap()));
    assert_eq!(on(1), on(1));
}

#[test]
fn a_double_backslash_is_read_as_the_installed_cron_reads_it() {
    let script = |dialect| Some(Crontab::parse(br"@daily echo \\", false, &host(dialect)).entries.pop()?.script);
    assert_eq!(script(Some(Dialect::Debian)).unwrap(), r"echo \");
    assert_eq!(script(Some(Dialect::Cronie)).unwrap(), r"echo \\");
    assert_eq!(script(None), None);
}

#[test]
fn addresses_are_expanded_and_the_machines_variables_are_set() {
    let environment = "PATH=\"/usr/local/bin:/usr/bin:/snap/bin\"\n#A=b\nexport LANG=de_DE.UTF-8\nSITE=other".into();
    let text = b"SITE=example.org\nUSER=other\nMAILFROM=cron-$USER@${SITE}\nMAILTO=$LOGNAME,$NOT_SET\n@daily x";
    let task = Crontab::parse(text, false, &Host { environment, ..host(Some(Dialect::Cronie)) })
        .entries
        .remove(0)
        .job
        .tasks
        .remove(0);
    expect![[r#"
        name = "x-20d583"
        command = "x"
        cpus = 0
        leftovers = "keep"
        notify = '''{ printf 'Subject: %s\n\n' "$DULY_SUMMARY"; cat; } | /usr/sbin/sendmail -i -f cron-"$LOGNAME"@example.org -- "$LOGNAME" '$NOT_SET''''

        [env]
        LANG = "de_DE.UTF-8"
        MAILFROM = "cron-$USER@${SITE}"
        MAILTO = "$LOGNAME,$NOT_SET"
        PATH = "/usr/local/bin:/usr/bin:/snap/bin"
        SHELL = "/bin/sh"
        SITE = "example.org"
    "#]].assert_eq(&toml::to_string(&task).unwrap());
}
