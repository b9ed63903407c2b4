//! Finds each item of a list again in the list's next revision, where it may have been moved or edited.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use itertools::iproduct;
use serde_json::Value;

use crate::model::pair::{Pair, Side};

/// With more possible pairs than this, only equal items are paired.
const MOST_PAIRS: usize = 1 << 22;

/// An item's index on each side that has it.
pub type Indexes = Pair<Option<usize>>;

/// How many of two mappings' entries are equal. One that tells items apart, such as a name, counts for two.
fn likeness(items: Pair<&Value>) -> usize {
    let equal = items.before.as_object().into_iter().flatten().filter(|(key, value)| items.after[key] == **value);
    equal.map(|(key, _)| if ["name", "matches", "listeners"].contains(&key.as_str()) { 2 } else { 1 }).sum()
}

/// Pairs the equal items, and then the most alike of the others. `may_pair` gets the indexes of two unequal items and
/// their likeness, and says whether they can be the same item.
pub fn align(lists: Pair<&[&Value]>, may_pair: impl Fn(Pair<usize>, usize) -> bool) -> Vec<Indexes> {
    let mut unpaired = lists.map(|list| BTreeSet::from_iter(0..list.len()));
    let mut pairs = take_pairs(equal_items(lists), &mut unpaired);
    if unpaired.before.len() * unpaired.after.len() <= MOST_PAIRS {
        let likeness = |indexes: Pair<usize>| likeness(Pair::from_fn(|side| lists[side][indexes[side]]));
        let all = iproduct!(&unpaired.before, &unpaired.after).map(|(before, after)| Pair::new(*before, *after));
        let mut candidates: Vec<Pair<usize>> = all.filter(|indexes| may_pair(*indexes, likeness(*indexes))).collect();
        candidates.sort_by_cached_key(|indexes| Reverse(likeness(*indexes)));
        pairs.extend(take_pairs(candidates, &mut unpaired));
    }
    for side in Side::BOTH {
        pairs.extend(unpaired[side].iter().map(|index| Pair::only(side, *index)));
    }
    pairs
}

/// For two JSON lists. Items with nothing in common are the same only if they have the same index.
pub fn align_items(lists: Pair<&Value>) -> Vec<Indexes> {
    let items = lists.map(|list| Vec::from_iter(list.as_array().into_iter().flatten()));
    align(items.as_ref().map(Vec::as_slice), |indexes, likeness| likeness > 0 || !indexes.differs())
}

fn equal_items(lists: Pair<&[&Value]>) -> Vec<Pair<usize>> {
    let mut later = HashMap::<&Value, Vec<usize>>::new();
    for (index, item) in lists.after.iter().enumerate().rev() {
        later.entry(item).or_default().push(index);
    }
    lists
        .before
        .iter()
        .enumerate()
        .filter_map(|(index, item)| Some(Pair::new(index, later.get_mut(item)?.pop()?)))
        .collect()
}

/// Takes, in order, each candidate of which neither item is paired yet.
fn take_pairs(candidates: Vec<Pair<usize>>, unpaired: &mut Pair<BTreeSet<usize>>) -> Vec<Indexes> {
    let mut pairs = Vec::new();
    for candidate in candidates {
        if unpaired.before.contains(&candidate.before) && unpaired.after.remove(&candidate.after) {
            unpaired.before.remove(&candidate.before);
            pairs.push(candidate.map(Some));
        }
    }
    pairs
}
