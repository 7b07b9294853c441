//! Which sets of changes to try, so that few runs find a smallest set that turns A into B.
//!
//! The search halves a list for the shortest prefix that gives B. That prefix's last change is needed, so it is kept,
//! and the search goes on among those before it. `k` culprits of `n` changes thus take about `k log2 n` runs.

use std::collections::BTreeMap;

use ledger_schemas::Likeness;
use ledger_verify::Conclusion;

/// Where more changes than this are each needed only for the command to run, not every pair of them is tried.
const MOST_PAIRED: usize = 6;

/// Runs the command.
pub(super) trait Trials {
    type Error;

    /// Runs A with the changes at `set`, which is sorted.
    fn run(&mut self, set: &[usize]) -> Result<Likeness, Self::Error>;

    /// Whether the last two trials gave one result.
    fn last_two_agree(&mut self) -> bool;
}

/// Searches `count` changes, of which the first `likely` are the likeliest to matter.
pub(super) fn search<T: Trials>(
    trials: &mut T,
    count: usize,
    likely: usize,
) -> Result<Conclusion, T::Error> {
    let mut search = Search {
        trials,
        known: BTreeMap::new(),
        likely,
    };
    match search.run((0..count).collect()) {
        Ok(conclusion) | Err(Stop::Concluded(conclusion)) => Ok(conclusion),
        Err(Stop::Failed(error)) => Err(error),
    }
}

/// Why a search ends early.
enum Stop<E> {
    Concluded(Conclusion),
    Failed(E),
}

struct Search<'a, T> {
    trials: &'a mut T,
    /// What each set that was tried gave.
    known: BTreeMap<Vec<usize>, Likeness>,
    likely: usize,
}

impl<T: Trials> Search<'_, T> {
    fn run(&mut self, all: Vec<usize>) -> Result<Conclusion, Stop<T::Error>> {
        self.reproduce(&[], Likeness::A)?;
        self.reproduce(&all, Likeness::B)?;
        let needed = self.gather(&all)?;
        let needed = self.trim(needed)?;

        // A result that comes by chance can lead a search anywhere, but will seldom bear out its answer.
        self.try_again(&needed)?;
        let others = without(&all, &needed);
        let rest = self.try_once(&others)?;
        if rest == Likeness::B {
            self.try_again(&others)?;
        }
        self.try_again(&[])?;

        let mut culprits = Vec::new();
        for &change in &needed {
            culprits.push((change, self.try_once(&without(&needed, &[change]))?));
        }
        Ok(Conclusion::Found { culprits, rest })
    }

    /// Checks that `set` gives `wanted`. If it does not, a second run tells chance from something unrestored.
    fn reproduce(&mut self, set: &[usize], wanted: Likeness) -> Result<(), Stop<T::Error>> {
        let gave = self.try_again(set)?;
        if gave == wanted {
            return Ok(());
        }
        if gave != Likeness::Failed {
            self.try_again(set)?;
            if !self.trials.last_two_agree() {
                return Err(Stop::Concluded(Conclusion::DoesNotRepeat));
            }
        }
        Err(Stop::Concluded(Conclusion::NotReproduced))
    }

    /// Some of `all` that give B, as `all` does.
    fn gather(&mut self, all: &[usize]) -> Result<Vec<usize>, Stop<T::Error>> {
        let (mut needed, mut open) = (Vec::new(), all);
        // `needed` with all of `open` gives B, so `open` is not empty here.
        while self.try_once(&needed)? != Likeness::B {
            let (mut too_short, mut enough) = (0, open.len());
            while enough - too_short > 1 {
                let length = self.next_length(too_short, enough);
                if self.try_once(&[&open[..length], &needed].concat())? == Likeness::B {
                    enough = length;
                } else {
                    too_short = length;
                }
            }
            needed.insert(0, open[enough - 1]);
            open = &open[..enough - 1];
        }
        Ok(needed)
    }

    /// The middle of two lengths. If the likely changes are a small part of a long list, they are tried alone first.
    fn next_length(&self, too_short: usize, enough: usize) -> usize {
        const LONG_LIST: usize = 32;
        let is_small_part = enough > LONG_LIST && (1..enough / 2).contains(&self.likely);
        if too_short == 0 && is_small_part {
            self.likely
        } else {
            too_short.midpoint(enough)
        }
    }

    /// Drops from `needed` whatever it can do without.
    fn trim(&mut self, mut needed: Vec<usize>) -> Result<Vec<usize>, Stop<T::Error>> {
        while let Some(spare) = self.spare(&needed)? {
            needed = without(&needed, &spare);
        }
        Ok(needed)
    }

    /// Some changes without which `needed` still gives B.
    fn spare(&mut self, needed: &[usize]) -> Result<Option<Vec<usize>>, Stop<T::Error>> {
        let mut tied = Vec::new();
        for &change in needed {
            match self.try_once(&without(needed, &[change]))? {
                Likeness::B => return Ok(Some(vec![change])),
                Likeness::Failed => tied.push(change),
                Likeness::A | Likeness::Neither => {}
            }
        }
        // A function that was renamed in two files crashes with either alone, and matters with neither.
        let mut groups = vec![tied.clone()];
        if tied.len() <= MOST_PAIRED {
            for (at, &first) in tied.iter().enumerate() {
                groups.extend(tied[at + 1..].iter().map(|&second| vec![first, second]));
                groups.push(without(&tied, &[first]));
            }
        }
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            if self.try_once(&without(needed, &group))? == Likeness::B {
                return Ok(Some(group));
            }
        }
        Ok(None)
    }

    /// What `set` gives, which is run only if it has not been.
    fn try_once(&mut self, set: &[usize]) -> Result<Likeness, Stop<T::Error>> {
        match self.known.get(set) {
            Some(&gave) => Ok(gave),
            None => self.try_again(set),
        }
    }

    /// Runs `set`, which must give what it gave before.
    fn try_again(&mut self, set: &[usize]) -> Result<Likeness, Stop<T::Error>> {
        let gave = self.trials.run(set).map_err(Stop::Failed)?;
        match self.known.insert(set.to_vec(), gave) {
            Some(before) if before != gave => Err(Stop::Concluded(Conclusion::DoesNotRepeat)),
            _ => Ok(gave),
        }
    }
}

