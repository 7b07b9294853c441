//! Recording again until a run passes.

use super::team::Team;

/// A team whose scores are shifted by whatever `../luck` holds, which no run can see.
fn flaky(policy: &str) -> Team {
    let team = Team::without_baseline(policy);
    team.shift("float(open('../luck').read())");
    team.shell("echo 0 > ../luck; ci; rec; ledger baseline eval @; ci; git checkout -qb work");
    team
}

fn attempt(team: &Team, luck: &str, flags: &str) -> String {
    team.try_shell(&format!(
        "echo {luck} > ../luck; ledger record --name eval {flags} -- python3 -B eval.py"
    ));
    team.json("log", 0)["runs"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_lucky_attempt_does_not_undo_an_unlucky_one() {
    let team = flaky("");
    team.shell("echo '# note' >> eval.py");
    let unlucky = attempt(&team, "-1", "");
    team.fails(&["drift"]);
    team.shell("echo words > README.md; ci");
    let other = attempt(&team, "0", "");
    attempt(&team, "0", "");
    team.fails(&["attempts"]);
    team.gate().says(&unlucky[..12]).says(&other[..12]);
    let attempts = team.json("gate --base main", 1)["runs"][0]["attempts"].clone();
    assert_eq!(
        [&attempts[0]["decision"], &attempts[1]["decision"]],
        ["pass", "fail"]
    );

    team.follow_advice(".");
    assert_eq!(
        team.passes()["runs"][0]["attempts"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_material_change_starts_afresh_and_the_old_failure_is_listed() {
    let team = flaky("");
    let unlucky = attempt(&team, "-1", "");
    team.shell("echo '# mended' >> eval.py");
    attempt(&team, "0", "");
    assert_eq!(
        team.passes()["runs"][0]["superseded"][0]["id"],
        unlucky.as_str()
    );
    team.gate().says(&format!(
        "the superseded run {} had failed (drift",
        &unlucky[..12]
    ));
}

#[test]
fn another_seed_is_no_material_change_unless_it_is_the_baselines() {
    let team = flaky("");
    attempt(&team, "-1", "--seed 1");
    attempt(&team, "0", "--seed 2");
    team.fails(&["attempts"]);
    attempt(&team, "0", "");
    team.passes();
}

#[test]
fn no_later_attempt_or_reason_undoes_a_nan() {
    let team = flaky("");
    attempt(&team, "nan", "");
    attempt(&team, "0", "");
    team.fails(&["non-finite"]);
    team.shell("ledger baseline eval @ --reason flaky");
    team.fails(&["non-finite"]);
}

#[test]
fn a_crash_counts_only_by_the_scores_that_it_left() {
    let team = flaky("");
    attempt(&team, "unreadable", "");
    team.gate().exits(1);
    attempt(&team, "0", "");
    team.passes();

    team.shell("echo '        assert row < int(open(\"../rows\").read())' >> eval.py");
    let cut_short = |luck: &str| {
        team.write("../rows", "5");
        attempt(&team, luck, "");
        team.write("../rows", "99");
        attempt(&team, "0", "");
    };
    cut_short("0");
    team.passes();
    cut_short("-1");
    team.fails(&["attempts"]);
}

#[test]
fn a_limit_holds_for_the_mean_of_the_attempts() {
    let team = Team::empty();
    team.write(
        "ledger.toml",
        "[runs.eval]\nlimits.'result.accuracy' = { min = 0.8 }\n",
    );
    team.write(
        "eval.sh",
        r#"echo "{\"accuracy\": $(cat), \"rows\": [{\"id\": 1, \"logprobs\": [-0.31, -1.27]}]}" > ../out.json"#,
    );
    team.commit("Start");
    let attempt = |accuracy: &str| {
        team.shell(&format!(
            "echo {accuracy} | ledger record --name eval --readout ../out.json -- sh eval.sh"
        ));
    };
    attempt("0.7");
    attempt("0.81");
    team.gate()
        .exits(1)
        .says("a mean of 0.755000 over 2 attempts");
    attempt("0.95");
    team.passes();
}

/// Gets a given number of 300 questions right. Which ones is up to the seed.
const SAMPLER: &str = r#"
import json, random
right = set(random.sample(range(300), int(input())))
rows = [{"id": n, "output": f"answer {random.random():.3f}", "correct": n in right} for n in range(300)]
json.dump({"temperature": 0.8, "accuracy": len(right) / 300, "samples": rows}, open("../out.json", "w"))
"#;

#[test]
fn samplings_that_decide_nothing_alone_are_pooled() {
    let team = Team::empty();
    team.write("eval.py", SAMPLER)
        .write("ledger.toml", "[runs.eval]\nmargin = 0.072\n");
    let sample = |seed: u32, right: u32| {
        format!(
            "echo {right} | ledger record --seed {seed} --readout ../out.json -- python3 -B eval.py"
        )
    };
    team.shell(&format!(
        "ci; {}; ledger baseline eval @; ci",
        sample(0, 150)
    ));

    team.branch("honest");
    team.shell(&sample(1, 150));
    team.gate().exits(3);
    (2..6).for_each(|seed| drop(team.shell(&sample(seed, 150))));
    team.gate()
        .exits(0)
        .says("pooled with those of the other attempts, 5 in all");

    team.branch("worse");
    team.shell(&sample(1, 117));
    team.gate().exits(3);
    (2..6).for_each(|seed| drop(team.shell(&sample(seed, 117))));
    team.gate().exits(1).says("accuracy");
}

#[test]
fn a_rerun_is_an_attempt_too() {
    let team = Team::without_baseline("");
    team.shift("float(open(__import__('os').path.expanduser('~/luck')).read())");
    team.shell("echo 0 > ~/luck; ci; rec; ledger baseline eval @; ci; git checkout -qb work");
    team.shell("echo -1 > ~/luck; rec; ci; echo 0 > ~/luck; ledger rerun @ --yes || true");
    team.fails(&["attempts"]);
}
