//! The two clocks, and the one timer that wakes the loop.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, RawFd},
    time::Duration as StdDuration,
};

use nix::{
    sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    time::{ClockId, clock_gettime},
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{
    model::{Digest, Downtime, Duration, Now, SteadyTime, WallTime},
    store::ClockReading,
};

/// The clocks cannot be read at one instant, so a smaller change between them is noise.
const NOISE: Duration = Duration(50);

pub struct Clock {
    last: ClockReading,
}

impl Clock {
    /// Carries steady time on from the last reading that an earlier daemon stored.
    pub fn resume(stored: Option<ClockReading>) -> Self {
        let boot = Digest::of_bytes(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
        let (since_boot, wall) = (since_boot(), WallTime::now());
        let first = (SteadyTime(wall.0), Downtime::default());
        let (steady, downtime) = stored.map_or(first, |stored| carry_on(stored, boot, since_boot, wall));
        let store_created = stored.map_or(wall, |stored| stored.store_created);
        Self { last: ClockReading { now: Now { wall, steady }, boot, since_boot, downtime, store_created } }
    }

    pub fn store_created(&self) -> WallTime {
        self.last.store_created
    }

    pub fn read(&mut self) -> Now {
        let (before, wall, after) = (since_boot(), WallTime::now(), since_boot());
        let mut now = self.last.now + (after - self.last.since_boot);
        if wall > now.wall + NOISE || wall + (after - before) + NOISE < now.wall {
            self.last.downtime.set_back(now.wall - wall);
            now.wall = wall;
        }
        self.last = ClockReading { now, since_boot: after, ..self.last };
        now
    }

    /// By how much things may seem older than they are, for lifetimes of up to `keep`, and when that next shrinks.
    pub fn age_error(&mut self, keep: Duration) -> (Duration, Option<SteadyTime>) {
        self.last.downtime.age_error(keep, self.last.now.steady)
    }

    pub fn last(&self) -> ClockReading {
        self.last
    }
}

/// Across a reboot only wall time tells how long the machine was off, and it may have come up with a wrong one.
fn carry_on(stored: ClockReading, boot: Digest, since_boot: Duration, wall: WallTime) -> (SteadyTime, Downtime) {
    let has_rebooted = stored.boot != boot || since_boot < stored.since_boot;
    let passed = if has_rebooted { wall - stored.now.wall } else { since_boot - stored.since_boot };
    let (now, mut downtime) = (stored.now + passed, stored.downtime);
    downtime.set_back(now.wall - wall);
    if has_rebooted {
        downtime.add(passed, now.steady);
    }
    (now.steady, downtime)
}

fn since_boot() -> Duration {
    StdDuration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock")).into()
}

/// Rings at its time, and also when the clock is set or the machine resumes.
pub struct Alarm {
    timer: AsyncFd<Timer>,
    set_for: Option<WallTime>,
}

struct Timer(TimerFd);

impl AsRawFd for Timer {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_REALTIME, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        // SAFETY: the timer owns its descriptor, and closes it only when it is dropped.
        Ok(Self { timer: unsafe { AsyncFd::register_with_interest(Timer(timer), Interest::READABLE)? }, set_for: None })
    }

    pub async fn ring(&mut self, at: WallTime) -> io::Result<()> {
        /// Even with nothing to wait for the timer must be running, to hear of the clock being set.
        const NEVER: WallTime = WallTime(i64::MAX / 2_000);
        if self.set_for.replace(at) != Some(at) {
            let at = StdDuration::from_micros((at.clamp(WallTime(1), NEVER) + NOISE).0.unsigned_abs());
            let flags = TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
            match self.timer.get_ref().0.set(Expiration::OneShot(at.into()), flags) {
                Err(nix::Error::ECANCELED) => return Ok(()),
                result => result?,
            }
        }
        // `wait` counts being cancelled as having rung.
        self.timer.async_io(Interest::READABLE, |timer| Ok(timer.0.wait()?)).await?;
        self.set_for = None;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_time_carries_on_whatever_the_wall_clock_says() {
        let now = Now { wall: WallTime(0) + Duration::DAY, steady: SteadyTime(5) };
        let (boot, next_boot) = (Digest([1; 16]), Digest([2; 16]));
        let stored = ClockReading {
            now,
            boot,
            since_boot: Duration::HOUR,
            downtime: Downtime::default(),
            store_created: now.wall,
        };
        let passed = |boot, since_boot, wall| carry_on(stored, boot, since_boot, wall).0.0 - now.steady.0;

        let set_ahead_while_stopped = passed(boot, Duration::HOUR + Duration(7), now.wall + Duration::DAY);
        let off_for_an_hour = passed(next_boot, Duration::SECOND, now.wall + Duration::HOUR);
        let came_up_in_1970 = passed(next_boot, Duration::SECOND, WallTime(0));
        assert_eq!([set_ahead_while_stopped, off_for_an_hour, came_up_in_1970], [7, Duration::HOUR.0 as i64, 0]);
    }

    #[test]
    fn setting_the_clock_moves_only_wall_time() {
        let mut clock = Clock::resume(None);
        let before = clock.read();
        clock.last.now.wall = before.wall + Duration::DAY;
        let after = clock.read();
        assert!(after.wall - before.wall < Duration::HOUR && after.steady - before.steady < Duration::HOUR);
        assert!(after.steady >= before.steady);
    }
}
