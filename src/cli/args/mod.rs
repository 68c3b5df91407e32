//! Arguments that several commands share, and what a submission takes from its shell.

pub mod fields;
pub mod filter;
pub mod input;
pub mod origin;
pub mod process_limits;
