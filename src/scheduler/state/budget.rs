//! How much one step of bulk work may do, so that no step holds the loop for long.

use super::graph::Graph;
use crate::scheduler::CHUNK;

/// Following an edge of the graph costs about a sixteenth of changing a task.
pub const EDGES_PER_TASK: usize = 16;

/// Allows `CHUNK` tasks, or fewer if they have many edges.
pub struct StepBudget {
    tasks: usize,
    /// The value of `Graph::edges_followed` at which the step is over.
    edges: usize,
}

impl StepBudget {
    pub fn new(graph: &Graph) -> Self {
        Self { tasks: CHUNK, edges: graph.edges_followed + CHUNK * EDGES_PER_TASK }
    }

    pub fn has_room(&self, graph: &Graph) -> bool {
        self.tasks > 0 && graph.edges_followed < self.edges
    }

    /// Counts one task, and returns whether there was room for it.
    pub fn take(&mut self, graph: &Graph) -> bool {
        let has_room = self.has_room(graph);
        self.tasks -= usize::from(has_room);
        has_room
    }
}
