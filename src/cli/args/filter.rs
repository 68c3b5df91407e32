//! The flags that pick tasks, for `ls` and for the commands that change many at once.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{
    cli::render::output::joined,
    model::{Id, Queue, Selection, State},
    protocol::api::{Alteration, ListQuery},
};

const HEADING: &str = "Which tasks";

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Filter {
    /// In one of these states
    #[arg(long, short, value_delimiter = ',', help_heading = HEADING)]
    #[arg(value_parser = PossibleValuesParser::new(State::ALL.map(State::name)).try_map(|name| name.parse::<State>()))]
    state: Vec<State>,
    /// In one of these queues
    #[arg(long, value_delimiter = ',', help_heading = HEADING)]
    #[arg(value_parser = PossibleValuesParser::new(Queue::ALL.map(Queue::name)).try_map(|name| name.parse::<Queue>()))]
    queue: Vec<Queue>,
    /// Of this job
    #[arg(long, value_name = "ID", help_heading = HEADING)]
    job: Option<Id>,
    /// Of this user
    #[arg(long, value_name = "USER", help_heading = HEADING)]
    owner: Option<String>,
    /// That ran out of tolerance
    #[arg(long, help_heading = HEADING)]
    late: bool,
    /// With this text in their name or command
    #[arg(long, value_name = "TEXT", help_heading = HEADING)]
    search: Option<String>,
}

impl Filter {
    pub fn query(self) -> ListQuery {
        let list = |names: String| Some(names).filter(|names| !names.is_empty());
        ListQuery {
            state: list(joined(self.state, ",")),
            queue: list(joined(self.queue, ",")),
            job: self.job,
            owner: self.owner,
            late: self.late,
            search: self.search,
            ..ListQuery::default()
        }
    }
}

// Ids, a filter or both, but never everything by accident.
#[derive(Debug, clap::Args)]
pub struct Targets {
    /// Tasks, and jobs for all their tasks
    #[arg(value_name = "ID", conflicts_with = "job")]
    #[arg(required_unless_present_any = ["all", "state", "queue", "job", "owner", "late", "search"])]
    ids: Vec<Id>,
    /// Every task of yours that it applies to
    #[arg(long, short, conflicts_with = "ids", help_heading = HEADING)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

impl Targets {
    pub fn alteration(self) -> Alteration {
        let Filter { state, queue, job, owner, late, search } = self.filter;
        let ids = self.ids.into_iter().chain(job).collect();
        let select = Selection { ids, states: state, queues: queue, owner: owner.as_deref().map(Into::into), late };
        Alteration { select, search, set: None }
    }
}
