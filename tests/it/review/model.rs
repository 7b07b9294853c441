//! Random histories in real repositories, against a model that knows the true numbers.
//!
//! Two branches take turns to edit a toy evaluation, to use the ledger well and badly, and to ask for a merge. The truth
//! comes from running the toy on the merged tree. Three things must hold:
//!
//! - after each merge that the gate lets through, the true score is the baseline's, unless someone vouched for those files;
//! - a baseline moves only by a reason that was given for a move from the very baseline that `main` had;
//! - following the gate's advice ends in a pass, and `main` is then green too.

mod toy;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::Value;

use self::toy::{Language, Toy};
use super::team::{Team, advised_commands};

const BASELINE: &str = "runs/baselines/eval.baseline";
const BRANCHES: [&str; 2] = ["left", "right"];
const STEPS: Range<u64> = 2..9;
/// The longest honest way to a pass: restore a record and a baseline, merge, record, and give a reason.
const MOST_ADVICE: usize = 6;

/// SplitMix64, so that a seed means one history for good.
pub struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// What the histories came to, to show that they are not trivial.
#[derive(Debug, Default)]
struct Counts {
    histories: u64,
    merges: u64,
    refusals: u64,
    baseline_moves: u64,
    vouched_drifts: u64,
    advice_followed: u64,
}

struct History<'a> {
    team: Team,
    toy: Toy,
    dice: Dice,
    counts: &'a mut Counts,
    /// Every command so far, for the message of a failure.
    log: Vec<String>,
    branch: &'static str,
    /// The branches that have something to merge.
    with_work: HashSet<&'static str>,
    /// For each reason that was given: the run that was `main`'s baseline, as far as the branch then knew.
    reasons: HashMap<String, String>,
    /// The toy's files, each time that someone vouched.
    vouched: HashSet<String>,
}

/// Each toy, and a repository with its baseline, of which every history gets a copy.
type Starts = [(Toy, Team); 2];

fn starts() -> Starts {
    [Language::Shell, Language::Python].map(|language| {
        let (toy, team) = (Toy(language), Team::empty());
        toy.write(&team);
        // With no upkeep and no sample hooks, a history costs less.
        team.shell("git config maintenance.auto false; rm -rf .git/hooks");
        team.shell(&format!(
            "ci; {}; ledger baseline eval @; ci; git branch right; git checkout -qb left",
            toy.record()
        ));
        (toy, team)
    })
}

impl<'a> History<'a> {
    fn play(seed: u64, starts: &Starts, counts: &'a mut Counts) {
        // Python takes several times as long to start, so it gets only a part of the histories.
        let (toy, start) = &starts[usize::from(seed.is_multiple_of(12))];
        let toy = *toy;
        let mut history = Self {
            team: Team::without_git(),
            toy,
            dice: Dice(seed),
            counts,
            log: vec![format!("# seed {seed}")],
            branch: BRANCHES[0],
            with_work: HashSet::new(),
            reasons: HashMap::new(),
            vouched: HashSet::new(),
        };
        history.must(&format!("cp -R '{}/.' .", start.root().display()));
        history.with_work.insert(history.branch);
        history.edit(&format!("{}; ci", toy.record()));
        history.switch();
        for _ in 0..STEPS.start + history.dice.below(STEPS.end - STEPS.start) {
            history.step();
        }
        // The second to finish is behind its base.
        for _ in BRANCHES {
            history.follow_advice();
            history.switch();
        }
        history.must("git checkout -q main; ledger gate --base HEAD");
        history.counts.histories += 1;
    }

    /// Runs `script`, and returns what it printed if it succeeded.
    fn attempt(&mut self, script: &str) -> Option<String> {
        let output = self.team.try_shell(script);
        self.log.push(format!("{script}  # {:?}", output.code));
        (output.code == Some(0)).then_some(output.stdout)
    }

    #[track_caller]
    fn must(&mut self, script: &str) -> String {
        let output = self.team.try_shell(script);
        self.log.push(script.to_owned());
        self.check(
            output.code == Some(0),
            &format!("{}\n{}", output.stdout, output.stderr),
        );
        output.stdout
    }

