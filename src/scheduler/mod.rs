//! Every decision: what starts, when and why. Pure: time and events go in, and actions come out.

pub mod policy;
