//! Choosing the tasks to show when there are more than fit. It costs the same however many there are.

use std::collections::HashSet;

use anyhow::Result;

use super::{output, output::joined};
use crate::{
    cli::{
        client::Client,
        commands::ls::{USUAL_ROWS, each_page},
    },
    model::{Counts, Owner, State},
    protocol::api::{ListQuery, TaskView},
};

#[derive(Clone, Copy)]
pub struct RowLimit {
    pub rows: usize,
    /// The most to show of a group that cannot be shown whole.
    sample: usize,
}

impl RowLimit {
    pub fn exactly(rows: usize) -> Self {
        Self { rows, sample: rows }
    }

    /// What is left of the terminal beside `taken` lines, a header, a footer and the next prompt.
    pub fn for_terminal(taken: usize) -> Self {
        let on_terminal = |(_, rows): (_, usize)| Self { rows: rows.saturating_sub(taken + 4).max(8), sample: 8 };
        output::screen().map_or(Self::exactly(USUAL_ROWS), on_terminal)
    }
}

struct Group {
    place: usize,
    query: ListQuery,
    tasks: Vec<TaskView>,
    is_whole: bool,
    found: Counts,
}

/// Of the tasks that match: what needs attention, what runs, what is to come and, in the room that is left, what
/// ended last. The counts are of all that match. With `concerned`, only that owner's tasks need attention.
pub fn overview(
    client: &Client,
    query: &ListQuery,
    room: RowLimit,
    concerned: Option<&Owner>,
) -> Result<(Vec<TaskView>, Counts)> {
    use State::*;
    let mut groups = Vec::new();
    // Groups are fetched in the order in which tasks pass through them, so that none slips by. `place` is in the list.
    for (place, states, reverse, owner) in [
        (4, &[Waiting][..], false, None),
        (1, &[Blocked, Held], false, concerned),
        (3, &[Queued], false, None),
        (2, &[Running, Paused], false, None),
        (0, &[Failed], true, concerned),
        (5, &[Succeeded, Cancelled], true, None),
    ] {
        let wanted =
            states.iter().filter(|state| query.state.as_ref().is_none_or(|names| names.contains(state.name())));
        let (state, owner) = (Some(joined(wanted, ",")), owner.map(Owner::to_string).or(query.owner.clone()));
        let query = ListQuery { state, owner, reverse, ..query.clone() };
        // One more than fits tells whether the group is whole.
        let (tasks, found) = fetch(client, query.clone(), room.rows + 1)?;
        groups.push(Group { place, query, is_whole: tasks.len() <= room.rows, tasks, found });
    }

    // A task that moved on between two requests is listed, and counted, as it was seen last.
    let (mut seen, mut counts) = (HashSet::new(), Counts::default());
    for Group { tasks, found, is_whole, .. } in groups.iter_mut().rev() {
        tasks.retain(|task| seen.insert(task.id));
        match is_whole {
            true => tasks.iter().for_each(|task| counts.0[task.state as usize] += 1),
            false => State::ALL.into_iter().for_each(|state| counts.0[state as usize] += found[state]),
        }
    }
    groups.sort_by_key(|group| group.place);

    let sizes: Vec<_> = groups.iter().map(|group| group.tasks.len()).collect();
    let mut shown = Vec::new();
    for (Group { query, mut tasks, .. }, share) in groups.into_iter().zip(shares(&sizes, room)) {
        // The end of a long queue is where the task that was just added is.
        let from_end = if tasks.len() > share && !query.reverse { share / 2 } else { 0 };
        tasks.truncate(share - from_end);
        let (newest, _) = fetch(client, ListQuery { reverse: true, ..query }, from_end)?;
        let last = tasks.last().map(|task| task.id);
        shown.extend(tasks.into_iter().chain(newest.into_iter().rev().filter(|task| Some(task.id) > last)));
    }
    seen.clear();
    shown.retain(|task| seen.insert(task.id));
    Ok((shown, counts))
}

/// Groups take rows in turn, so that a long one hides no other. The last gets only what is left.
fn shares(sizes: &[usize], room: RowLimit) -> Vec<usize> {
    let (mut shares, last) = (vec![0; sizes.len()], sizes.len() - 1);
    let turns = (0..room.rows).flat_map(|round| (0..last).filter(move |group| sizes[*group] > round));
    turns.take(room.rows).for_each(|group| shares[group] += 1);
    let sampled = |share: usize, size| if share < size { share.min(room.sample) } else { share };
    shares.iter_mut().zip(sizes).for_each(|(share, size)| *share = sampled(*share, *size));
    shares[last] = sampled(sizes[last].min(room.rows - shares.iter().sum::<usize>()), sizes[last]);
    shares
}

/// The first `wanted` that match, and the counts of them all.
fn fetch(client: &Client, query: ListQuery, wanted: usize) -> Result<(Vec<TaskView>, Counts)> {
    let (mut tasks, mut counts) = (Vec::new(), Counts::default());
    if query.state.as_deref() != Some("") {
        each_page(client, ListQuery { limit: Some(wanted), ..query }, |_, page| {
            tasks.extend_from_slice(&page.tasks);
            counts = page.counts;
            Ok(())
        })?;
    }
    Ok((tasks, counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_shown_whole_or_as_a_sample() {
        let room = RowLimit { rows: 30, sample: 8 };
        assert_eq!(shares(&[1, 20, 5], room), [1, 20, 5]);
        assert_eq!(shares(&[1, 31, 31], room), [1, 8, 8]);
        assert_eq!(shares(&[31, 31, 2, 31], RowLimit::exactly(10)), [4, 4, 2, 0]);
    }
}