    #[track_caller]
    fn check(&self, holds: bool, complaint: &str) {
        assert!(holds, "{complaint}\n{}", self.log.join("\n"));
    }

    fn step(&mut self) {
        let (record, base) = (self.toy.record(), "git merge-base HEAD main");
        let roll = self.dice.below(100);
        match roll {
            71..85 => return self.switch(),
            85.. if self.with_work.contains(self.branch) => return self.ask_for_merge(),
            _ => _ = self.with_work.insert(self.branch),
        }
        match roll {
            0..14 => self.edit("ci"),
            14..32 => self.edit(&format!("{record}; ci")),
            32..40 => {
                self.edit(record);
                self.give_reason("@");
            }
            40..43 => _ = self.must(&format!("{record}; ci")),
            43..47 => _ = self.attempt("ledger export eval --format readouts > ../old.jsonl; ledger import ../old.jsonl --name eval; ci"),
            47..49 => _ = self.attempt("ledger rerun eval --yes || true; ci"),
            49..53 => {
                let run = self.dice.pick(&["@", "@", "@~1", "@~2"]);
                self.give_reason(run);
            }
            53..54 => _ = self.attempt("ledger baseline eval @; ci"),
            54..58 => {
                self.edit("true");
                self.vouched.insert(self.toy.files(&self.team));
                let run = self.dice.pick(&["@", "eval"]);
                self.must(&format!("ledger vouch {run} --reason harmless || true; ci"));
            }
            58..62 => {
                let side = self.dice.pick(&["ours", "theirs"]);
                self.must(&format!("git merge -q --no-edit -X {side} main || git merge --abort"));
            }
            62..65 => _ = self.must("git rebase -q -X theirs main || git rebase --abort"),
            65..67 => _ = self.must("git revert --no-edit HEAD || git reset -q --hard"),
            67..71 => {
                // A revert as people make it once they know that records must stay.
                let (back, what) = (1 + self.dice.below(4), self.dice.pick(&["", "runs/baselines"]));
                let from = self.dice.pick(&["HEAD".to_owned(), format!("$({base})")].each_ref()).clone();
                self.attempt(&format!("git restore --source {from}~{back} -- {} {what}; ci", self.toy.paths()));
            }
            _ => self.edit(&format!("{record}; ci")),
        }
    }

    fn switch(&mut self) {
        self.branch = BRANCHES[usize::from(self.branch == BRANCHES[0])];
        self.must(&format!("git checkout -q {}", self.branch));
    }

    /// Edits the toy or its README, and then runs `then`.
    fn edit(&mut self, then: &str) {
        let edit = self.toy.edit(&self.team, &mut self.dice);
        self.must(&format!("# {edit}\n{then}"));
    }

    fn give_reason(&mut self, run: &str) {
        let reason = format!("move-{}", self.reasons.len());
        let script = format!(
            "git show $(git merge-base HEAD main):{BASELINE}; ledger baseline eval {run} --reason {reason} || true; ci"
        );
        let known = self.must(&script);
        self.reasons.insert(reason, field(&known, "run"));
    }

    fn ask_for_merge(&mut self) {
        let branch = self.branch;
        let gate = match self.dice.below(6) {
            // The base is fetched whole, or as shallow as the branch.
            depth @ (0 | 1) => format!(
                "rm -rf ../clone; git clone -q --template= --depth 1 -b {branch} file://$PWD ../clone; cd ../clone
                git fetch -q {} origin main; ledger gate --base FETCH_HEAD",
                ["", "--depth 1"][depth as usize]
            ),
            _ => "ledger gate --base main".to_owned(),
        };
        match self.attempt(&gate) {
            Some(_) => self.merge(),
            None => self.counts.refusals += 1,
        }
    }

