//! `bisect`: A's command again with some of B's changes, down to those that matter.
//!
//! Each trial gets a scratch tree of its own, and is judged and forgotten: the ledger and the checkout are only read.

mod arguments;
mod changes;
mod search;

use ledger_probe::git::Worktree;
use ledger_record::wrapper::Wrapper;
use ledger_schemas::{
    BisectReport, Change, Fact, Finding, Group, Likeness, Progress, Run, Status, Trial,
};
use ledger_verify::render::counted;
use ledger_verify::{Conclusion, Observed, Options, Referee, Search, compare, conclude};

use self::changes::{Changes, Edit};
use crate::record::{self, try_out};
use crate::rerun::{Plan, RerunError};
use crate::sync::{Environment, Packages};
use crate::{Error, Project};

/// The runs that check the two ends, that try a culprit alone, and that confirm it.
const RUNS_BESIDE_HALVING: u32 = 6;

/// A search that is ready to be shown to the user, and then run.
pub struct Bisection<'a> {
    project: &'a Project,
    runs: [&'a Run; 2],
    plans: [Plan<'a>; 2],
    options: &'a Options<'a>,
    /// An error is the reason why there is nothing to search for.
    referee: Result<Referee<'a>, String>,
    /// B's tree, from which trials take files.
    source: Worktree,
    /// A's and B's, under `--sync`.
    packages: Option<[Packages; 2]>,
    changes: Changes,
    findings: Vec<Finding>,
}

impl<'a> Bisection<'a> {
    /// Restores the trees of two runs and lists their changes, without running any of their code.
    pub fn new(
        project: &'a Project,
        runs: [&'a Run; 2],
        sync: bool,
        options: &'a Options<'a>,
    ) -> Result<Self, RerunError> {
        let [a, b] = runs;
        let plans = [Plan::new(a)?, Plan::new(b)?];
        let trees = [
            restore_a(project, &plans[0], runs)?,
            plans[1].restore(project)?,
        ];
        let packages = if sync {
            Some([Packages::of(a, &trees[0])?, Packages::of(b, &trees[1])?])
        } else {
            None
        };
        let changes = Changes::between(
            runs,
            plans.each_ref().map(Plan::setup),
            trees.each_ref(),
            packages.as_ref().map(<[Packages; 2]>::each_ref),
            &options.classes,
        )
        .map_err(Error::io("compare the two restored trees"))?;

        let mut findings = Vec::new();
        for (letter, (run, tree)) in ["A", "B"].into_iter().zip(runs.iter().zip(&trees)) {
            for note in tree.notes() {
                findings.push(Finding::warning(
                    "not-restored",
                    format!("{letter}: {note}"),
                ));
            }
            if let Some(reason) = run.manifest.capture_failures.first() {
                let message = format!("{letter}: only what was captured is compared ({reason})");
                findings.push(Finding::warning("capture-failed", message));
            }
        }
        let [_, source] = trees;
        Ok(Self {
            project,
            runs,
            plans,
            options,
            referee: Referee::new(a, b, options),
            source,
            packages,
            changes,
            findings,
        })
    }

    /// Whether the search would run any command.
    pub fn needs_trials(&self) -> bool {
        self.referee.is_ok()
    }

    /// The changes that the trials can make.
    pub fn changes(&self) -> &[Change] {
        &self.changes.shown
    }

    /// The most runs that it takes to find a single culprit.
    pub fn runs_for_one_culprit(&self) -> u32 {
        self.changes().len().next_power_of_two().ilog2() + RUNS_BESIDE_HALVING
    }

    /// The plans of A and of B.
    pub fn plans(&self) -> &[Plan<'a>; 2] {
        &self.plans
    }

    /// Runs the trials.
    pub fn run(mut self, progress: &dyn Progress) -> Result<BisectReport, RerunError> {
        let mut findings = std::mem::take(&mut self.findings);
        let (conclusion, trials, is_exact) =
            match std::mem::replace(&mut self.referee, Err(String::new())) {
                Err(reason) => (Conclusion::NoDifference(reason), Vec::new(), false),
                Ok(referee) => {
                    let mut bench = Bench {
                        bisection: &self,
                        referee,
                        progress,
                        wrapper: Wrapper::default(),
                        trials: Vec::new(),
                        last_two: [None, None],
                        findings: &mut findings,
                    };
                    let (count, likely) = (self.changes.edits.len(), self.changes.likely);
                    let conclusion = search::search(&mut bench, count, likely)?;
                    (conclusion, bench.trials, bench.referee.is_exact())
                }
            };
        let search = Search {
            changes: self.changes.shown,
            trials,
            conclusion,
            is_exact,
            is_synced: self.packages.is_some(),
            findings,
        };
        let [a, b] = self.runs;
        Ok(conclude(compare(a, b, self.options), search))
    }

    /// A's tree and environment, with `edits` made in them.
    fn prepare(&self, edits: &[&Edit]) -> Result<(Worktree, Option<Environment>), RerunError> {
        let tree = restore_a(self.project, &self.plans[0], self.runs)?;
        let (mut packages_of_b, mut python_of_b) = (Vec::new(), false);
        for edit in edits {
            match edit {
                Edit::Package(name) => packages_of_b.push(name.as_str()),
                Edit::Python => python_of_b = true,
                _ => {}
            }
        }
        // A's packages go in while the tree still has A's lock.
        let mut environment = None;
        if let Some([a, b]) = &self.packages {
            let python = if python_of_b { b } else { a };
            let mut built = Environment::create(python, &tree)?;
            built.install_all_but(a, &packages_of_b, &tree)?;
            built.install_only(b, &packages_of_b, &self.source)?;
            built.lend(&[a, b], &tree)?;
            environment = Some(built);
        }

        let unwritable = || Error::io("change the scratch tree");
        tree.make_way_for(&self.source).map_err(unwritable())?;
        for edit in edits {
            if let Edit::File(path) = edit {
                tree.take(&self.source, path).map_err(unwritable())?;
            }
        }
        Ok((tree, environment))
    }
}

/// A's tree, without the untracked files that were made for B. A restored tree is lent whatever git does not hold.
fn restore_a(project: &Project, plan: &Plan, [a, b]: [&Run; 2]) -> Result<Worktree, RerunError> {
    let tree = plan.restore(project)?;
    let began = crate::save::started(a);
    for (name, _) in b.manifest.facts.under(Group::InputFiles) {
        let modified = project.root().join(name).metadata();
        let is_later = modified.and_then(|file| file.modified()).ok() > began;
        let was_unused = matches!(
            a.manifest.facts.get(Group::InputFiles.key(name)),
            Fact::Absent
        );
        if is_later && was_unused {
            tree.withdraw(name)
                .map_err(Error::io("change the scratch tree"))?;
        }
    }
    Ok(tree)
}

/// Runs and judges the trials of one search.
struct Bench<'a, 'b> {
    bisection: &'b Bisection<'a>,
    referee: Referee<'a>,
    progress: &'b dyn Progress,
    /// One for all trials, so that a signal between two of them stops the next.
    wrapper: Wrapper,
    trials: Vec<Trial>,
    last_two: [Option<Observed>; 2],
    findings: &'b mut Vec<Finding>,
}

impl Bench<'_, '_> {
    fn observe(&mut self, set: &[usize]) -> Result<Observed, RerunError> {
        let Bisection {
            project,
            changes,
            runs,
            ..
        } = self.bisection;
        let edits: Vec<&Edit> = set.iter().map(|&index| &changes.edits[index]).collect();
        let (tree, environment) = self.bisection.prepare(&edits)?;
        for note in environment.iter().flat_map(Environment::notes) {
            let finding = Finding::warning("not-restored", note);
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        let setup = changes.setup(&edits);
        let (request, site) = setup.stage(&tree, environment.as_ref())?;
        let draft = record::draft(runs[0].manifest.name.clone(), setup.recipe);
        let observed = try_out(project, &request, site, draft, &mut self.wrapper)?;
        if observed.run.manifest.outcome.status == Status::Cancelled {
            return Err(RerunError::Stopped);
        }
        Ok(observed)
    }
}

impl search::Trials for Bench<'_, '_> {
    type Error = RerunError;

    fn run(&mut self, set: &[usize]) -> Result<Likeness, RerunError> {
        let (number, all) = (self.trials.len() + 1, self.bisection.changes().len());
        let what = format!(
            "run {number}: A with {} of {}",
            set.len(),
            counted(all as u64, "change")
        );
        let mut observed = self.observe(set)?;

        let nearer = usize::from(2 * set.len() > all);
        let (gave, detail) = self.referee.judge(&mut observed, nearer);
        self.progress.note(&format!("{what} {}", gave.phrase()));
        self.trials.push(Trial {
            changes: set.to_vec(),
            gave,
            detail,
        });
        self.last_two = [self.last_two[1].take(), Some(observed)];
        Ok(gave)
    }

    fn last_two_agree(&mut self) -> bool {
        match &mut self.last_two {
            [Some(first), Some(second)] => self.referee.agree(first, second),
            _ => false,
        }
    }
}
