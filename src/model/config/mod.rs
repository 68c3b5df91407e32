//! The configuration file.

mod cluster;
mod settings;

pub use self::{cluster::*, settings::*};
