//! The runner on its own, through its protocol.

mod output;
mod recovery;
mod rig;
mod starting;
mod trees;
