//! The planner, tested through the whole scheduler in virtual time.

mod events;
mod giving_way;
mod invariants;
mod promotion;
mod restarting;
mod rules;
mod story;
