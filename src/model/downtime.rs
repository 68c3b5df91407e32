//! How much of the time that the machine seems to have been off is in doubt.
//!
//! Across a reboot only the wall clock tells how long the machine was off, and it may come up far ahead. Nothing may be
//! removed as old for that, so whatever is kept for a time is kept longer by the doubtful part.

use serde::{Deserialize, Serialize};

use super::{Span, Time};

/// A clock that nobody has set back for this long after a start is believed.
const PROBATION: Span = Span::HOUR;
/// A longer downtime is never believed: the clock was wrong before it, as on a machine that comes up in 1970.
const LONGEST: Span = Span::seconds(365 * 86_400);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Downtime {
    /// Downtime that is on probation, and when the last of it ended.
    unconfirmed: Span,
    ended: Time,
    /// Downtime that never was, and when the last of it ended. What is older than that seems older than it is.
    refuted: Span,
    refuted_ended: Time,
}

impl Downtime {
    pub fn add(&mut self, span: Span, now: Time) {
        (self.unconfirmed, self.ended) = (self.unconfirmed + span, now);
        if span > LONGEST {
            self.set_back(span);
        }
    }

    /// The wall clock has been set back by this much.
    pub fn set_back(&mut self, span: Span) {
        let refuted = span.min(self.unconfirmed);
        // A clock that is a little ahead at each boot must not keep an old, large doubt alive for ever.
        if refuted > self.refuted.scaled(0.1) {
            self.refuted_ended = self.ended;
        }
        self.unconfirmed -= refuted;
        self.refuted += refuted;
    }

    /// By how much to lengthen a lifetime of up to `keep` now, and when that next shrinks.
    pub fn doubt(&mut self, keep: Span, now: Time) -> (Span, Option<Time>) {
        let mut parts =
            [(&mut self.unconfirmed, self.ended + PROBATION), (&mut self.refuted, self.refuted_ended + keep)];
        parts.iter_mut().filter(|(_, until)| *until <= now).for_each(|(span, _)| **span = Span::ZERO);
        let open = || parts.iter().filter(|(span, _)| **span > Span::ZERO);
        (open().map(|(span, _)| **span).sum(), open().map(|(_, until)| *until).min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEP: Span = Span::seconds(30 * 86_400);
    const JUMP: Span = Span::seconds(40 * 86_400);

    #[test]
    fn downtime_counts_once_the_clock_has_stood_for_an_hour() {
        let (mut downtime, boot) = (Downtime::default(), Time(0));
        downtime.add(JUMP, boot);
        assert_eq!(downtime.doubt(KEEP, boot), (JUMP, Some(boot + Span::HOUR)));
        assert_eq!(downtime.doubt(KEEP, boot + Span::HOUR), (Span::ZERO, None));
    }

    #[test]
    fn downtime_that_the_clock_takes_back_never_counts_whatever_reboots_follow() {
        let (mut downtime, boot) = (Downtime::default(), Time(0));
        downtime.add(JUMP + Span::DAY, boot);
        downtime.set_back(JUMP);
        for day in 1..=60 {
            let morning = boot + Span::DAY.scaled(day as f64);
            downtime.add(Span::HOUR, morning);
            downtime.set_back(Span::SECOND);
            let (doubt, _) = downtime.doubt(KEEP, morning + Span::HOUR);
            assert!(if day < 30 { doubt >= JUMP } else { doubt < Span::MINUTE }, "{doubt} on day {day}");
        }
    }

    #[test]
    fn decades_since_1970_never_count() {
        let (mut downtime, boot, decades) = (Downtime::default(), Time(0), JUMP.scaled(500.0));
        downtime.add(decades, boot);
        assert_eq!(downtime.doubt(KEEP, boot + Span::DAY), (decades, Some(boot + KEEP)));
    }
}
