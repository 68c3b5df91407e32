//! The two clocks: wall time for cron and `at`, steady time for tolerances and backoffs.

use std::{
    fmt::{self, Display},
    ops::{Add, Sub},
    str::FromStr,
};

use chrono::{DateTime, Datelike, Days, Local, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeZone, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{Duration, serde_as_text};

macro_rules! moment {
    ($name:ident) => {
        impl Add<Duration> for $name {
            type Output = Self;
            fn add(self, span: Duration) -> Self {
                Self(self.0.saturating_add_unsigned(span.0))
            }
        }

        impl Sub<Duration> for $name {
            type Output = Self;
            fn sub(self, span: Duration) -> Self {
                Self(self.0.saturating_sub_unsigned(span.0))
            }
        }

        /// Zero if the other is later.
        impl Sub for $name {
            type Output = Duration;
            fn sub(self, earlier: Self) -> Duration {
                Duration(self.0.saturating_sub(earlier.0).max(0) as u64)
            }
        }
    };
}

/// Steady time, in microseconds. It counts through sleep and restarts, and ignores changes to the machine's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SteadyTime(pub i64);
moment!(SteadyTime);

impl SteadyTime {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);
}

/// Wall time, in microseconds since 1970; RFC 3339 in documents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WallTime(pub i64);
moment!(WallTime);
serde_as_text!(WallTime, "a time in RFC 3339");

impl WallTime {
    pub fn now() -> Self {
        Utc::now().into()
    }

    pub fn utc(self) -> DateTime<Utc> {
        const LAST_OF_YEAR_9999: i64 = 253_402_128_000_000_000;
        DateTime::from_timestamp_micros(self.0.clamp(0, LAST_OF_YEAR_9999)).unwrap_or_default()
    }

    pub fn local(self) -> DateTime<Local> {
        self.utc().into()
    }

    /// The local time, with only as much of the date as it takes to place it from `now`.
    pub fn brief(self, now: Self) -> String {
        let days_away = (self.local().date_naive() - now.local().date_naive()).num_days();
        let format = match days_away.abs() {
            0 if (self - now).max(now - self) < Duration::seconds(600) => "%H:%M:%S",
            0 => "%H:%M",
            1..=5 => "%a %H:%M",
            _ => "%Y-%m-%d %H:%M",
        };
        self.local().format(format).to_string()
    }
}

impl<Z: TimeZone> From<DateTime<Z>> for WallTime {
    fn from(time: DateTime<Z>) -> Self {
        Self(time.timestamp_micros())
    }
}

impl Display for WallTime {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.utc().to_rfc3339_opts(SecondsFormat::Micros, true))
    }
}

impl FromStr for WallTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        DateTime::parse_from_rfc3339(text).map(Self::from).map_err(|_| format!("{text:?} is not a time in RFC 3339"))
    }
}

impl Serialize for WallTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
    }
}

impl<'de> Deserialize<'de> for WallTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Self::from_document(deserializer)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub wall: WallTime,
    pub steady: SteadyTime,
}

impl Now {
    /// How far steady time is ahead of wall time. It changes only when someone sets the clock.
    pub fn skew(self) -> i64 {
        self.steady.0 - self.wall.0
    }

    pub fn wall_of(self, time: SteadyTime) -> WallTime {
        WallTime(time.0.saturating_sub(self.skew()))
    }

    pub fn steady_of(self, wall: WallTime) -> SteadyTime {
        SteadyTime(wall.0.saturating_add(self.skew()))
    }
}

impl Add<Duration> for Now {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self { wall: self.wall + span, steady: self.steady + span }
    }
}

/// The `at` of a task, as it was typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    After(Duration),
    /// The next time that the local clock shows this.
    Clock(NaiveTime),
    Exact(WallTime),
}
serde_as_text!(At, "a time such as 10m, 18:30, 2027-03-01 18:30 or one in RFC 3339");

impl At {
    pub fn resolve(self, now: WallTime) -> WallTime {
        match self {
            Self::After(span) => now + span,
            Self::Exact(wall) => wall,
            Self::Clock(clock) => {
                let on = |day| local_wall((now.local().date_naive() + Days::new(day)).and_time(clock));
                // The minute that is under way still means today.
                if on(0) + Duration::MINUTE > now { on(0) } else { on(1) }
            }
        }
    }
}

/// The first moment at which the local clock shows this time or, having skipped it, a later one.
pub fn local_wall(time: NaiveDateTime) -> WallTime {
    let shown = (0..=48).flat_map(|half_hours| {
        let moments = (time + chrono::TimeDelta::minutes(30 * half_hours)).and_local_timezone(Local);
        moments.earliest().min(moments.latest())
    });
    shown.map(WallTime::from).next().unwrap_or_else(|| time.and_utc().into())
}

impl FromStr for At {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let clock = |text: &str| ["%H:%M", "%H:%M:%S%.f"].iter().find_map(|f| NaiveTime::parse_from_str(text, f).ok());
        let local = || {
            let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
            // At the ends of chrono's calendar, applying a zone's offset overflows.
            let date =
                NaiveDate::parse_from_str(date, "%Y-%m-%d").ok().filter(|date| (0..=9999).contains(&date.year()));
            Some(local_wall(date?.and_time(clock(time)?)))
        };
        (if text == "now" { Some(Self::After(Duration::ZERO)) } else { text.parse().ok().map(Self::After) })
            .or_else(|| clock(text).map(Self::Clock))
            .or_else(|| text.parse().ok().or_else(local).map(Self::Exact))
            .ok_or_else(|| format!("{text:?} is not a time such as 10m, 18:30, 2027-03-01 18:30 or one in RFC 3339"))
    }
}

impl Display for At {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::After(span) => span.fmt(f),
            Self::Clock(clock) => clock.fmt(f),
            Self::Exact(wall) => wall.fmt(f),
        }
    }
}

impl Serialize for At {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for At {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_document(deserializer)
    }
}
