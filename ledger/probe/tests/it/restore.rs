use ledger_probe::git::{RestoreError, Worktree, restore};
use ledger_schemas::{Observations, Outcome, Recipe, Run, Silent, Trace};

use crate::sandbox::{Sandbox, is_dirty, shell};

/// Every file's name, mode, link and content, without the repository's own.
const LISTING: &str =
    "find . -name .git -prune -o -type f -perm -100 -print -o -type l -print | sort
    find . -name .git -prune -o -type f -exec cksum {} + | sort";

fn run_of(seen: Observations) -> Run {
    let mut run = Run::default();
    seen.add_to(&mut run);
    let now = jiff::Timestamp::now().to_string();
    (run.manifest.started, run.manifest.saved) = (Some(now.clone()), Some(now));
    run
}

fn restored(project: &Sandbox, run: &Run) -> Worktree {
    restore(
        &project.root,
        run,
        run.texts.get("git.patch").map(String::as_str),
    )
    .unwrap()
}

/// Records `project`, lets `undo` change it, and checks that the restored tree is the same to `cksum` and the probes.
fn assert_round_trip(project: &Sandbox, ran: &[&str], undo: &str) {
    let (listing, trace) = (project.shell(LISTING), project.ran(ran));
    let run = run_of(project.probe_traced("true", &trace));
    assert_eq!(run.manifest.facts.value("git.dirty"), Some(&true.into()));
    project.shell(undo);
    let state = || {
        project.shell(&format!(
            "{LISTING}; cksum < $(git rev-parse --git-path index); git worktree list"
        ))
    };
    let untouched = state();

    let tree = restored(project, &run);
    assert_eq!(shell(tree.path(), LISTING), listing);
    assert_eq!(state(), untouched);
    let mut again = trace.clone();
    again.code.iter_mut().for_each(|file| {
        file.path = tree
            .path()
            .join(file.path.strip_prefix(&project.root).unwrap())
    });
    let subject = ledger_probe::Subject {
        root: tree.path().into(),
        folder: tree.path().into(),
        ..project.subject("true")
    };
    let seen = ledger_probe::before(&subject, &Silent).after(&again, &Silent);
    assert_eq!(seen.texts.get("git.patch"), run.texts.get("git.patch"));
    assert_eq!(
        seen.facts.text("git.commit"),
        run.manifest.facts.text("git.commit")
    );

    let path = tree.path().to_owned();
    drop(tree);
    assert!(!path.exists());
}

#[test]
fn every_kind_of_edit_comes_back() {
    let project = Sandbox::committed(
        r#"for f in edited deleted moved mode latin binary retyped 'sp ace' 'q"é'; do echo "$f" > "$f"; done"#,
    );
    project.shell(
        r#"echo 2 | tee -a edited 'sp ace' 'q"é'; rm deleted; git mv moved there; chmod +x mode; printf 'caf\351\n' > latin
        printf '\0\1' > binary; ln -sf edited retyped; echo new > staged; git add staged
        mkdir 'new pkg'; : > 'new pkg/__init__.py'; printf 'a\r\nb' > 'new pkg/é.py'; git config diff.noprefix true"#,
    );
    assert_round_trip(
        &project,
        &["new pkg/__init__.py", "new pkg/é.py"],
        "git reset -q --hard; git clean -qfd",
    );
}

#[test]
fn unusual_repositories_come_back() {
    let origin = "git init -qb main ../origin; cd ../origin; git config uploadpack.allowFilter true; mkdir far
        echo 0 | tee a far/b; git add -A; git commit -qm 1; echo 1 > a; git commit -qam 2; cd ../project";
    for setup in [
        "git clone -q --depth 1 file://$PWD/../origin .; git checkout -q --detach",
        "git clone -q --filter=blob:none --sparse file://$PWD/../origin .",
        "git clone -q ../origin .; git sparse-checkout set --sparse-index near",
        "git clone -q ../origin .; git update-index --split-index",
        "git -C ../origin worktree add -q ../project",
        "git init -q --object-format=sha256; echo 1 > a; git add a; git commit -qm 1",
        "git init -q; git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
         echo 'big filter=up' > .gitattributes; echo text > big; echo 1 > a; git add -A; git commit -qm 1; touch -t 200001010000 big",
    ] {
        let project = Sandbox::new(&format!("{origin}\n{setup}"));
        assert!(!is_dirty(&project.probe("true")), "{setup}");
        project.shell("echo edit >> a");
        assert_round_trip(&project, &[], "git checkout -q a");
    }
}

