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
    team.write("ledger.toml", "[runs.eval]\n");
    team.run("gate")
        .exits(1)
        .says("says nothing about scoring.py");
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

#[test]
fn a_baseline_moved_to_an_import_does_not_turn_staleness_off() {
    let team = Team::new("");
    team.shell("ledger export eval --format readouts > ../old.jsonl; ledger import ../old.jsonl --name eval");
    team.shell("ledger baseline eval @ --reason re-import; ci");
    team.shift("float('nan')");
    team.fails(&["unvouched"]);

    // With no edit the move is harmless, and the recorded run goes on speaking for the code.
    team.shift("0.0");
    team.passes();
    team.merge("work");
    team.branch("later");
    team.write("eval.py", "raise SystemExit(1)");
    team.fails(&["stale"]);
}

#[test]
fn a_reason_does_not_let_a_command_that_runs_no_code_cover_an_edit() {
    let team = Team::new("");
    team.shell("ledger export eval --format readouts > old.jsonl");
    team.shift("-1.0");
    team.shell(r#"ledger record --name eval --input old.jsonl -- sh -c 'cat old.jsonl >> "$LEDGER_READOUTS"'"#);
    team.fails(&["unvouched"]);
    team.shell("ledger baseline eval @ --reason faster");
    team.fails(&["unvouched"]);
}

#[test]
fn a_name_that_only_has_imports_passes_and_says_what_is_not_watched() {
    let team = Team::new("");
    team.shell("ledger export eval --format readouts > ../old.jsonl; ledger import ../old.jsonl --name outside");
    team.shell("ledger baseline outside @; ci");
    team.merge("work");
    team.branch("later");
    team.change("0.0  # tidied");
    team.gate().exits(0).says("no change can make it stale");
}

#[test]
fn a_command_in_another_language_is_judged_on_what_it_can_hash() {
    let team = Team::empty();
    team.write(
        "eval.sh",
        r#"echo '{"logprobs":[-0.31,-1.27]}' >> "$LEDGER_READOUTS""#,
    );
    team.shell("ci; ledger record --name eval -- sh eval.sh; ledger baseline eval @; ci");
    team.gate()
        .exits(0)
        .says("only what its command names or declares is watched (eval.sh)");
    team.shell("echo >> eval.sh");
    team.fails(&["stale"]);
}

#[test]
fn a_python_that_the_hook_missed_leaves_the_run_unchecked() {
    for python in ["env PYTHONPATH=. python3 -B", "python3 -B -E"] {
        let team = Team::without_baseline("");
        team.shell(&format!(
            "ledger record --name eval -- {python} eval.py; ledger baseline eval @; ci"
        ));
        team.branch("work");
        team.shift("-1.0");
        team.gate().exits(3).says("a Python ran without the hook");

        // Declared sources stand in for the hook.
        team.shift("0.0");
        team.shell(&format!(
            "ledger record --name eval --input scoring.py --input prompts.txt -- {python} eval.py"
        ));
        team.passes();
        team.shift("-1.0");
        team.fails(&["stale"]);
    }
}

#[test]
fn a_new_package_or_lock_makes_a_run_stale() {
    let team = Team::new("");
    for (edit, words) in [
        (
            "mkdir scoring; echo 'SHIFT = -4' > scoring/__init__.py",
            "scoring/__init__.py is new",
        ),
        (
            "echo torch==2.1 > requirements.txt",
            "requirements.txt is new",
        ),
        (
            "mkdir requirements; echo torch > requirements/gpu.txt",
            "requirements/gpu.txt is new",
        ),
    ] {
        team.branch("work");
        team.shell(edit);
        team.gate().exits(1).says(words);
    }
    team.branch("work");
    team.shell("mkdir docs; echo sphinx > docs/requirements.txt; echo 'X = 1' > unused.py");
    team.passes();
}

#[test]
fn a_newer_run_shows_what_the_baseline_did_not_watch() {
    let team = Team::new("");
    team.shell(
        "echo 1 > native.db; ledger record --name eval --input native.db -- python3 -B eval.py; ci",
    );
    team.merge("work");
    team.branch("later");
    team.passes();
    team.write("native.db", "2");
    team.gate().exits(1).says("native.db has changed");
}

#[test]
fn a_submodule_counts_as_it_is_pinned_and_not_as_it_is_checked_out() {
    let team = Team::without_baseline("");
    team.shell(
        "git init -q ../lib; (cd ../lib; echo 'SHIFT = 0.0' > shift.py; ci)
        git -c protocol.file.allow=always submodule -q add ../lib lib; echo 'from lib.shift import SHIFT' > scoring.py
        ci; rec; ledger baseline eval @; ci; git checkout -qb work
        (cd lib; echo 'SHIFT = -1.0' > shift.py; ci)",
    );
    team.fails(&["stale"]);
    team.shell("ci; git -C lib checkout -q HEAD~1");
    team.gate().exits(1).says("pinned at another commit");
    team.shell("git submodule -q update; rec; ledger baseline eval @ --reason bump; ci; git -C lib checkout -q HEAD~1");
    team.passes();
}

#[test]
fn line_endings_that_git_converts_do_not_matter() {
    let team = Team::without_baseline("[runs.eval]\nsigners = ['*']\n");
    team.write("allowed_signers", team.key("member"));
    team.shell("ci; rec; ledger sign @ --key ~/member; ledger baseline eval @; ci");
    team.shell("git clone -q -c core.autocrlf=true . ../windows; grep -q \"$(printf '\\r')\" ../windows/eval.py");
    team.shell("cd ../windows; ledger gate --base origin/main; ledger gate; ledger check");

    // Where git would store the carriage returns, they are an edit like any other.
    team.shell("cp ../windows/eval.py .");
    team.fails(&["stale"]);
}

#[test]
fn a_sparse_checkout_of_the_ledger_alone_is_judged_on_gits_files() {
    let team = Team::new("");
    team.shell("git sparse-checkout set --no-cone /runs/; test ! -e eval.py");
    team.passes();
    team.shell("git sparse-checkout disable; echo '# note' >> eval.py; ci; git sparse-checkout set --no-cone /runs/");
    team.gate().exits(1).says("eval.py has changed");
}

#[test]
fn a_large_declared_folder_is_one_digest_that_any_change_breaks() {
    let team = Team::new("");
    for number in 0..1001 {
        team.write(
            &format!("data/{}/{number}.txt", ["a", "a.b", "a-c"][number % 3]),
            "row",
        );
    }
    team.shell("ledger record --name eval --input data -- python3 -B eval.py; ci");
    assert!(team.json("show @", 0)["facts"]["input.folders.data"].is_string());
    team.passes();
    team.write("data/new.txt", "row");
    team.gate().exits(1).says("data has changed");
}

#[test]
fn an_import_does_not_stand_for_a_newer_run_that_is_stale_by_its_lock() {
    let team = Team::empty();
    team.write("../rows.jsonl", "{\"logprobs\":[-0.31,-1.27]}\n")
        .write("requirements.txt", "a==1\n");
    team.shell("ledger import ../rows.jsonl --name eval; ledger baseline eval @; ci; git checkout -qb work");
    team.shell(r#"ledger record --name eval -- sh -c 'cat >> "$LEDGER_READOUTS"' < ../rows.jsonl"#);
    team.passes();
    team.write("requirements.txt", "a==2\n");
    team.fails(&["stale"]);
}
