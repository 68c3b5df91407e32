//! What each owner holds, and is entitled to.

use std::ops::{Index, IndexMut};

use indexmap::IndexMap;

use super::demand::Held;
use crate::model::{Cpus, Digest, Duration, Owner, Settings};

pub type AccountId = usize;

const ROUNDING: f64 = 1e-9;

#[derive(Clone, Debug)]
pub struct Account {
    /// Of the owner's name: what is learned is kept under it.
    pub hash: u64,
    pub share: f64,
    pub max_cpus: Option<Cpus>,
    pub held: Held,
    /// The parts of `held` that are held by tasks which were due when they started, and by urgent ones among those.
    pub due: Held,
    pub urgent: Held,
    /// Seconds of the whole machine that it has had, for each unit of its share. It decides between owners who hold
    /// equal parts, as all do on a machine that runs one task at a time.
    pub service: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Shares {
    accounts: IndexMap<Owner, Account>,
    /// The least service among the owners who wait. One who starts to wait joins at this, so idling earns nothing.
    clock: f64,
    /// The shares of the owners who have a task queued or started.
    active: f64,
}

pub fn owner_hash(owner: &Owner) -> u64 {
    Digest::of_bytes(owner.as_str().as_bytes()).short()
}

impl Shares {
    pub fn open(&mut self, owner: &Owner, settings: &Settings) -> AccountId {
        self.accounts.get_index_of(owner).unwrap_or_else(|| {
            let tier = settings.tier(owner);
            let account = Account {
                hash: owner_hash(owner),
                share: tier.share,
                max_cpus: tier.max_cpus,
                held: Held::default(),
                due: Held::default(),
                urgent: Held::default(),
                service: self.clock,
            };
            self.accounts.insert_full(owner.clone(), account).0
        })
    }

    pub fn find(&self, owner: &Owner) -> Option<&Account> {
        self.accounts.get(owner)
    }

    pub fn owner(&self, account: AccountId) -> &Owner {
        self.accounts.get_index(account).expect("accounts are never closed").0
    }

    /// `active` says whether an owner has a task queued or started.
    pub fn configure(&mut self, settings: &Settings, active: impl Fn(AccountId, &Account) -> bool) {
        self.active = 0.0;
        for (id, (owner, account)) in self.accounts.iter_mut().enumerate() {
            let tier = settings.tier(owner);
            (account.share, account.max_cpus) = (tier.share, tier.max_cpus);
            self.active += if active(id, account) { account.share } else { 0.0 };
        }
    }

    /// The owner has gained its first task, or lost its last.
    pub fn set_active(&mut self, account: AccountId, active: bool) {
        self.active += if active { self[account].share } else { -self[account].share };
    }

    pub fn starts_waiting(&mut self, account: AccountId) {
        self[account].service = self[account].service.max(self.clock);
    }

    pub fn advance(&mut self, waiting: impl Iterator<Item = AccountId>) {
        self.clock = waiting.map(|account| self[account].service).reduce(f64::min).unwrap_or(self.clock);
    }

    /// The owner has had `part` of the machine for `ran`.
    pub fn charge(&mut self, account: AccountId, part: f64, ran: Duration) {
        self[account].service += part * ran.max(Duration::MILLISECOND).as_seconds() / self[account].share;
    }

    pub fn entitlement(&self, account: AccountId) -> f64 {
        self[account].share / self.active.max(self[account].share)
    }

    /// Whether another owner has a task too.
    pub fn is_contended(&self, account: AccountId) -> bool {
        self.entitlement(account) < 1.0 - ROUNDING
    }

    /// Whether the owner, holding the part `held` of the machine, has its share.
    ///
    /// Where a share is no whole number of tasks, it can be met only over time. So an owner with a backlog of tasks of
    /// the part `next` is also over it if one more would exceed it, and another owner who waits has had less.
    pub fn is_over(&self, account: AccountId, held: f64, next: Option<f64>) -> bool {
        let entitlement = self.entitlement(account);
        let leads = |next| held + next > entitlement + ROUNDING && self[account].service > self.clock;
        held >= entitlement - ROUNDING || next.is_some_and(leads)
    }
}

impl Index<AccountId> for Shares {
    type Output = Account;
    fn index(&self, account: AccountId) -> &Account {
        &self.accounts[account]
    }
}

impl IndexMut<AccountId> for Shares {
    fn index_mut(&mut self, account: AccountId) -> &mut Account {
        &mut self.accounts[account]
    }
}
