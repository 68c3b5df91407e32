//! A map by id for millions of entries. Ids come in runs, so neighbours share a page: an entry then needs neither a
//! key nor a slot in a hash table, and growing never moves more than a page.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use crate::model::Id;

const PAGE: u64 = u64::BITS as u64;

pub struct IdMap<T>(FxHashMap<u64, Page<T>>);

struct Page<T> {
    /// A bit for each id of the page.
    present: u64,
    /// Only of those that are present, in order.
    values: Vec<T>,
}

impl<T> Page<T> {
    /// Where its value is, or else where it would go.
    fn find(&self, id: Id) -> Result<usize, usize> {
        let place = (self.present & (bit(id) - 1)).count_ones() as usize;
        if self.present & bit(id) != 0 { Ok(place) } else { Err(place) }
    }
}

fn bit(id: Id) -> u64 {
    1 << (id.0 % PAGE)
}

impl<T> IdMap<T> {
    pub fn get(&self, id: Id) -> Option<&T> {
        let page = self.0.get(&(id.0 / PAGE))?;
        page.find(id).ok().map(|place| &page.values[place])
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        let page = self.0.get_mut(&(id.0 / PAGE))?;
        page.find(id).ok().map(|place| &mut page.values[place])
    }

    pub fn insert(&mut self, id: Id, value: T) {
        let page = self.0.entry(id.0 / PAGE).or_insert(Page { present: 0, values: Vec::new() });
        match page.find(id) {
            Ok(place) => page.values[place] = value,
            Err(place) => page.values.insert(place, value),
        }
        page.present |= bit(id);
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        let page = self.0.get_mut(&(id.0 / PAGE))?;
        let value = page.values.remove(page.find(id).ok()?);
        page.present &= !bit(id);
        if page.present == 0 {
            self.0.remove(&(id.0 / PAGE));
        } else if page.values.capacity() > 4 * page.values.len() {
            page.values.shrink_to_fit();
        }
        Some(value)
    }

    /// From the lowest up.
    pub fn ids(&self) -> Vec<Id> {
        let mut pages = Vec::from_iter(self.0.iter().map(|(number, page)| (number * PAGE, page.present)));
        pages.sort_unstable();
        let ids_of =
            |(first, present): (u64, u64)| (first..first + PAGE).map(Id).filter(move |id| present & bit(*id) != 0);
        pages.into_iter().flat_map(ids_of).collect()
    }
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Index<Id> for IdMap<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        self.get(id).expect("the id is in the map")
    }
}

impl<T> IndexMut<Id> for IdMap<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.get_mut(id).expect("the id is in the map")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_an_ordinary_map() {
        let (mut ours, mut ordinary, mut random) = (IdMap::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
        for step in 0..20_000 {
            let (id, filling) = (Id(random.u64(..300)), step / 2_000 % 2 == 0);
            if filling == (random.u8(..50) > 0) {
                ours.insert(id, step);
                ordinary.insert(id, step);
            } else {
                assert_eq!(ours.remove(id), ordinary.remove(&id));
            }
            let other = Id(random.u64(..400));
            assert_eq!(ours.get(other), ordinary.get(&other));
            if step % 100 == 0 {
                assert_eq!(ours.ids(), Vec::from_iter(ordinary.keys().copied()));
            }
        }
    }
}