#[test]
fn a_submodule_comes_back_at_its_own_commit_with_its_edits() {
    let project = Sandbox::committed(
        "git init -q ../lib; (cd ../lib; echo 1 > m.py; git add -A; git commit -qm 1); git submodule -q add ../lib lib",
    );
    project.shell("cd lib; echo 2 > m.py; git commit -qam 2; echo 3 > m.py; echo 4 > new.py");
    assert_round_trip(
        &project,
        &["lib/new.py"],
        "git -C lib clean -qf; git submodule -q update --force",
    );
}

#[test]
fn without_a_commit_the_recorded_texts_are_enough() {
    for setup in ["", "git init -q"] {
        let project = Sandbox::new(&format!("{setup}\necho old > a.py; echo data > in.txt"));
        let run = run_of(project.probe("python a.py in.txt"));
        project.shell("echo new > a.py");
        assert_eq!(
            shell(restored(&project, &run).path(), "cat a.py in.txt"),
            "old\ndata"
        );
    }
}

#[test]
fn inputs_are_lent_and_no_write_reaches_the_user() {
    let project = Sandbox::committed(
        "printf '.venv/\\ndata\\nout\\n' > .gitignore; mkdir -p .venv/bin data out ../elsewhere; ln -s $PWD/../elsewhere far; ln -s $PWD/out near",
    );
    project.shell(
        "touch .venv/pyvenv.cfg; echo small > data/small; head -c 9000000 /dev/zero > data/large
        echo old | tee out/traced out/unseen far/traced far/unseen far/input untracked",
    );
    let trace = Trace {
        written: project.paths(&["out/traced", "far/traced"]),
        ..Trace::default()
    };
    let mut run = run_of(project.probe_traced("true", &trace));
    let state = || project.shell(&format!("{LISTING}; cat far/*"));
    let untouched = state();

    assert_eq!(
        shell(
            restored(&project, &run).path(),
            "test ! -L data/large; wc -c < data/large"
        )
        .trim(),
        "9000000"
    );
    run.manifest.outcome = Outcome::succeeded();
    run.manifest.recipe = Some(Recipe {
        root: project.root.display().to_string(),
        ..Recipe::default()
    });
    let tree = restored(&project, &run);
    let lent = "test -L .venv; test -L data/large; test ! -e out/traced; test ! -e far/traced; cat data/small untracked far/input";
    assert_eq!(shell(tree.path(), lent), "small\nold\nold");
    assert_eq!(shell(tree.path(), "git diff --name-only HEAD"), "");
    shell(
        tree.path(),
        "echo new | tee out/traced out/unseen out/new far/traced far/unseen near/other data/small untracked",
    );
    drop(tree);
    assert_eq!(state(), untouched);
}

#[test]
fn a_missing_commit_is_named_and_a_strangers_paths_stay_inside() {
    let project = Sandbox::committed("touch a");
    let mut run = run_of(project.probe("true"));
    let escape = project.root.join("escaped");
    for name in [escape.to_str().unwrap(), "../escaped"] {
        run.manifest.facts.set(
            format!("code.files.{name}"),
            ledger_probe::sha256_bytes(b"x"),
        );
        run.texts.insert(format!("code.files.{name}"), "x".into());
    }
    let tree = restored(&project, &run);
    assert!(!escape.exists() && !tree.path().with_file_name("escaped").exists());

    run.manifest.facts.set("git.commit", "1".repeat(40));
    assert!(matches!(
        restore(&project.root, &run, None),
        Err(RestoreError::NoCommit { .. })
    ));
}
