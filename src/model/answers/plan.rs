//! How a job is expected to go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// Names by depth in the graph. Tasks do not wait for their wave: each starts when its own dependencies end.
    pub waves: Vec<Vec<String>>,
    pub critical_path: Vec<String>,
    pub makespan_seconds: f64,
    /// In written order.
    pub tasks: Vec<PlannedTask>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedTask {
    /// Its name or, without one, its command.
    pub name: String,
    /// Indexes into the plan's tasks.
    pub after: Vec<u32>,
    pub after_any: Vec<u32>,
    pub wave: u32,
    pub critical: bool,
    pub start_seconds: f64,
    pub estimate_seconds: f64,
    /// Its run time is neither stated nor learned.
    pub guessed: bool,
}
