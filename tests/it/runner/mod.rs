//! The runner on its own, through its protocol.

mod crowding;
mod hung_mount;
mod leftovers;
mod measuring;
mod obstacles;
mod output;
mod recovery;
mod released;
mod rig;
mod starting;
mod throttling;
mod trees;
