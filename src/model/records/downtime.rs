//! How much of the time that the machine seems to have been off may be an error of its clock.
//!
//! Across a reboot only the wall clock tells how long the machine was off, and it may come up far ahead. Nothing may be
//! removed as old for that, so whatever is kept for a time is kept longer by the doubtful part.

use serde::{Deserialize, Serialize};

use crate::model::{Duration, SteadyTime};

/// A clock that nobody has set back for this long after a start is believed.
const PROBATION: Duration = Duration::HOUR;
/// A longer downtime is never believed: the clock was wrong before it, as on a machine that comes up in 1970.
const LONGEST: Duration = Duration::seconds(365 * 86_400);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Downtime {
    /// Downtime that is on probation, and when the last of it ended.
    unconfirmed: Duration,
    ended: SteadyTime,
    /// Downtime that never was, and when the last of it ended. What is older than that seems older than it is.
    refuted: Duration,
    refuted_ended: SteadyTime,
}

impl Downtime {
    pub fn add(&mut self, span: Duration, now: SteadyTime) {
        (self.unconfirmed, self.ended) = (self.unconfirmed + span, now);
        if span > LONGEST {
            self.set_back(span);
        }
    }

    /// The wall clock has been set back by this much.
    pub fn set_back(&mut self, span: Duration) {
        let refuted = span.min(self.unconfirmed);
        // A clock that is a little ahead at each boot must not keep an old, large doubt alive for ever.
        if refuted > self.refuted.scaled(0.1) {
            self.refuted_ended = self.ended;
        }
        self.unconfirmed -= refuted;
        self.refuted += refuted;
    }

    /// By how much to lengthen a lifetime of up to `keep` now, and when that next shrinks.
    pub fn age_error(&mut self, keep: Duration, now: SteadyTime) -> (Duration, Option<SteadyTime>) {
        let mut parts =
            [(&mut self.unconfirmed, self.ended + PROBATION), (&mut self.refuted, self.refuted_ended + keep)];
        parts.iter_mut().filter(|(_, until)| *until <= now).for_each(|(span, _)| **span = Duration::ZERO);
        let open = || parts.iter().filter(|(span, _)| **span > Duration::ZERO);
        (open().map(|(span, _)| **span).sum(), open().map(|(_, until)| *until).min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEP: Duration = Duration::seconds(30 * 86_400);
    const JUMP: Duration = Duration::seconds(40 * 86_400);

    #[test]
    fn downtime_counts_once_the_clock_has_stood_for_an_hour() {
        let (mut downtime, boot) = (Downtime::default(), SteadyTime(0));
        downtime.add(JUMP, boot);
        assert_eq!(downtime.age_error(KEEP, boot), (JUMP, Some(boot + Duration::HOUR)));
        assert_eq!(downtime.age_error(KEEP, boot + Duration::HOUR), (Duration::ZERO, None));
    }

    #[test]
    fn downtime_that_the_clock_takes_back_never_counts_whatever_reboots_follow() {
        let (mut downtime, boot) = (Downtime::default(), SteadyTime(0));
        downtime.add(JUMP + Duration::DAY, boot);
        downtime.set_back(JUMP);
        for day in 1..=60 {
            let morning = boot + Duration::DAY.scaled(day as f64);
            downtime.add(Duration::HOUR, morning);
            downtime.set_back(Duration::SECOND);
            let (age_error, _) = downtime.age_error(KEEP, morning + Duration::HOUR);
            assert!(
                if day < 30 { age_error >= JUMP } else { age_error < Duration::MINUTE },
                "{age_error} on day {day}"
            );
        }
    }

    #[test]
    fn decades_since_1970_never_count() {
        let (mut downtime, boot, decades) = (Downtime::default(), SteadyTime(0), JUMP.scaled(500.0));
        downtime.add(decades, boot);
        assert_eq!(downtime.age_error(KEEP, boot + Duration::DAY), (decades, Some(boot + KEEP)));
    }
}
