//! Choosing the tasks to show when there are more than fit. It costs the same however many there are.

use anyhow::Result;

use super::{
    client::Client,
    ls::request,
    output::{self, joined},
};
use crate::{
    model::{Counts, Owner, State},
    protocol::api::{ListQuery, TaskPage, TaskView},
};

#[derive(Clone, Copy)]
pub struct Room {
    pub rows: usize,
    /// The most to show of a group that cannot be shown whole.
    sample: usize,
}

impl Room {
    pub fn exactly(rows: usize) -> Self {
        Self { rows, sample: rows }
    }

    /// What is left of the terminal beside `taken` lines, a header, a footer and the next prompt.
    pub fn for_a_glance(taken: usize) -> Self {
        const WITHOUT_TERMINAL: usize = 100;
        let on_terminal = |(_, rows): (_, usize)| Self { rows: rows.saturating_sub(taken + 4).max(8), sample: 8 };
        output::screen().map_or(Self::exactly(WITHOUT_TERMINAL), on_terminal)
    }
}

/// Of the tasks that match: what needs attention, what runs, what is to come and, in the room that is left, what
/// ended last. The counts are of all that match. With `concerned`, only that owner's tasks need attention.
pub fn overview(
    client: &Client,
    query: &ListQuery,
    room: Room,
    concerned: Option<&Owner>,
) -> Result<(Vec<TaskView>, Counts)> {
    use State::*;
    let mut counts = Counts::default();
    let mut groups = Vec::new();
    for (states, reverse, owner) in [
        (&[Failed][..], true, concerned),
        (&[Blocked, Held], false, concerned),
        (&[Running, Paused], false, None),
        (&[Queued], false, None),
        (&[Waiting], false, None),
        (&[Succeeded, Cancelled], true, None),
    ] {
        let wanted =
            states.iter().filter(|state| query.state.as_ref().is_none_or(|names| names.contains(state.name())));
        let (state, owner) = (Some(joined(wanted, ",")), owner.map(Owner::to_string).or(query.owner.clone()));
        let query = ListQuery { state, owner, reverse, ..query.clone() };
        // One more than fits tells whether the group is whole.
        let (tasks, found) = fetch(client, query.clone(), room.rows + 1)?;
        states.iter().for_each(|state| counts.0[*state as usize] = found[*state]);
        groups.push((query, tasks));
    }

    let sizes: Vec<_> = groups.iter().map(|(_, tasks)| tasks.len()).collect();
    let mut shown = Vec::new();
    for ((query, mut tasks), share) in groups.into_iter().zip(shares(&sizes, room)) {
        // The end of a long queue is where the task that was just added is.
        let from_end = if tasks.len() > share && !query.reverse { share / 2 } else { 0 };
        tasks.truncate(share - from_end);
        let (newest, _) = fetch(client, ListQuery { reverse: true, ..query }, from_end)?;
        let last = tasks.last().map(|task| task.id);
        shown.extend(tasks.into_iter().chain(newest.into_iter().rev().filter(|task| Some(task.id) > last)));
    }
    Ok((shown, counts))
}

/// Groups take rows in turn, so that a long one hides no other. The last gets only what is left.
fn shares(sizes: &[usize], room: Room) -> Vec<usize> {
    let (mut shares, last) = (vec![0; sizes.len()], sizes.len() - 1);
    let turns = (0..room.rows).flat_map(|round| (0..last).filter(move |group| sizes[*group] > round));
    turns.take(room.rows).for_each(|group| shares[group] += 1);
    let sampled = |share: usize, size| if share < size { share.min(room.sample) } else { share };
    shares.iter_mut().zip(sizes).for_each(|(share, size)| *share = sampled(*share, *size));
    shares[last] = sampled(sizes[last].min(room.rows - shares.iter().sum::<usize>()), sizes[last]);
    shares
}

/// The first `wanted` that match, and the counts of them all.
fn fetch(client: &Client, mut query: ListQuery, wanted: usize) -> Result<(Vec<TaskView>, Counts)> {
    let (mut tasks, mut counts) = (Vec::new(), Counts::default());
    // A search gives short pages.
    while tasks.len() < wanted && query.state.as_deref() != Some("") {
        query.limit = Some((wanted - tasks.len()).min(super::ls::PAGE));
        let page: TaskPage = client.fetch(&request(&query))?;
        tasks.extend(page.tasks);
        (counts, query.cursor) = (page.counts, page.next);
        if query.cursor.is_none() {
            break;
        }
    }
    Ok((tasks, counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_shown_whole_or_as_a_sample() {
        let room = Room { rows: 30, sample: 8 };
        assert_eq!(shares(&[1, 20, 5], room), [1, 20, 5]);
        assert_eq!(shares(&[1, 31, 31], room), [1, 8, 8]);
        assert_eq!(shares(&[31, 31, 2, 31], Room::exactly(10)), [4, 4, 2, 0]);
    }
}
