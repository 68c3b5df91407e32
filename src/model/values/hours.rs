//! Spans of local hours that recur each week.

use std::{
    fmt::{self, Display},
    str::FromStr,
};

use chrono::{Datelike, Days, NaiveTime, TimeDelta, Weekday};
use serde::{Deserialize, Deserializer};

use crate::model::{WallTime, local_wall, serde_as_text};

const DAY_MINUTES: u32 = 24 * 60;

/// Such as `Mon-Fri 09:00-18:00`. A span that ends before it starts runs into the next day.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hours {
    /// From Monday.
    days: [bool; 7],
    start: u32,
    minutes: u32,
    text: String,
}
serde_as_text!(Hours, "hours such as Mon-Fri 09:00-18:00");

impl Hours {
    /// The start and end of each occurrence, from yesterday's until more than a week from now.
    fn around(&self, now: WallTime) -> impl Iterator<Item = (WallTime, WallTime)> {
        let yesterday = now.local().date_naive() - Days::new(1);
        let dates = yesterday.iter_days().take(9);
        dates.filter(|date| self.days[date.weekday().num_days_from_monday() as usize]).map(|date| {
            let at = |minute: u32| local_wall(date.and_time(NaiveTime::MIN) + TimeDelta::minutes(minute.into()));
            (at(self.start), at(self.start + self.minutes))
        })
    }

    /// Whether `now` is inside any of `spans`, and when that next changes, if ever.
    pub fn covering(spans: &[Self], now: WallTime) -> (bool, Option<WallTime>) {
        let mut spans: Vec<_> = spans.iter().flat_map(|span| span.around(now)).filter(|(_, end)| *end > now).collect();
        spans.sort();
        let covered_until =
            spans.iter().fold(now, |until, (start, end)| if *start <= until { until.max(*end) } else { until });
        if covered_until == now {
            return (false, spans.first().map(|(start, _)| *start));
        }
        (true, Some(covered_until).filter(|until| *until - now < crate::model::Duration::DAY.scaled(7.0)))
    }
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let minute = |clock: &str| {
            let (hour, minute) = clock.trim().split_once(':')?;
            let (hour, minute) = (u32::from(hour.parse::<u8>().ok()?), u32::from(minute.parse::<u8>().ok()?));
            Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= DAY_MINUTES)
        };
        let parse = || {
            let (names, clocks) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
            let mut days = [names.trim().is_empty(); 7];
            for range in names.split(',').filter(|range| !range.trim().is_empty()) {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (first, last): (Weekday, Weekday) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
                for offset in 0..=last.days_since(first) {
                    days[(first.num_days_from_monday() + offset) as usize % 7] = true;
                }
            }
            let (start, end) = clocks.split_once('-')?;
            let (start, end) = (minute(start)?, minute(end)?);
            let minutes = if end >= start { end - start } else { end + DAY_MINUTES - start };
            (minutes > 0).then(|| Self { days, start, minutes, text: text.trim().into() })
        };
        parse().ok_or_else(|| format!("{text:?} is not a span of hours such as \"Mon-Fri 09:00-18:00\""))
    }
}

impl Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Hours {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_document(deserializer)
    }
}
