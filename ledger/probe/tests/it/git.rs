use ledger_schemas::{Silent, Trace};

use crate::sandbox::{Sandbox, is_dirty, why_unknown};

#[test]
fn a_clean_tree_has_a_commit_and_no_patch_or_credentials() {
    let project =
        Sandbox::committed("echo 1 > a.py; git remote add origin https://me:pw@example.com/r.git");
    let seen = project.probe("python a.py");
    assert_eq!(
        seen.facts.text("git.commit"),
        Some(project.shell("git rev-parse HEAD").as_str())
    );
    assert_eq!(seen.facts.text("git.branch"), Some("main"));
    assert_eq!(
        seen.facts.text("git.remote"),
        Some("https://example.com/r.git")
    );
    assert!(!is_dirty(&seen) && seen.facts.value("git.patch").is_none());
}

#[test]
fn the_ledger_and_portable_runs_are_no_dirt_but_the_users_files_beside_them_are() {
    let project = Sandbox::committed("echo 1 > a.py");
    project.shell(
        r#"h=$(printf '%064d' 7); mkdir -p runs/blobs runs/baselines runs/signatures runs/.local
        cd runs; touch $h.json blobs/$h.zst blobs/.gitattributes baselines/a.baseline signatures/$h.k.sig .local/x; cd ..
        printf '{\n  "format": "ledger-run",\n' > a.json; touch a.json.readouts.zst"#,
    );
    let seen = project.probe("python a.py a.json");
    assert!(!is_dirty(&seen));
    assert_eq!(seen.facts.under("input").count(), 0);
    project.shell("touch runs/notes.json");
    assert!(is_dirty(&project.probe("python a.py")));
}

#[test]
fn outputs_are_no_dirt_whether_declared_traced_or_just_rewritten() {
    let project = Sandbox::committed("echo 1 > a.py; echo 1 > tracked.out");
    project.shell("mkdir results; echo 2 | tee tracked.out results/old undeclared.log");
    let subject = ledger_probe::Subject {
        outputs: vec!["results".into()],
        ..project.subject("python a.py")
    };
    let before = ledger_probe::before(&subject, &Silent);
    project.shell("echo three | tee tracked.out undeclared.log new.log");
    let seen = before.after(
        &Trace {
            written: project.paths(&["tracked.out"]),
            ..Trace::default()
        },
        &Silent,
    );
    assert!(!is_dirty(&seen), "{:?}", seen.facts);
}

#[test]
fn a_large_ledger_changes_no_fact() {
    let project = Sandbox::committed(
        "mkdir runs; echo ignored.py > .gitignore; echo 1 | tee a.py runs/mine.txt",
    );
    project.shell("echo 2 | tee a.py runs/mine.txt new.py ignored.py stray");
    let observe = || project.probe_traced("python a.py", &project.ran(&["new.py", "ignored.py"]));
    let alone = observe();
    project.shell("cd runs; printf '%064d.json\\n' $(seq 400) | xargs touch");
    assert_eq!(observe(), alone);
}

#[test]
fn the_state_is_that_before_the_run() {
    let project = Sandbox::committed("echo 1 > a.py");
    project.shell("echo before > a.py");
    let before = ledger_probe::before(&project.subject("python a.py"), &Silent);
    project.shell("echo during > a.py");
    let seen = before.after(&Trace::default(), &Silent);
    assert!(seen.texts["git.patch"].ends_with("-1\n+before\n"));
    assert_eq!(seen.texts["code.files.a.py"], "before\n");
}

#[test]
fn the_text_of_an_ignored_file_is_not_kept() {
    let project =
        Sandbox::committed("echo private > .gitignore; mkdir private; echo 1 > private/keys.py");
    let seen = project.probe_traced("true", &project.ran(&["private/keys.py"]));
    assert!(seen.facts.value("code.files.private/keys.py").is_some());
    assert!(seen.texts.is_empty());
}

#[test]
fn with_no_commit_or_no_repository_the_commit_is_unknown() {
    assert!(
        why_unknown(
            &Sandbox::new("git init -q; touch a; git add a").probe("true"),
            "git.commit"
        )
        .contains("no commit")
    );
    assert!(
        why_unknown(&Sandbox::new("").probe("true"), "git.commit").contains("not a git repository")
    );
}

#[test]
fn a_project_is_found_from_below_and_in_a_linked_worktree() {
    let project = Sandbox::committed("mkdir -p a/b; touch a/b/c");
    project.shell("git worktree add -q linked");
    assert_eq!(
        ledger_probe::project_root(&project.root.join("a/b")),
        project.root
    );
    assert_eq!(
        ledger_probe::project_root(&project.root.join("linked/a")),
        project.root.join("linked")
    );
}
