//! What the hook saw the script look for, and what the gate makes of that.

use super::team::Team;

/// A team whose scores are shifted by `expression`, after `setup` has run.
fn depending_on(setup: &str, expression: &str) -> Team {
    let team = Team::without_baseline("");
    team.write(
        "scoring.py",
        format!("import glob, os, pathlib, sqlite3\nSHIFT = {expression}\n"),
    );
    team.shell(&format!(
        "{setup}; ci; rec; ledger baseline eval @; ci; git checkout -qb work"
    ));
    team.passes();
    team
}

#[test]
fn a_new_file_in_a_listed_folder_makes_a_run_stale() {
    let listings = [
        (
            "glob.glob('data/*.jsonl')",
            "data/new.jsonl",
            "data/README.md",
        ),
        ("os.listdir('data')", "data/README.md", "other/new.jsonl"),
        (
            "list(pathlib.Path('data').rglob('*.jsonl'))",
            "data/deep/er/new.jsonl",
            "new.jsonl",
        ),
        ("glob.glob('*.jsonl')", "new.jsonl", "README.md"),
    ];
    for (listing, matching, other) in listings {
        let team = depending_on(
            "mkdir data; touch data/old.jsonl",
            &format!("-len({listing})"),
        );
        team.write(other, "");
        team.passes();
        team.write(matching, "");
        team.gate().exits(1).says(&format!("{matching} is new"));
    }
}

#[test]
fn a_listed_file_may_be_missing_only_if_git_ignores_it() {
    let team = depending_on(
        "mkdir data; touch data/a data/b.tmp; echo '*.tmp' >> .gitignore",
        "-len(os.listdir('data'))",
    );
    team.shell("mv data/b.tmp data/c.tmp");
    team.gate().exits(0).says("not checked for changes");
    team.shell("rm data/a");
    team.gate().exits(1).says("data/a is gone");
}

#[test]
fn a_long_listing_is_one_digest() {
    let team = depending_on(
        "mkdir data; cd data; touch $(seq 250); cd ..",
        "-len(os.listdir('data'))",
    );
    team.write("data/new", "");
    team.fails(&["stale"]);
    team.shell("ledger vouch eval --reason 'only counted'");
    team.passes();
}

#[test]
fn thousands_of_files_that_were_read_are_one_digest() {
    let setup = "mkdir data; cd data; touch $(seq 1500); cd ..";
    let team = depending_on(
        setup,
        "-sum(len(open(path).read()) for path in glob.glob('data/*'))",
    );
    team.write("data/77", "edit");
    team.gate().exits(1).says("data has changed");
}

#[test]
fn a_file_or_module_that_was_looked_for_in_vain_must_stay_absent() {
    let team = Team::without_baseline("");
    team.write("scoring.py", "import fractions\ntry:\n    SHIFT = float(open('override.txt').read())\nexcept OSError:\n    SHIFT = 0.0\n");
    team.shell("ci; rec; ledger baseline eval @; ci");
    for new in ["override.txt", "fractions.py", "fractions/__init__.py"] {
        team.branch("work");
        team.write(new, "");
        team.gate().exits(1).says(&format!("{new} is new"));
    }
}

#[test]
fn a_database_that_the_script_opens_is_watched() {
    let change = "python3 -c \"import sqlite3; sqlite3.connect('cases.db').executescript('pragma user_version = '";
    let team = depending_on(
        &format!("{change} '1')\""),
        "-sqlite3.connect('cases.db').execute('pragma user_version').fetchone()[0]",
    );
    team.shell(&format!("{change} '2')\""));
    team.gate().exits(1).says("cases.db has changed");
}

#[test]
fn a_run_recorded_with_converted_line_endings_is_fresh_in_every_clone() {
    let team = Team::without_baseline("");
    team.shell("git clone -q -c core.autocrlf=true . ../windows; cd ../windows; rec; ledger baseline eval @; ci");
    team.shell("git pull -q ../windows main");
    team.passes();
}

#[test]
fn a_project_watches_what_it_uses_elsewhere_in_its_repository() {
    let team = Team::without_baseline("");
    team.shell("mkdir proj common; git mv eval.py prompts.txt ledger.toml proj; git mv scoring.py common; ci");
    team.shell("cd proj; PYTHONPATH=../common ledger record -- python3 -B eval.py; ledger baseline eval @; ci; git checkout -qb work");
    team.shell("echo '# note' >> common/scoring.py");
    team.try_shell("cd proj; ledger gate --base main")
        .exits(1)
        .says("../common/scoring.py has changed");
    team.follow_advice("proj");
    team.shell("cd proj; ledger gate --base main");
}

#[test]
fn the_advice_repeats_a_variable_that_the_script_read() {
    let team = depending_on(
        "export STYLE='very terse'",
        "-len(os.environ.get('STYLE', ''))",
    );
    team.shell("echo '# note' >> eval.py");
    team.follow_advice(".");
    assert_eq!(
        team.passes()["runs"][0]["comparison"]["verdict"],
        "identical"
    );
}

#[test]
fn a_crash_behind_a_pipe_fails_until_a_run_ends_well() {
    let team = Team::new("");
    team.shell("echo 'assert not os.path.exists(os.path.expanduser(\"~/broken\"))' >> eval.py");
    let record = "ledger record --name eval -- sh -c 'python3 -B eval.py | tee /dev/null'";
    team.try_shell(&format!("touch ~/broken; {record}"));
    team.gate().exits(1);
    team.shell(&format!("rm ~/broken; {record}"));
    team.passes();
}

#[test]
fn a_vouch_is_no_dirt_and_no_input_of_the_next_run() {
    let team = Team::new("");
    team.shell("echo '# note' >> eval.py; ci; ledger vouch eval --reason comment; ledger redact eval --reason private; rec");
    assert_eq!(team.json("show @", 0)["facts"]["git.dirty"], false);
}

#[test]
fn a_package_does_not_shadow_a_script_that_is_started_by_its_path() {
    let team = Team::without_baseline("");
    team.write("prepare.py", "")
        .write("prepare/__init__.py", "");
    team.write(
        "run.sh",
        "# scoring.py has the settings\npython3 -B prepare.py\npython3 -B eval.py\n",
    );
    team.shell("ledger record --name eval -- sh run.sh");
    team.passes();
    team.write("scoring/__init__.py", "");
    team.fails(&["stale"]);
}

#[test]
fn the_folders_of_outputs_and_of_the_ledger_are_no_part_of_a_listing() {
    let team = depending_on(
        "mkdir out runs; touch out/old runs/events",
        "0 * len(os.listdir('.')); open('out/new', 'w').close()",
    );
    team.write("out/later", "").write("runs/more-events", "");
    team.passes();
}
