//! Notify commands run as attempts that no task has: number 0, which no real attempt uses.

use crate::{
    model::{AttemptId, Cpus, Duration, End, Id, Leftovers, Outcome, ProcessLimits, Size, WallTime, printable},
    protocol::runner::{Launch, Notification},
};

pub fn is_notification(attempt: AttemptId) -> bool {
    attempt.number == 0
}

pub fn launch(notification: Notification, serial: u64) -> Launch {
    Launch {
        attempt: AttemptId::new(Id(serial), 0),
        owner: notification.user,
        argv: ["/bin/sh", "-c", &notification.command].map(Into::into).into(),
        cwd: None,
        umask: None,
        base_env: None,
        env: notification.env,
        stdin: Some(notification.stdin.0.into()),
        own_env: None,
        shared: [None; 3],
        cpus: Cpus::ONE,
        memory_limit: None,
        pausable: false,
        cap: Some(notification.time_limit),
        kill_grace: Duration::SECOND,
        // `mail` and its like deliver in the background.
        leftovers: Leftovers::Keep,
        log_limit: Size::ZERO,
        attached: false,
        limits: ProcessLimits::default(),
        submitted: WallTime::default(),
    }
}

pub fn result(end: &End, last_output: &[u8]) -> Result<(), String> {
    let how = match (end.outcome, end.exit_code, end.signal) {
        (Outcome::Success, ..) => return Ok(()),
        (Outcome::Cap, ..) => "was stopped at its time limit".into(),
        (Outcome::Exit, Some(code), _) => format!("exited with status {code}"),
        (Outcome::Signal, _, Some(signal)) => format!("was killed by signal {signal}"),
        _ => format!("did not finish: {}", end.message.as_deref().unwrap_or_default()),
    };
    Err(match String::from_utf8_lossy(last_output).trim() {
        "" => format!("the notify command {how}"),
        output => format!("the notify command {how}: {}", printable(output)),
    })
}
