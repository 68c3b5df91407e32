//! What a caller is told.

mod plan;
mod reason;
mod refusal;

pub use self::{plan::*, reason::*, refusal::*};
