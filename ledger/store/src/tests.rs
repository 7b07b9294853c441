//! Round trips, damage, and a failure at each step of each write.

use std::cell::Cell;
use std::path::Path;
use std::{fs, io};

use ledger_schemas::{Level, Outcome, Readouts, Run, Score, Sequence, Silent, StorePolicy};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::disk::Durability;
use crate::{Baseline, Place, Sealed, Store, StoreError, columns};

thread_local! {
    /// How many more steps succeed. From then on all fail, as after a crash or on a full disk.
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

pub(crate) fn fault_point() -> io::Result<()> {
    STEPS_LEFT.set(
        STEPS_LEFT
            .get()
            .checked_sub(1)
            .ok_or(io::ErrorKind::StorageFull)?,
    );
    Ok(())
}

fn run() -> Run {
    let rows = json!([
        {"id": "a", "prompt_token_ids": [1, 2], "token_ids": [3, 4], "logprobs": [-0.5, "NaN"],
         "top_logprobs": [[[3, -0.5], [9, "-Infinity"]], []], "later": {"key": 1}},
        {"id": "a", "sample": 1, "tokens": ["x"], "logprobs": [-0.1], "top_logprobs": [[["x", -0.1]]]},
        {"id": "b", "logprob_sum": null, "sampling": {"seed": "18446744073709551615"}},
    ]);
    let mut run = Run {
        readouts: Readouts::Held(serde_json::from_value(rows).unwrap()),
        ..Run::default()
    };
    run.manifest.name = "eval".into();
    run.manifest.outcome = Outcome::succeeded();
    run.manifest.facts.set("packages.torch", "2.1");
    run.manifest.facts.set("settings.sampling.temperature", 1.0);
    run.texts
        .insert("code.files.eval.py".into(), "print()\n".into());
    run
}

fn seal(run: &mut Run) -> Sealed {
    Sealed::new(run, &StorePolicy::default()).unwrap()
}

fn ledger_with(sealed: &Sealed) -> (tempfile::TempDir, Store) {
    let root = tempfile::tempdir().unwrap();
    let store = Store::at(root.path());
    store.add(sealed).unwrap();
    (root, store)
}

fn findings(store: &Store) -> Vec<(Level, String)> {
    store
        .check(&Silent)
        .unwrap()
        .findings
        .into_iter()
        .map(|finding| (finding.level, finding.id))
        .collect()
}

fn read(path: &Path) -> Result<Run, StoreError> {
    Sealed::parse(&fs::read_to_string(path).unwrap(), path)?.open("")
}

#[test]
fn a_run_comes_back_whole_from_the_ledger_and_from_a_portable_file() {
    let mut run = run();
    let sealed = seal(&mut run);
    let (root, store) = ledger_with(&sealed);
    assert_eq!(store.get(sealed.id()).unwrap().open("").unwrap(), run);
    assert_eq!(store.heads().unwrap().0[0].readouts, run.manifest.readouts);
    assert_eq!(findings(&store), []);

    let path = root.path().join("new/a.json");
    sealed.write_portable(&path).unwrap();
    assert_eq!(read(&path).unwrap(), run);
}

#[test]
fn large_readouts_go_beside_the_file_and_are_withheld_without_it() {
    let (mut run, folder) = (run(), tempfile::tempdir().unwrap());
    let path = folder.path().join("a.json");
    seal(&mut run)
        .write_to(&path, 10, Durability::Cached)
        .unwrap();
    assert_eq!(read(&path).unwrap(), run);
    fs::remove_file(folder.path().join("a.json.readouts.zst")).unwrap();
    assert!(matches!(
        read(&path).unwrap().readouts,
        Readouts::Withheld(_)
    ));
}

#[test]
fn a_formatter_changes_nothing_and_an_edit_is_found() {
    let sealed = seal(&mut run());
    let (_root, store) = ledger_with(&sealed);
    let path = store.path(&Place::Entry(sealed.id().clone()));
    let mut value: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    value.sort_all_objects();
    let formatted = format!("\u{feff}{value:#}")
        .replace('\n', "\r\n")
        .replace(": 1.0", ": 1");
    fs::write(&path, &formatted).unwrap();
    assert_eq!(findings(&store), []);
    assert_eq!(store.heads().unwrap().0[0].name, "eval");

    for (from, to, message) in [
        ("\"2.1\"", "\"2.2\"", "was altered"),
        (
            "\"name\"",
            "\"name\": \"other\", \"name\"",
            "\"name\" is repeated at line",
        ),
        ("\"succeeded\"", "7", "at /outcome/status"),
        ("\"version\": 1", "\"version\": 2", "upgrade ledger"),
    ] {
        fs::write(&path, formatted.replace(from, to)).unwrap();
        let error = store.get(sealed.id()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(findings(&store)[0].0, Level::Failure);
    }
}

#[test]
fn keys_of_a_later_release_are_kept_and_hashed() {
    let mut run = run();
    run.manifest.extra.insert("later".into(), json!({"b": 1}));
    let sealed = seal(&mut run);
    assert_ne!(sealed.id(), seal(&mut self::run()).id());
    let (_root, store) = ledger_with(&sealed);
    let (_other_root, other) = ledger_with(&store.get(sealed.id()).unwrap());
    assert_eq!(other.get(sealed.id()).unwrap().open("").unwrap(), run);
}

#[test]
fn each_kind_of_damage_has_its_own_finding() {
    let sealed = seal(&mut run());
    let (_root, store) = ledger_with(&sealed);
    let blob = store.path(&Place::Blob(
        sealed.manifest().blobs["readouts"].blake3.clone(),
    ));
    let failure = |id: &str| [(Level::Failure, id.to_owned())];

    fs::write(&blob, zstd::encode_all(&b"other"[..], 1).unwrap()).unwrap();
    assert_eq!(findings(&store), failure("altered"));
    fs::write(&blob, "not zstd").unwrap();
    assert_eq!(findings(&store), failure("altered"));
    store.add(&sealed).unwrap();
    assert_eq!(findings(&store), []);
    fs::remove_file(&blob).unwrap();
    assert_eq!(findings(&store), failure("missing"));

    let baseline = Baseline {
        follows: Vec::new(),
        run: sealed.id().clone(),
        replaces: None,
        reason: None,
        extra: Default::default(),
    };
    store.put_baseline("../eval", &baseline).unwrap();
    assert_eq!(store.baseline("../eval").unwrap(), Some(baseline));
    fs::remove_file(store.path(&Place::Entry(sealed.id().clone()))).unwrap();
    assert_eq!(
        findings(&store),
        [
            (Level::Note, "dangling".to_owned()),
            failure("missing")[0].clone()
        ]
    );
}

#[test]
fn private_blobs_stay_in_the_ignored_folder() {
    let sealed = Sealed::new(
        &mut run(),
        &StorePolicy {
            private: true,
            ..StorePolicy::default()
        },
    )
    .unwrap();
    let (_root, store) = ledger_with(&sealed);
    assert!(!store.folder().join("blobs").exists());
    fs::remove_dir_all(store.local("").unwrap()).unwrap();
    assert_eq!(
        findings(&store),
        vec![(Level::Note, "withheld".to_owned()); 2]
    );
}

#[test]
fn a_failure_at_any_step_leaves_a_sound_ledger() {
    let sealed = seal(&mut run());
    for steps in 0.. {
        let root = tempfile::tempdir().unwrap();
        let store = Store::at(root.path());
        STEPS_LEFT.set(steps);
        let result = store.add(&sealed);
        STEPS_LEFT.set(usize::MAX);
        assert!(
            findings(&store)
                .iter()
                .all(|(level, _)| *level == Level::Note),
            "after {steps} steps"
        );
        if result.is_ok() {
            assert!(steps >= 20 && store.contains(sealed.id()), "{steps} steps");
            break;
        }
        store.add(&sealed).unwrap();
        assert_eq!(findings(&store), []);
    }
}

#[test]
fn a_save_removes_the_temporary_files_of_dead_writers_alone() {
    let sealed = seal(&mut run());
    let (root, store) = ledger_with(&sealed);
    let mut child = std::process::Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    let living = format!(".ledger-tmp-{}abc", crate::owner::owner());
    let dead = living.replace(
        &format!("-{}-", std::process::id()),
        &format!("-{}-", child.id()),
    );
    let folders = [store.local("").unwrap(), root.path().to_owned()];
    for folder in &folders {
        fs::write(folder.join(&living), "").unwrap();
        fs::write(folder.join(&dead), "").unwrap();
    }
    store.add(&sealed).unwrap();
    sealed
        .write_portable(&root.path().join("out.json"))
        .unwrap();
    for folder in &folders {
        assert!(folder.join(&living).exists() && !folder.join(&dead).exists());
    }
}

/// If this fails, the names of stored statements have changed, and those that users have would count as altered.
#[test]
fn a_vouch_keeps_its_name_however_it_is_formatted() {
    let run = "1".repeat(64);
    let text = format!(
        r#"{{"version": 1, "files": {{"b": null, "a": "00"}}, "saved": "2026-01-05T09:00:00Z", "later": [1],
            "reason": "a comment", "run": "{run}", "format": "ledger-vouch"}}"#
    );
    let canonical = format!(
        r#"{{"files":{{"a":"00","b":null}},"later":[1],"reason":"a comment","run":"{run}","saved":"2026-01-05T09:00:00Z"}}"#
    );
    let hash = blake3::hash(canonical.as_bytes()).to_hex();
    let path = format!("runs/vouches/{run}.{}.json", &hash[..12]);
    assert_eq!(
        crate::Vouch::parse(&text, Path::new(&path))
            .unwrap()
            .files
            .len(),
        2
    );
    let edited = crate::Vouch::parse(&text.replace("00\"}", "01\"}"), Path::new(&path));
    assert!(matches!(edited, Err(StoreError::Damaged { .. })));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_bits_survive_and_any_damage_is_survived(wide: Vec<u64>, narrow: Vec<u32>, at: usize, byte: u8) {
        let columns = [wide.into_iter().map(Score::from_bits).collect(), narrow.into_iter().map(Score::from_narrow_bits).collect()];
        let sequences = columns.map(|scores| Sequence { logprobs: Some(scores), ..run().sequences()[0].clone() });
        let mut bytes = Vec::new();
        columns::encode(&sequences, &mut bytes).unwrap();
        prop_assert_eq!(columns::decode(&mut &bytes[..]).unwrap(), sequences);
        let at = at % bytes.len();
        prop_assert!(columns::decode(&mut &bytes[..at]).is_err());
        bytes[at] = byte;
        let _ = columns::decode(&mut &bytes[..]);
    }

    #[test]
    fn any_name_has_one_harmless_file(name in "[a./%\\\\ :é\n-]{1,8}") {
        let place = Place::Baseline(name);
        prop_assert_eq!(place.path().matches('/').count(), 1);
        prop_assert_eq!(Place::of(&place.path()), Some(place));
    }
}
