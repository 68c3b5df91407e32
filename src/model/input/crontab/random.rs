//! cronie's random times. Each is drawn from a seed, so that importing again on the same machine gives the same.

use std::ops::RangeInclusive;

use chrono::{Month, Weekday};

use crate::model::{At, Digest, Duration};

const FIELDS: [RangeInclusive<u64>; 5] = [0..=59, 0..=23, 1..=31, 1..=12, 0..=6];
const LONGEST_DELAY: u64 = 24 * 60;

/// The times with a number in the place of each range such as `6~15`, `~15` or `~`. A range that is not valid stays,
/// for `Cron` to refuse.
pub fn times(times: &str, seed: Digest) -> String {
    let field = |(place, (field, all)): (usize, (&str, RangeInclusive<u64>))| {
        let draw = |item: &str| {
            let (first, last) = item.split_once('~')?;
            let first = if first.is_empty() { *all.start() } else { number(first)? };
            let last = if last.is_empty() { first.max(*all.end()) } else { number(last)? };
            // As a weekday, 7 is Sunday too.
            let is_valid = *all.start() <= first && last <= (*all.end()).max(7);
            let choices = last.checked_sub(first).filter(|_| is_valid)? + 1;
            Some((first + Digest::of(&(seed, place, item)).short() % choices).to_string())
        };
        Vec::from_iter(field.split(',').map(|item| draw(item).unwrap_or(item.into()))).join(",")
    };
    Vec::from_iter(times.split(' ').zip(FIELDS).enumerate().map(field)).join(" ")
}

fn number(text: &str) -> Option<u64> {
    let weekday = || text.parse::<Weekday>().ok().map(|day| day.num_days_from_sunday());
    let month = || text.parse::<Month>().ok().map(|month| month.number_from_month());
    text.parse().ok().or_else(weekday).or_else(month).map(u64::from)
}

/// From the value of `RANDOM_DELAY`. As in cronie, every line of a machine is delayed by the same share of it.
pub fn delay(minutes: &str, seed: Digest) -> Result<Option<At>, String> {
    match minutes.parse::<u64>() {
        Ok(0) => Ok(None),
        Ok(most @ ..=LONGEST_DELAY) => Ok(Some(At::After(Duration::seconds(most * 60 * (seed.short() % 1000) / 1000)))),
        _ => Err(format!("RANDOM_DELAY is {minutes:?}, and must be a number of minutes up to {LONGEST_DELAY}")),
    }
}
