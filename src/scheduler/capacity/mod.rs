//! Who holds what: the nodes and their budgets, and the owners and their shares.

pub mod demand;
pub mod load;
pub mod nodes;
pub mod shares;

use std::collections::BTreeSet;

pub fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
