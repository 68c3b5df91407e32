//! The policy, tested through the whole scheduler in virtual time.

mod invariants;
mod promotion;
mod rules;
mod story;
mod upsets;
