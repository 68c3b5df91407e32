//! Durations, sizes and CPU counts: text with a unit in documents, integers in the store.

use std::{
    fmt::{self, Display},
    iter::Sum,
    ops::{Add, AddAssign, Sub, SubAssign},
    str::FromStr,
    time::Duration as StdDuration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{Scalar, catch_panic, serde_as_text};

/// An unsigned amount whose arithmetic saturates.
macro_rules! amount {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            pub const ZERO: Self = Self(0);
            pub const MAX: Self = Self(<$int>::MAX);

            pub fn scaled(self, factor: f64) -> Self {
                Self((self.0 as f64 * factor) as $int)
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::ZERO, Add::add)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { self.to_document(serializer) } else { self.0.serialize(serializer) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    Self::from_document(deserializer)
                } else {
                    <$int>::deserialize(deserializer).map(Self)
                }
            }
        }
    };
}

amount! {
    /// A duration, in microseconds.
    Duration(u64)
}
serde_as_text!(Duration, "a duration such as 90s, 1h30m or 250ms");

impl Duration {
    pub const MILLISECOND: Self = Self(1_000);
    pub const SECOND: Self = Self::seconds(1);
    pub const MINUTE: Self = Self::seconds(60);
    pub const HOUR: Self = Self::seconds(3_600);
    pub const DAY: Self = Self::seconds(86_400);
    /// The longest that can be typed, which keeps every date that results within the calendar.
    const LONGEST: Self = Self::seconds(100 * 366 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds * 1_000_000)
    }

    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as u64)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// Cut to its two largest units, for people to read.
    pub fn rounded(self) -> Self {
        let units = [Self::DAY, Self::HOUR, Self::MINUTE, Self::SECOND];
        let step = match units.iter().position(|unit| self >= *unit) {
            Some(largest) => units[(largest + 1).min(units.len() - 1)],
            None => Self::MILLISECOND,
        };
        Self(self.0 / step.0 * step.0)
    }

    fn to_document<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self)
    }
}

impl From<StdDuration> for Duration {
    fn from(duration: StdDuration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Duration> for StdDuration {
    fn from(span: Duration) -> Self {
        Self::from_micros(span.0)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!("the duration {text} needs a unit: {text}s, {text}m or {text}h"));
        }
        if text.contains('M') {
            return Err(format!("{text:?} could mean minutes or months: write m for minutes, or d for days"));
        }
        // humantime panics where the sum of the parts overflows.
        match catch_panic(|| humantime::parse_duration(text).map(Self::from)).unwrap_or(Ok(Self::MAX)) {
            Ok(span) if span <= Self::LONGEST => Ok(span),
            Ok(_) => Err(format!("the duration {text:?} is over the limit of 100 years")),
            Err(_) => Err(format!("{text:?} is not a duration such as 90s, 1h30m or 250ms")),
        }
    }
}

impl Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(Self::DAY, "d"), (Self::HOUR, "h"), (Self::MINUTE, "m"), (Self::SECOND, "s")];
        let mut rest = self.0;
        for (unit, name) in units.into_iter().chain([(Self::MILLISECOND, "ms"), (Self(1), "us")]) {
            if rest >= unit.0 {
                write!(f, "{}{name}", rest / unit.0)?;
                rest %= unit.0;
            }
        }
        if self.0 == 0 { f.write_str("0s") } else { Ok(()) }
    }
}

amount! {
    /// A number of bytes.
    Size(u64)
}
serde_as_text!(Size, "a size such as 512M or 4G");

impl Size {
    pub const KIB: Self = Self(1 << 10);
    pub const MIB: Self = Self(1 << 20);
    pub const GIB: Self = Self(1 << 30);
    const UNITS: [&str; 6] = ["B", "K", "M", "G", "T", "P"];

    /// In the largest unit that loses nothing.
    fn to_document<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() as usize / 10).min(Self::UNITS.len() - 1) };
        serializer.collect_str(&format_args!("{}{}", self.0 >> (10 * power), Self::UNITS[power]))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!("the size {text} needs a unit: {text}M or {text}G"));
        }
        let invalid = || format!("{text:?} is not a size such as 512M or 4G");
        // The parser overflows as it rounds a number with as many digits as the largest that fits.
        let short = Some(text).filter(|text| text.matches(char::is_numeric).count() <= u64::MAX.ilog10() as usize);
        let bytes = short.and_then(|text| parse_size::Config::new().with_binary().parse_size(text).ok());
        bytes.filter(|bytes| *bytes <= i64::MAX as u64).map(Self).ok_or_else(invalid)
    }
}

/// Rounded to a tenth of its unit.
impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(Self::UNITS.len() - 1);
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        write!(f, "{}{}", (amount * 10.0).round() / 10.0, Self::UNITS[power])
    }
}

amount! {
    /// A number of CPUs, in thousandths.
    Cpus(u32)
}

impl Cpus {
    pub const ONE: Self = Self(1_000);
    /// What `cpus = "all"` asks for: the whole budget of the node that runs the task.
    pub const ALL: Self = Self::MAX;
    const MOST: f64 = 1e6;

    pub fn from_count(count: f64) -> Self {
        Self((count * 1e3).round() as u32)
    }

    pub fn count(self) -> f64 {
        f64::from(self.0) / 1e3
    }

    fn to_document<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::ALL => serializer.serialize_str("all"),
            Self(thousandths) if thousandths % 1_000 == 0 => serializer.serialize_u32(thousandths / 1_000),
            _ => serializer.serialize_f64(self.count()),
        }
    }

    fn from_document<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar("a number of CPUs, or \"all\""))?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<f64>() {
            Ok(count) if count == 0.0 || (0.001..=Self::MOST).contains(&count) => Ok(Self::from_count(count)),
            _ if text.trim().eq_ignore_ascii_case("all") => Ok(Self::ALL),
            _ => Err(format!("{text:?} is not a number of CPUs such as 2, 0.5 or all")),
        }
    }
}

impl Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::ALL { f.write_str("all") } else { self.count().fmt(f) }
    }
}

impl JsonSchema for Cpus {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Cpus".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "oneOf": [{ "type": "number", "minimum": 0 }, { "const": "all" }] })
    }
}