fn without(set: &[usize], dropped: &[usize]) -> Vec<usize> {
    let is_kept = |change: &&usize| !dropped.contains(change);
    set.iter().filter(is_kept).copied().collect()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    struct Model<F> {
        gives: F,
        runs: usize,
    }

    impl<F: FnMut(&[usize]) -> Likeness> Trials for Model<F> {
        type Error = Infallible;

        fn run(&mut self, set: &[usize]) -> Result<Likeness, Infallible> {
            assert!(set.is_sorted());
            self.runs += 1;
            Ok((self.gives)(set))
        }

        fn last_two_agree(&mut self) -> bool {
            true
        }
    }

    /// The culprits, and the number of runs.
    fn find(
        count: usize,
        likely: usize,
        gives: impl FnMut(&[usize]) -> Likeness,
    ) -> (Vec<usize>, usize) {
        let mut model = Model { gives, runs: 0 };
        let Ok(conclusion) = search(&mut model, count, likely);
        let culprits = match conclusion {
            Conclusion::Found { culprits, .. } => culprits,
            _ => Vec::new(),
        };
        let indices = culprits.into_iter().map(|(index, _)| index).collect();
        (indices, model.runs)
    }

    fn needs(culprits: &[usize], set: &[usize]) -> Likeness {
        if culprits.iter().all(|culprit| set.contains(culprit)) {
            Likeness::B
        } else {
            Likeness::A
        }
    }

    #[test]
    fn any_one_of_24_takes_at_most_11_runs_and_any_pair_18() {
        for first in 0..24 {
            let (found, runs) = find(24, 24, |set| needs(&[first], set));
            assert!(found == [first] && runs <= 11, "{first}: {runs}");
            for second in first + 1..24 {
                let pair = [first, second];
                let (found, runs) = find(24, 24, |set| needs(&pair, set));
                assert!(found == pair && runs <= 18, "{pair:?}: {runs}");
            }
        }
    }

    #[test]
    fn files_that_did_not_run_cost_one_run_and_are_still_searched() {
        let (found, runs) = find(5000, 4, |set| needs(&[2], set));
        assert!(found == [2] && runs <= 9, "{runs}");
        assert_eq!(find(5000, 4, |set| needs(&[2, 4321], set)).0, [2, 4321]);
    }

    #[test]
    fn changes_that_only_work_together_are_not_blamed() {
        for culprit in 0..12 {
            for tied in [[0, 11], [3, 7], [5, 6]] {
                let gives = |set: &[usize]| match tied.map(|change| set.contains(&change)) {
                    [true, false] | [false, true] => Likeness::Failed,
                    _ => needs(&[culprit], set),
                };
                let wanted = if tied.contains(&culprit) {
                    tied.to_vec()
                } else {
                    vec![culprit]
                };
                assert_eq!(find(12, 12, gives).0, wanted);
            }
        }
    }

    #[test]
    fn a_result_that_alternates_gets_no_culprit() {
        for count in 0..40 {
            let mut turns = [Likeness::A, Likeness::B].into_iter().cycle();
            let (found, _) = find(count, count, |_| turns.next().unwrap());
            assert!(found.is_empty(), "{count}: {found:?}");
        }
    }
}
