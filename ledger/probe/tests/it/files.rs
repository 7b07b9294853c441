use ledger_probe::{Subject, sha256_bytes};
use ledger_schemas::{Silent, Trace};

use crate::sandbox::{Sandbox, names, why_unknown};

#[test]
fn a_named_file_is_an_input_unless_the_command_writes_it() {
    let project =
        Sandbox::new("mkfifo pipe; echo 1 | tee a.py in.txt old.json seen.txt both.txt stale.tmp");
    let before = ledger_probe::before(
        &project.subject("python a.py pipe --in in.txt --out=old.json new.json both.txt stale.tmp"),
        &Silent,
    );
    project.shell("rm stale.tmp; echo 22 | tee old.json new.json both.txt");
    let seen = before.after(
        &Trace {
            read: project.paths(&["seen.txt", "both.txt"]),
            ..Trace::default()
        },
        &Silent,
    );
    assert_eq!(
        names(&seen, "input.files"),
        ["both.txt", "in.txt", "seen.txt"]
    );
    assert_eq!(
        names(&seen, "output.files"),
        ["both.txt", "new.json", "old.json"]
    );
    assert_eq!(
        seen.facts.text("input.files.both.txt"),
        Some(sha256_bytes(b"1\n").as_str())
    );
}

#[test]
fn what_cannot_be_hashed_as_it_was_read_is_unknown() {
    let project = Sandbox::new("echo 1 > state");
    let subject = Subject {
        inputs: vec!["absent".into()],
        outputs: vec!["unwritten".into()],
        ..project.subject("true")
    };
    let trace = Trace {
        read: project.paths(&["state"]),
        written: project.paths(&["state"]),
        ..Trace::default()
    };
    let seen = ledger_probe::before(&subject, &Silent).after(&trace, &Silent);
    assert!(why_unknown(&seen, "input.files.state").contains("changed"));
    assert!(why_unknown(&seen, "input.files.absent").contains("cannot be read"));
    assert!(why_unknown(&seen, "output.files.unwritten").contains("cannot be read"));
}

#[test]
fn a_declared_folder_gives_its_files_or_one_digest_for_very_many() {
    let project = Sandbox::new(
        "mkdir -p few/below many; touch few/a few/below/b; ln -s .. few/below/up; cd many; seq 1001 | xargs touch",
    );
    let subject = Subject {
        inputs: vec!["few".into(), "many".into()],
        ..project.subject("true")
    };
    let seen = ledger_probe::before(&subject, &Silent).after(&Trace::default(), &Silent);
    assert_eq!(
        names(&seen, "input"),
        ["files.few/a", "files.few/below/b", "folders.many"]
    );
    let digest = || ledger_probe::sha256_folder(&project.root, &project.root.join("many")).ok();
    assert_eq!(seen.facts.text("input.folders.many"), digest().as_deref());
    project.shell("echo > many/7");
    assert_ne!(seen.facts.text("input.folders.many"), digest().as_deref());
}
