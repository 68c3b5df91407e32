//! What a query may see of the loop's state.

use std::sync::Arc;

use super::{Core, watchers::Watchers};
use crate::{
    daemon::{events::Events, metrics::Metrics, runners::Runners},
    model::{Now, Settings},
    scheduler::{Queries, Scheduler},
};

/// All that a query can change is who waits to hear of a task.
pub struct CoreView<'a> {
    pub scheduler: &'a Scheduler,
    pub runners: &'a Runners,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub settings: &'a Arc<Settings>,
    pub watchers: &'a mut Watchers,
    pub now: Now,
}

impl<'a> CoreView<'a> {
    pub fn queries(&self) -> Queries<'a> {
        self.scheduler.queries(self.now)
    }
}

impl Core {
    pub(super) fn view(&mut self) -> CoreView<'_> {
        let Self { scheduler, runners, events, metrics, settings, watchers, now, .. } = self;
        CoreView { scheduler, runners, events, metrics, settings, watchers, now: *now }
    }
}
