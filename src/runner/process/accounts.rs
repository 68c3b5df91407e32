//! Looking users up without waiting: the user database may be on another machine, and be slow or away.

use std::{
    io::{self, ErrorKind},
    rc::Rc,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::eventfd::{EfdFlags, EventFd},
    unistd::geteuid,
};
use rustc_hash::FxHashMap;

use super::Account;
use crate::{
    model::Owner,
    runner::poll::{Poller, Ready, Source, Watched},
};

/// A look-up can cost more than a short task, so its answer is used for this long.
const FRESH: Duration = Duration::from_secs(1);
/// A database that is away says "no such user" too, so a user counts as gone only after this long.
const GONE_AFTER: Duration = Duration::from_secs(5 * 60);

type Answer = (Owner, io::Result<Account>);

#[derive(Default)]
struct Lookup {
    under_way: bool,
    answered_at: Option<Instant>,
    account: Option<Rc<Account>>,
    missing_since: Option<Instant>,
}

pub struct Accounts {
    lookups: FxHashMap<Owner, Lookup>,
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
    wakeup: Watched<Arc<EventFd>>,
}

impl Accounts {
    pub fn new(poller: &Poller) -> io::Result<Self> {
        let wakeup = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let mut wakeup = poller.watch(wakeup, Source::Accounts, 0);
        wakeup.want(Ready::EPOLLIN);
        let mut accounts = Self { lookups: FxHashMap::default(), answers: mpsc::channel(), wakeup };
        accounts.find(&geteuid().to_string().as_str().into(), Instant::now())?;
        Ok(accounts)
    }

    /// `None` means that there is no answer yet. The runner's own account, once known, is never waited for.
    pub fn find(&mut self, owner: &Owner, now: Instant) -> io::Result<Option<Rc<Account>>> {
        let lookup = self.lookups.entry(owner.clone()).or_default();
        let own = lookup.account.clone().filter(|account| !account.foreign);
        if own.as_ref().is_some_and(|own| own.listed) {
            Ok(own)
        } else if lookup.answered_at.is_none_or(|at| now >= at + FRESH) {
            if !lookup.under_way {
                let (owner, answers, wakeup) = (owner.clone(), self.answers.0.clone(), Arc::clone(&self.wakeup));
                let ask = move || {
                    let account = Account::find(owner.as_str());
                    _ = answers.send((owner, account));
                    _ = wakeup.write(1);
                };
                lookup.under_way = thread::Builder::new().name("accounts".into()).spawn(ask).is_ok();
            }
            Ok(own)
        } else if lookup.missing_since.is_some_and(|since| now >= since + GONE_AFTER) {
            Err(io::Error::other("there is no such user on this machine"))
        } else {
            Ok(lookup.account.clone())
        }
    }

    pub fn take_answers(&mut self, now: Instant) {
        _ = self.wakeup.read();
        while let Ok((owner, answer)) = self.answers.1.try_recv() {
            self.record(owner, answer, now);
        }
    }

    fn record(&mut self, owner: Owner, answer: io::Result<Account>, now: Instant) {
        let last = self.lookups.remove(&owner).unwrap_or_default();
        let mut lookup = Lookup { answered_at: Some(now), ..Lookup::default() };
        match answer.map(Rc::new) {
            Ok(account) => {
                if !account.foreign {
                    self.lookups.entry(account.name.as_str().into()).or_default().account = Some(account.clone());
                }
                lookup.account = Some(account);
            }
            Err(error) => {
                let is_recent = last.answered_at.is_some_and(|at| now < at + GONE_AFTER);
                if last.account.is_some() || !is_recent {
                    log::warn!("cannot look up the user {owner}: {error}; their tasks wait");
                }
                let since = last.missing_since.filter(|_| is_recent).unwrap_or(now);
                lookup.missing_since = (error.kind() == ErrorKind::NotFound).then_some(since);
                lookup.account = last.account.filter(|account| !account.foreign);
            }
        }
        self.lookups.insert(owner, lookup);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_gone_only_after_being_missing_throughout() {
        let (mut accounts, start) = (Accounts::new(&Poller::new().unwrap()).unwrap(), Instant::now());
        let mut is_gone = |minutes: u64, error: ErrorKind| {
            let (owner, now) = (Owner::from("departed"), start + Duration::from_secs(minutes * 60));
            accounts.record(owner.clone(), Err(error.into()), now);
            accounts.find(&owner, now).is_err()
        };
        assert_eq!([0, 4, 5].map(|minutes| is_gone(minutes, ErrorKind::NotFound)), [false, false, true]);
        assert!(!is_gone(60, ErrorKind::NotFound), "this may be another outage");
        assert_eq!([61, 65, 69].map(|minutes| is_gone(minutes, ErrorKind::TimedOut)), [false; 3]);
    }
}
