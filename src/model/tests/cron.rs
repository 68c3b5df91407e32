use expect_test::{Expect, expect};

use crate::model::{Cron, Duration, WallTime};

/// The first four times after `from`, on the zone's clock.
fn check(text: &str, zone: &str, from: &str, expected: Expect) {
    let cron = Cron::parse(text, Some(zone)).unwrap();
    let from = cron.local_time(from).unwrap_or_else(|| from.parse().unwrap());
    let times = std::iter::successors(cron.next_after(from), |time| cron.next_after(*time)).take(4);
    let times: Vec<_> = times.map(|time| cron.rfc3339(time)[5..].replace("+00:00", "").replace('T', " ")).collect();
    expected.assert_eq(&times.join(", "));
}

/// The days on which it fires in January 2027, whose Sundays are the 3rd, 10th, 17th, 24th and 31st.
fn days(text: &str) -> Vec<u32> {
    use chrono::Datelike;
    let cron = Cron::parse(text, Some("UTC")).unwrap();
    let times = std::iter::successors(Some("2026-12-31T23:59:59Z".parse().unwrap()), |time| cron.next_after(*time));
    times
        .skip(1)
        .map(WallTime::utc)
        .take_while(|time| (time.year(), time.month()) == (2027, 1))
        .map(|time| time.day())
        .collect()
}

#[test]
fn weekdays_are_numbered_as_in_cron() {
    for sunday in ["0", "7", "sun", "SUN", "Sunday", "0,7"] {
        assert_eq!(days(&format!("0 0 * * {sunday}")), [3, 10, 17, 24, 31], "{sunday}");
    }
    assert_eq!(days("0 17 * * 1-6"), (1..=31).filter(|day| day % 7 != 3).collect::<Vec<_>>());
    assert_eq!(days("0 0 * * 5-7")[..4], [1, 2, 3, 8]);
    assert_eq!(days("0 0 * * fri-sun"), days("0 0 * * 5-7"));
    assert_eq!(days("0 0 * * 0-7").len(), 31);
    assert_eq!(days("0 0 * * Monday-Friday/2")[..4], [1, 4, 6, 8]);
}

#[test]
fn either_day_field_matches_unless_one_starts_with_a_star() {
    assert_eq!(days("0 0 15-21 january 5"), [1, 8, 15, 16, 17, 18, 19, 20, 21, 22, 29]);
    assert_eq!(days("0 0 */2 * 1"), [11, 25]);
    assert_eq!(days("0 0 1-31/2 * 1")[..4], [1, 3, 4, 5]);
}

#[test]
fn steps_seconds_and_words() {
    check(
        "5-55/25 * * * *",
        "UTC",
        "2027-01-01",
        expect!["01-01 00:05:00, 01-01 00:30:00, 01-01 00:55:00, 01-01 01:05:00"],
    );
    check(
        "*/90 09,10 * * *",
        "UTC",
        "2027-01-01",
        expect!["01-01 09:00:00, 01-01 10:00:00, 01-02 09:00:00, 01-02 10:00:00"],
    );
    check(
        "*/20 * * * * *",
        "UTC",
        "2027-01-01",
        expect!["01-01 00:00:20, 01-01 00:00:40, 01-01 00:01:00, 01-01 00:01:20"],
    );
    check("@weekly", "UTC", "2027-01-01", expect!["01-03 00:00:00, 01-10 00:00:00, 01-17 00:00:00, 01-24 00:00:00"]);
    check("@every 90s", "UTC", "2027-01-01", expect!["01-01 00:01:30, 01-01 00:03:00, 01-01 00:04:30, 01-01 00:06:00"]);
}

#[test]
fn a_time_that_the_clocks_skip_fires_once_when_they_have() {
    check(
        "0 2 * * *",
        "America/New_York",
        "2027-03-13",
        expect!["03-13 02:00:00-05:00, 03-14 03:00:00-04:00, 03-15 02:00:00-04:00, 03-16 02:00:00-04:00"],
    );
    check(
        "0,30 2,14 * * *",
        "America/New_York",
        "2027-03-14",
        expect!["03-14 03:00:00-04:00, 03-14 14:00:00-04:00, 03-14 14:30:00-04:00, 03-15 02:00:00-04:00"],
    );
    check(
        "15 2 * * *",
        "Australia/Lord_Howe",
        "2027-10-02",
        expect!["10-02 02:15:00+10:30, 10-03 02:30:00+11:00, 10-04 02:15:00+11:00, 10-05 02:15:00+11:00"],
    );
}