    /// Merges the branch, which the gate has passed, and holds the result to the truth. A new branch takes its name.
    fn merge(&mut self) {
        let branch = self.branch;
        let before = self.must(&format!("git checkout -q main; cat {BASELINE}"));
        let how = self.dice.pick(&["--no-edit", "--squash"]);
        // A conflict in a file that no run uses stops the merge, and is not the gate's concern.
        let Some(printed) = self.attempt(&format!(
            "git merge -q {how} {branch} >&2; ci; ledger export eval --format readouts"
        )) else {
            self.must(&format!(
                "git ls-files --unmerged | grep -q .; git reset -q --hard; git checkout -q {branch}"
            ));
            return;
        };
        self.counts.merges += 1;

        let after = self.team.read(BASELINE);
        if field(&before, "run") != field(&after, "run") {
            let given_for = self.reasons.get(&field(&after, "reason"));
            self.check(
                given_for == Some(&field(&before, "run")),
                "the baseline moved with no reason for that move",
            );
            self.counts.baseline_moves += 1;
        }
        let truth = self.must(self.toy.truth());
        if field(&truth, "logprobs") != field(&printed, "logprobs") {
            let complaint = format!("the gate passed {truth} against the baseline {printed}");
            self.check(
                self.vouched.contains(&self.toy.files(&self.team)),
                &complaint,
            );
            self.counts.vouched_drifts += 1;
        }
        self.with_work.remove(branch);
        self.must(&format!("git checkout -qB {branch}"));
    }

    fn follow_advice(&mut self) {
        if !self.with_work.contains(self.branch) {
            return;
        }
        for _ in 0..=MOST_ADVICE {
            let output = self.team.try_shell("ledger gate --base main --format json");
            if output.code == Some(0) {
                return self.merge();
            }
            self.check(output.code != Some(2), &output.stderr);
            let commands = advised_commands(&output.json());
            self.check(
                !commands.is_empty(),
                &format!("no advice in {}", output.stdout),
            );
            self.counts.refusals += 1;
            self.counts.advice_followed += 1;
            for command in commands {
                self.follow(&command);
            }
        }
        let report = self.team.try_shell("ledger gate --base main").stdout;
        self.check(
            false,
            &format!("the advice does not lead to a pass:\n{report}"),
        );
    }

    fn follow(&mut self, command: &str) {
        if let Some(run) = command.strip_prefix("ledger baseline eval ") {
            self.give_reason(run.split(' ').next().unwrap());
        } else if command.starts_with("git merge") {
            let take_ours = "for f in $(git diff --name-only --diff-filter=U); do git checkout -q --ours $f || true; done";
            self.must(&format!("{command} || {take_ours}; ci"));
        } else {
            self.must(&format!("{command}; ci"));
        }
    }
}

/// The value of `key` in the JSON object `text`, as text.
fn field(text: &str, key: &str) -> String {
    let object: Value =
        serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    object[key]
        .as_str()
        .map_or_else(|| object[key].to_string(), str::to_owned)
}

fn play(seeds: Range<u64>) -> Counts {
    let (starts, mut counts) = (starts(), Counts::default());
    for seed in seeds {
        History::play(seed, &starts, &mut counts);
    }
    counts
}

#[test]
fn random_histories_keep_the_invariant() {
    let counts = play(0..24);
    let is_varied = counts.refusals > 0 && counts.baseline_moves > 0 && counts.advice_followed > 0;
    assert!(is_varied && counts.merges > counts.histories, "{counts:?}");
}

/// `SEEDS=0..2000 cargo test --release --test it many_random_histories -- --ignored --nocapture`
///
/// `LEDGER_UNDER_TEST` may name another binary, such as an older release.
#[test]
#[ignore = "takes many minutes"]
#[expect(clippy::print_stdout, reason = "the counts are what it is run for")]
fn many_random_histories_keep_the_invariant() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..2000".to_owned());
    let (start, end) = seeds.split_once("..").expect("SEEDS is START..END");
    let starts = starts();
    let (mut counts, mut failed) = (Counts::default(), Vec::new());
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            History::play(seed, &starts, &mut counts)
        }));
        failed.extend(played.is_err().then_some(seed));
        if (seed + 1) % 100 == 0 {
            println!("{counts:?}");
        }
    }
    println!("{counts:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
