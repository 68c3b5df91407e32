//! Cron times, with cron's own meaning, in a zone from the system's database.

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::{Timestamp, tz::TimeZone};

use crate::model::{Duration, WallTime, catch_panic};

const LONGEST_TEXT: usize = 1024;

#[derive(Clone, Debug)]
pub struct Cron {
    times: Times,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Times {
    Every(Duration),
    /// `fixed` if neither the minute nor the hour is a wildcard.
    Fields {
        pattern: Box<croner::Cron>,
        fixed: bool,
    },
}

impl Cron {
    /// Without a `zone`, the machine's.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self, String> {
        if text.len().max(zone.map_or(0, str::len)) > LONGEST_TEXT {
            return Err(format!("the schedule or its time zone is over the limit of {LONGEST_TEXT} bytes"));
        }
        let unknown = |name| format!("{name:?} is not a time zone on this machine; names look like Europe/Berlin");
        let zone = match zone {
            Some(name) => TimeZone::get(name).map_err(|_| unknown(name))?,
            None => TimeZone::system(),
        };
        let times = Times::parse(text.trim()).map_err(|fault| format!("the schedule {text:?} {fault}"))?;
        let cron = Self { times, zone };
        match cron.next_after(WallTime(0)) {
            Some(_) => Ok(cron),
            None => Err(format!("the schedule {text:?} names a date that never comes")),
        }
    }

    /// The moment meant by a date, with or without a time, that has no offset of its own.
    pub fn local_time(&self, text: &str) -> Option<WallTime> {
        let civil: jiff::civil::DateTime = text.parse().ok().filter(|_| text.parse::<Timestamp>().is_err())?;
        Some(WallTime(self.zone.to_timestamp(civil).ok()?.as_microsecond()))
    }

    /// When the zone's clocks next show this time of day. The minute that is under way still means today.
    pub fn next_time_of_day(&self, time: chrono::NaiveTime, now: WallTime) -> Option<WallTime> {
        let today = self.zone.to_datetime(Timestamp::from_microsecond(now.0).ok()?).date();
        let on = |day: jiff::civil::Date| self.local_time(&format!("{day}T{time}"));
        on(today).filter(|moment| *moment + Duration::MINUTE > now).or_else(|| on(today.tomorrow().ok()?))
    }

    /// With the offset that the zone has then.
    pub fn rfc3339(&self, time: WallTime) -> String {
        let moment = Timestamp::from_second(time.utc().timestamp()).unwrap_or(Timestamp::MAX);
        moment.display_with_offset(self.zone.to_offset(moment)).to_string()
    }

    pub fn next_after(&self, time: WallTime) -> Option<WallTime> {
        match &self.times {
            Times::Every(span) => Some(time + *span),
            Times::Fields { pattern, .. } => {
                let second = Timestamp::from_second(time.0.div_euclid(Duration::SECOND.0 as i64)).ok()?;
                let search = || pattern.find_next_occurrence(&second.to_zoned_datetime(self.zone.clone()), false);
                let next = catch_panic(search).ok()?.ok()?;
                Some(WallTime(next.timestamp().as_microsecond()))
            }
        }
    }

    /// The firing that follows one due at `due` and made at `now`. An interval keeps its beat.
    pub fn following(&self, due: WallTime, now: WallTime) -> Option<WallTime> {
        match self.times {
            Times::Every(span) => Some(due + Duration(((now - due).0 / span.0 + 1) * span.0)),
            Times::Fields { .. } => self.next_after(now.max(due)),
        }
    }

    /// Whether it names times of day, which should not come twice when the clock is set back.
    pub fn is_fixed_time(&self) -> bool {
        matches!(self.times, Times::Fields { fixed: true, .. })
    }
}

impl Times {
    /// The error is the rest of a sentence about the text.
    fn parse(text: &str) -> Result<Self, String> {
        if let Some(interval) = text.strip_prefix("@every") {
            return match interval.parse::<Duration>() {
                Ok(span) if span >= Duration::SECOND => Ok(Self::Every(span)),
                Ok(_) => Err("has an interval under the limit of 1s".into()),
                Err(fault) => Err(format!("has no valid interval: {fault}")),
            };
        }
        let text = match text.to_ascii_lowercase().as_str() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            "@reboot" => return Err("is not a time; a systemd unit starts a command at boot".into()),
            _ => text,
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let ([minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday]) = fields[..] else {
            return Err("needs five fields (minute hour day month weekday), or a word such as @daily or @every".into());
        };
        let starred = |field: &str| field.starts_with('*');
        let fixed = !starred(minute) && !starred(hour);
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            // `NoWildcard` alone would take a step, as in `2-10/4`, for a wildcard.
            .fixed_time_rule(if fixed { FixedTimeRule::All } else { FixedTimeRule::NoWildcard })
            // In cron either day field may match, unless one of them starts with a star.
            .dom_and_dow(starred(day) || starred(weekday))
            .build();
        let pattern = parser.parse(&abbreviated(&fields.join(" "))).map_err(|_| fault(&parser, &fields))?;
        Ok(Self::Fields { pattern: pattern.into(), fixed })
    }
}

/// With the names of days and months cut to three letters.
fn abbreviated(text: &str) -> String {
    let shorten = |part: &str| {
        let name = part.trim_end_matches([' ', ',', '-', '/']);
        let is_name = name.parse::<chrono::Weekday>().is_ok() || name.parse::<chrono::Month>().is_ok();
        if is_name { format!("{name:.3}{}", &part[name.len()..]) } else { part.into() }
    };
    text.split_inclusive([' ', ',', '-', '/']).map(shorten).collect()
}

/// The parser does not say which field it refused, so each is tried alone.
fn fault(parser: &CronParser, fields: &[&str]) -> String {
    const FIELDS: [(&str, &str); 6] = [
        ("second", "0-59"),
        ("minute", "0-59"),
        ("hour", "0-23"),
        ("day of the month", "1-31"),
        ("month", "1-12 or jan-dec"),
        ("weekday", "0-7 or sun-sat"),
    ];
    let refused = (FIELDS.len() - fields.len()..).zip(fields).find(|(place, field)| {
        let mut alone = ["*"; FIELDS.len()];
        alone[*place] = field;
        parser.parse(&abbreviated(&alone.join(" "))).is_err()
    });
    refused.map_or("is not valid".into(), |(place, field)| {
        let (name, range) = FIELDS[place];
        format!(
            "has {field:?} for the {name}, which takes {range}, in lists (1,5), rising ranges (1-5) and steps (*/5)"
        )
    })
}
