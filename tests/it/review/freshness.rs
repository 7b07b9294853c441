use super::team::{Team, findings};

#[test]
fn with_no_new_run_the_code_must_be_what_some_run_hashed() {
    let team = Team::new("");
    team.write("README.md", "words").commit("Document");
    team.passes();
    team.write("prompts.txt", "a b");
    team.fails(&["stale"]);

    team.branch("honest");
    let merged = team.change("0.0  # tidied");
    team.merge("honest");
    team.branch("later");
    assert_eq!(team.passes()["runs"][0]["run"]["id"], merged.as_str());
    team.shift("-1.0");
    team.fails(&["stale"]);
}

#[test]
fn a_run_that_hashed_nothing_does_not_vouch_for_changed_code() {
    let team = Team::new("");
    team.write(
        "../old.jsonl",
        team.run("export eval --format readouts").exits(0).stdout,
    );
    team.shift("-1.0");
    team.run("import ../old.jsonl --name eval").exits(0);
    team.fails(&["unvouched"]);
    team.shell("rm scoring.py");
    team.fails(&["unvouched"]);
}

#[test]
fn a_submodule_that_is_not_checked_out_is_known_by_its_commit() {
    let team = Team::without_baseline("");
    team.shell(
        "git init -q ../lib; (cd ../lib; echo 'SHIFT = 0.0' > shift.py; git add -A; git commit -qm First)
        git -c protocol.file.allow=always submodule -q add ../lib lib; echo 'from lib.shift import SHIFT' > scoring.py",
    );
    team.record();
    team.shell("git submodule -q deinit -f lib");
    team.passes();
    team.shell(&format!(
        "git update-index --cacheinfo 160000,{},lib",
        "1".repeat(40)
    ));
    team.fails(&["stale"]);
}

#[test]
fn another_name_does_not_stand_in_for_a_stale_one() {
    let team = Team::new("");
    team.shift("-1.0");
    team.record_as("eval2");
    team.fails(&["stale"]);
}

#[test]
fn ignoring_a_tracked_file_does_not_hide_its_loss() {
    let team = Team::new("");
    team.shell("git rm -q prompts.txt; echo prompts.txt >> .gitignore; git commit -qam Ignore");
    team.fails(&["stale"]);
}

#[test]
fn locks_models_and_declared_folders_are_watched_but_ignored_data_may_be_absent() {
    let team = Team::new("[runs.eval]\nunwatched = ['notes/*']\n");
    team.shell("mkdir tasks data notes; echo data/ >> .gitignore; echo a==1 > requirements.txt; touch tasks/a data/big notes/n m.gguf");
    team.run(
        "record --name eval --input tasks --input data --input notes -- python3 -B eval.py m.gguf",
    )
    .exits(0);
    team.commit("Record");
    team.shell("rm -r data; echo edit > notes/n");
    assert!(findings(&team.passes()).any(|finding| finding["id"] == "not-watched"));
    for (edit, words) in [
        ("touch tasks/b", "tasks/b is new"),
        ("echo a==2 > requirements.txt", "requirements.txt has"),
        ("echo > m.gguf", "m.gguf has"),
    ] {
        team.shell(&format!("git checkout -q .; git clean -qf; {edit}"));
        team.gate().exits(1).says(words);
    }
}

#[test]
fn a_pointer_stands_for_its_large_file() {
    let team = Team::new("");
    let digest = team.json("show eval", 0)["facts"]["input.files.prompts.txt"]
        .as_str()
        .unwrap()
        .to_owned();
    let pointer = |digest: &str| {
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 15\n")
    };
    team.write("prompts.txt", pointer(&digest));
    team.passes();
    team.write("prompts.txt", pointer(&"0".repeat(64)));
    team.fails(&["stale"]);
}

#[test]
fn with_no_base_staleness_fails_only_under_a_policy() {
    let team = Team::new("");
    team.shift("-1.0");
    team.run("gate").exits(0).says("stale");
    team.write("ledger.toml", "[runs.eval]\n");
    team.run("gate").exits(1).says("stale");
}