#[test]
fn a_time_that_comes_twice_fires_once_but_a_wildcard_follows_real_time() {
    check(
        "30 1 * * *",
        "America/New_York",
        "2027-11-06",
        expect!["11-06 01:30:00-04:00, 11-07 01:30:00-04:00, 11-08 01:30:00-05:00, 11-09 01:30:00-05:00"],
    );
    check(
        "30 1,13 * * *",
        "America/New_York",
        "2027-11-07",
        expect!["11-07 01:30:00-04:00, 11-07 13:30:00-05:00, 11-08 01:30:00-05:00, 11-08 13:30:00-05:00"],
    );
    check(
        "30 1 * * *",
        "America/New_York",
        "2027-11-07T01:10:00-05:00",
        expect!["11-08 01:30:00-05:00, 11-09 01:30:00-05:00, 11-10 01:30:00-05:00, 11-11 01:30:00-05:00"],
    );
    check(
        "* * * * *",
        "America/New_York",
        "2027-11-07T01:57:00-04:00",
        expect!["11-07 01:58:00-04:00, 11-07 01:59:00-04:00, 11-07 01:00:00-05:00, 11-07 01:01:00-05:00"],
    );
}

#[test]
fn an_interval_keeps_its_beat_across_a_gap() {
    let cron = Cron::parse("@every 10s", None).unwrap();
    assert_eq!(
        cron.following(WallTime(0), WallTime(0) + Duration::seconds(35)),
        Some(WallTime(0) + Duration::seconds(40))
    );
}

#[test]
fn a_bad_schedule_is_refused_with_its_fault() {
    let texts =
        ["60 * * * *", "0 22-2 * * *", "0 0 * * tue,wen", "61 * * * * *", "0 0 30 2 *", "* * *", "@reboot", "@every 5"];
    let mut faults: Vec<_> = texts.iter().map(|text| Cron::parse(text, None).unwrap_err()).collect();
    faults.push(Cron::parse("@daily", Some("Mars/Olympus")).unwrap_err());
    expect![[r#"
        the schedule "60 * * * *" has "60" for the minute, which takes 0-59, in lists (1,5), rising ranges (1-5) and steps (*/5)
        the schedule "0 22-2 * * *" has "22-2" for the hour, which takes 0-23, in lists (1,5), rising ranges (1-5) and steps (*/5)
        the schedule "0 0 * * tue,wen" has "tue,wen" for the weekday, which takes 0-7 or sun-sat, in lists (1,5), rising ranges (1-5) and steps (*/5)
        the schedule "61 * * * * *" has "61" for the second, which takes 0-59, in lists (1,5), rising ranges (1-5) and steps (*/5)
        the schedule "0 0 30 2 *" names a date that never comes
        the schedule "* * *" needs five fields (minute hour day month weekday), or a word such as @daily or @every
        the schedule "@reboot" is not a time; a systemd unit starts a command at boot
        the schedule "@every 5" has no valid interval: the duration 5 needs a unit: 5s, 5m or 5h
        "Mars/Olympus" is not a time zone on this machine; names look like Europe/Berlin"#]].assert_eq(&faults.join("\n"));
}

#[test]
fn a_range_with_a_step_keeps_its_times_of_day_when_the_clocks_change() {
    let times = |text, from: &str| {
        let cron = Cron::parse(text, Some("Europe/Berlin")).unwrap();
        Vec::from_iter(std::iter::successors(cron.local_time(from), |time| cron.next_after(*time)).take(8))
    };
    for from in ["2027-03-28", "2027-10-31"] {
        assert_eq!(times("23 2-10/4 * * *", from), times("23 2,6,10 * * *", from));
        assert_eq!(times("0-59/30 2 * * *", from), times("0,30 2 * * *", from));
        assert_eq!(times("*/30 15 2 * * *", from), times("0,30 15 2 * * *", from));
    }
}
