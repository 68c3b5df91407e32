//! No parser panics, whatever it is given, and what one accepts can be used and written back.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use crate::model::{At, Cpus, Cron, Duration, Hours, Schedule, Settings, Size, WallTime, crontab::Crontab};

const ODD: &[&str] = &[
    "",
    " ",
    "\t",
    "\r",
    "\n",
    "\0",
    "-",
    "+",
    ".",
    ",",
    ":",
    "/",
    "*",
    "%",
    "\\",
    "\"",
    "'",
    "=",
    "#",
    "é",
    "日",
    "\u{feff}",
    "0",
    "1",
    "7",
    "24",
    "60",
    "0.0001",
    "1e308",
    "NaN",
    "inf",
    "4294967296",
    "18446744073709551615",
    "99999999999999999999",
];
const NOW: WallTime = WallTime(1_800_000_000_000_000);

/// One of the samples with a few parts replaced: random text would seldom get past a parser's first check.
fn near(samples: &'static [&'static str]) -> impl Strategy<Value = String> {
    let edit = (any::<prop::sample::Index>(), 0..4usize, select(ODD));
    (select(samples), prop::collection::vec(edit, 0..4)).prop_map(|(sample, edits)| {
        let mut text: Vec<_> = sample.chars().collect();
        for (place, length, insert) in edits {
            let start = place.index(text.len() + 1);
            text.splice(start..text.len().min(start + length), insert.chars());
        }
        text.into_iter().collect()
    })
}

fn round_trip<T>(text: &str) -> Option<T>
where
    T: std::str::FromStr + serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let value: T = text.parse().ok()?;
    assert_eq!(serde_json::from_str::<T>(&serde_json::to_string(&value).unwrap()).unwrap(), value, "{text:?}");
    Some(value)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn units(text in near(&["90s", "1h30m", "250ms", "1.5d", "512M", "4GiB", "2.5kb", "0.5", "all"])) {
        round_trip::<Duration>(&text).map(|span| span.rounded().to_string());
        round_trip::<Size>(&text).map(|size| size.to_string());
        round_trip::<Cpus>(&text).map(|cpus| cpus.to_string());
    }

    #[test]
    fn times(text in near(&["10m", "18:30", "23:59:60", "2027-03-14 02:30", "+262142-12-31 23:59", "2027-03-01T18:30:00+01:00"])) {
        if let Ok(at) = text.parse::<At>() {
            at.resolve(NOW).brief(NOW);
            prop_assert!(at.to_string().parse::<At>().is_ok());
        }
    }

    #[test]
    fn hours(text in near(&["Mon-Fri 09:00-18:00", "00:00-24:00", "Sat,Sun 22:00-06:00"])) {
        if let Ok(hours) = text.parse::<Hours>() {
            prop_assert!(Hours::covering(&[hours], NOW).1.is_none_or(|change| change > NOW));
        }
    }

    #[test]
    fn cron(text in near(&["0 1 * * *", "*/5 9-17 1,15 jan-jun Monday-fri/2", "30 0 2 L * 5#2", "@every 90s", "@daily"])) {
        if let Ok(cron) = Cron::parse(&text, Some("America/New_York")) {
            prop_assert!(cron.next_after(NOW).is_some_and(|next| next > NOW));
            prop_assert!(cron.following(NOW, NOW + Duration::DAY).is_some_and(|next| next > NOW + Duration::DAY));
        }
    }

    #[test]
    fn crontabs(text in near(&["A = 'b'\n@daily u x\\%y%z", "MAILTO=a\n# c\n0 1 * * * u [ -x /bin/x ] && x", "RANDOM_DELAY=7\nMAILTO=${USER}$A\n-~ 1~7 * jan~ ~7 u -n x"]), system: bool) {
        for entry in Crontab::parse(text.as_bytes(), system, &<_>::default()).entries {
            prop_assert!(Schedule::new("owner".into(), entry.job.into()).is_ok());
        }
    }

    #[test]
    fn job_files(text in near(&[
        "name='n'\nschedule='@daily'\n[defaults]\nwithin='4h'\n[[tasks]]\nname='a'\ncommand='x'\n[[tasks]]\nafter='a'\ncommand=['y']",
        r#"{"tasks":[{"name":"a","command":"x","after":["b"]},{"name":"b","command":{"base64":"gA=="},"cpus":1,"umask":7}]}"#,
        "{\"command\":\"x\",\"env\":{\"A\":\"b\"},\"key\":\"k\"}\n{\"command\":[\"y\"],\"after\":[1],\"memory\":\"1G\"}",
    ])) {
        if let Err(message) = super::jobs::read(text.as_bytes()) {
            prop_assert!(message.starts_with("job:"), "{}", message);
        }
    }

    #[test]
    fn settings(text in near(&[
        "cpus=8\nmemory='24G'\nkeep='30d'\n[peak]\nutilization=0.8\nhours=['Mon 09:00-18:00']",
        "[resources]\ngpu=['0','1']\nseat=4\n[tiers.gold]\nusers=['a']\nshare=4\n[notify]\nwaiting='1h'",
    ])) {
        if let Err(message) = Settings::parse("file", text.as_bytes()) {
            prop_assert!(message.starts_with("file:"), "{}", message);
        }
    }
}

#[test]
fn a_date_at_the_end_of_the_calendar_is_refused() {
    for date in ["+262142-12-31 23:59", "-262143-01-01", "+10000-01-01"] {
        assert!(date.parse::<At>().is_err(), "{date}");
    }
}

#[test]
fn a_duration_whose_parts_overflow_is_refused() {
    let fault = "18446744073709551615s 1000ms".parse::<Duration>().unwrap_err();
    assert!(fault.contains("limit of 100 years"), "{fault}");
}

#[test]
fn a_setting_that_would_not_do_what_it_says_is_refused() {
    for (text, saying) in [
        ("tiers.t.max_cpus = 0", "max_tasks = 0"),
        ("tiers.t.share = 1e-320", "share"),
        ("tiers.t.share = 1e308", "share"),
        ("max_tasks = 0", "above zero"),
        ("keep = '0s'", "above zero"),
        ("resources.gpu = ['0,1']", "comma"),
        ("resources.gpu = ['']", "empty"),
        ("resources.cpus = ['0']", "DULY_CPUS"),
        ("resources = { a-b = ['0'], a_b = ['1'] }", "DULY_A_B"),
    ] {
        let fault = Settings::parse("file", text.as_bytes()).unwrap_err();
        assert!(fault.contains(saying), "{text}: {fault}");
    }
}
