//! An attached task's place in a shell pipeline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The pipes of an attached task's client. Any number may stand for a pipe, as long as the clients agree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Pipes {
    /// The pipe that the task reads, and those further up the pipeline.
    pub inputs: Vec<u64>,
    /// The pipes that its output goes to.
    pub outputs: Vec<u64>,
    /// There is nothing to read yet.
    pub is_input_empty: bool,
    /// Nothing has taken its output for a while.
    pub is_output_full: bool,
}

impl Pipes {
    /// The most inputs, and the most outputs.
    pub const MOST: usize = 64;
}
