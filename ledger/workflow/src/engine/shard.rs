//! Splits a run between machines that do not talk to each other: each works out the same partition.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::str::FromStr;

use ledger_schemas::Shard;

use super::Error;

/// Which part of the work to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShardChoice {
    /// The one that the scheduler's variables give.
    Auto,
    /// This one, from 0, of this many.
    Of(u32, u32),
}

impl FromStr for ShardChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text
            .split_once('/')
            .map(|(index, count)| (index.parse(), count.parse()))
        {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self::Of(index, count)),
            _ if text == "auto" => Ok(Self::Auto),
            _ => Err("give auto, or I/N with I from 0 to N-1"),
        }
    }
}

impl ShardChoice {
    /// `whole` names all the work, of which this is a shard.
    pub(super) fn resolve(self, whole: String) -> Result<Shard, Error> {
        let (index, count) = match self {
            Self::Of(index, count) => (index, count),
            Self::Auto => ledger_probe::scheduler_shard()
                .map(|shard| (shard.index, shard.count))
                .ok_or(Error::NoScheduler)?,
        };
        Ok(Shard {
            index,
            count,
            whole: Some(whole),
        })
    }
}

/// The items of one shard, in their order. The costliest is dealt first, and each goes to the shard with the least.
pub(super) fn take<T>(items: Vec<T>, shard: &Shard, cost: impl Fn(&T) -> usize) -> Vec<T> {
    let mut order: Vec<_> = items
        .iter()
        .map(|item| Reverse(cost(item).max(1)))
        .zip(0..items.len())
        .collect();
    order.sort_unstable();
    let mut loads: BinaryHeap<_> = (0..shard.count)
        .take(items.len())
        .map(|shard| Reverse((0, shard)))
        .collect();
    let mut is_ours = vec![false; items.len()];
    for (Reverse(cost), item) in order {
        if let Some(mut lightest) = loads.peek_mut() {
            lightest.0.0 += cost;
            is_ours[item] = lightest.0.1 == shard.index;
        }
    }
    items
        .into_iter()
        .zip(is_ours)
        .filter_map(|(item, is_ours)| is_ours.then_some(item))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_cover_the_whole_once_and_balance_tokens_not_rows() {
        let costs = vec![1, 90, 2, 30, 31, 3, 29, 44, 40];
        let shard = |index| {
            take(
                costs.clone(),
                &Shard {
                    index,
                    count: 3,
                    whole: None,
                },
                |&cost| cost,
            )
        };
        let shards = [0, 1, 2].map(shard);
        assert_eq!(shards[0], [90]);
        assert!(
            shards
                .iter()
                .all(|shard| shard.iter().sum::<usize>().abs_diff(90) <= 10)
        );
        let (mut all, mut sorted) = (shards.concat(), costs.clone());
        all.sort_unstable();
        sorted.sort_unstable();
        assert_eq!(all, sorted);
    }
}
