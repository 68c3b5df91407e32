//! The policy, tested through the whole scheduler in virtual time.

mod invariants;
mod rules;
mod story;
mod upsets;
