//! Waiting for the next command or deadline, and taking a turn for it.

use std::io;

use sd_notify::NotifyState;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Core, clock::Alarm, command::Command};
use crate::{
    daemon::process::service,
    model::{Duration, SteadyTime, WallTime},
    store,
};

/// Gives the core back once it has stopped, or says why the store failed.
pub async fn run(
    mut core: Core,
    mut mailbox: UnboundedReceiver<Command>,
    mut alarm: Alarm,
) -> io::Result<store::Result<Core>> {
    const COMMANDS_PER_TURN: usize = 1024;
    let watchdog = sd_notify::watchdog_enabled().map(|limit| Duration::from(limit / 3));
    let (mut commands, mut next_feed) = (Vec::new(), watchdog.map(|_| SteadyTime::MIN));
    loop {
        let wake = match core.turn(commands.drain(..)) {
            Ok(_) if core.has_stopped() => return Ok(Ok(core)),
            Ok(wake) => wake,
            Err(error) => return Ok(Err(error)),
        };
        if next_feed.is_some_and(|due| due <= core.now.steady) {
            service::report(&[NotifyState::Watchdog]);
            next_feed = watchdog.map(|interval| core.now.steady + interval);
        }
        let wake = wake.into_iter().chain(next_feed).min();
        let due = async {
            match wake {
                Some(wake) if wake <= core.now.steady => tokio::task::yield_now().await,
                _ => alarm.ring(wake.map_or(WallTime(i64::MAX), |wake| core.now.wall_of(wake))).await?,
            }
            io::Result::Ok(())
        };
        tokio::select! {
            biased;
            _ = mailbox.recv_many(&mut commands, COMMANDS_PER_TURN) => {}
            rung = due => rung?,
        }
    }
}
