//! What a script depends on besides the files that it reads.

use serde_json::{Value, json};

use crate::project::{LEDGER, Output, TestProject};

fn facts_of(project: &TestProject, script: &str) -> Value {
    project
        .write("main.py", script)
        .run("record -- python3 -B main.py")
        .exits(0);
    project.json("show @", 0)["facts"].take()
}

fn keys_under<'a>(facts: &'a Value, prefix: &str) -> Vec<&'a str> {
    let keys = facts.as_object().unwrap().keys();
    keys.filter_map(|key| key.strip_prefix(prefix)).collect()
}

#[test]
fn only_the_variables_that_the_script_asks_for_are_settings() {
    let mut project = TestProject::with_git();
    project
        .set("STYLE", "terse")
        .set("UNREAD", "x")
        .set("MY_API_KEY", "correct-horse-battery");
    let script = "import os, tempfile\n\
        os.environ['STYLE'], os.getenv('UNSET'), os.environ.get('MY_API_KEY'), os.environ['HOME']\n\
        dict(os.environ), os.environ.copy(), {k: os.environ[k] for k in os.environ}, tempfile.gettempdir()\n\
        os.environ['OWN'] = '1'; os.environ['OWN']\n";
    let facts = facts_of(&project, script);
    assert_eq!(keys_under(&facts, "env."), ["STYLE", "UNSET"]);
    assert_eq!(
        (&facts["env.STYLE"], &facts["env.UNSET"]),
        (&json!("terse"), &Value::Null)
    );

    project.set("STYLE", "long").set("UNSET", "now");
    facts_of(&project, script);
    project
        .run("verify @~1 @")
        .exits(1)
        .says("env.STYLE")
        .says("env.UNSET");
}

#[test]
fn listed_folders_and_missing_files_are_recorded_without_the_runs_own_outputs() {
    let project = TestProject::with_git();
    for file in [
        "data/a.jsonl",
        "data/notes.txt",
        "deep/x/b.txt",
        "prompts/p.md",
        "out/old.txt",
    ] {
        project.write(file, "");
    }
    let script = "import glob, os, pathlib, json\n\
        glob.glob('data/*.jsonl'); list(pathlib.Path('deep').rglob('?.txt')); os.listdir('prompts')\n\
        os.listdir('out'); open('out/new.txt', 'w').close()\n\
        try: open('override.json')\nexcept OSError: pass\n";
    let facts = facts_of(&project, script);
    assert_eq!(
        keys_under(&facts, "input.listed."),
        [
            "data/*.jsonl",
            "deep/*.txt",
            "deep/*/",
            "deep/x/*.txt",
            "deep/x/*/",
            "prompts/*"
        ]
    );
    assert_eq!(facts["input.listed.data/*.jsonl"], json!(["a.jsonl"]));
    assert_eq!(facts["input.absent"], json!(["override.json"]));
    assert_eq!(facts["incidental.imports.folders"], json!(["."]));
    assert!(
        facts["incidental.imports.names"]
            .as_str()
            .unwrap()
            .split(' ')
            .any(|name| name == "json")
    );
}

#[test]
fn a_database_is_an_input_unless_the_script_changes_it() {
    let project = TestProject::with_git();
    let write = "import sqlite3\nfor name in ('rows.db', 'cache.db'): sqlite3.connect(name).execute('create table t (x)')";
    assert!(keys_under(&facts_of(&project, write), "input.").is_empty());
    let read = "import sqlite3\nsqlite3.connect('file:rows.db?mode=ro', uri=True).execute('select * from t')\n\
        sqlite3.connect('cache.db').execute('create table u (x)')";
    assert_eq!(
        keys_under(&facts_of(&project, read), "input.files."),
        ["rows.db"]
    );
}

#[test]
fn a_committed_config_gets_a_diff_and_an_ignored_one_is_not_stored() {
    let project = TestProject::with_git();
    project.write(".gitignore", "private.yaml\n");
    for shots in [5, 3] {
        project
            .write("config.yaml", format!("shots: {shots}\n"))
            .write("private.yaml", format!("unshared: {shots}\n"));
        project.commit("config");
        facts_of(&project, "open('config.yaml'), open('private.yaml')");
    }
    let report = project
        .run("verify @~1 @ --all")
        .exits(1)
        .says("- shots: 5")
        .says("+ shots: 3");
    assert!(!report.stdout.contains("unshared"));
}

#[test]
fn an_entry_stays_small_however_many_files_are_read() {
    let project = TestProject::new();
    for number in 0..1500 {
        project.write(&format!("data/part{}/{number}.txt", number % 30), "x");
    }
    let script = "import glob\nfor name in glob.glob('data/*/*.txt'): open(name).close()";
    let facts = facts_of(&project, script);
    assert_eq!(keys_under(&facts, "input."), ["folders.data"]);
    project.write("data/part7/7.txt", "y");
    assert_ne!(
        facts_of(&project, script)["input.folders.data"],
        facts["input.folders.data"]
    );
}

#[test]
fn a_checkout_with_windows_line_endings_also_has_the_digests_that_git_stores() {
    let project = TestProject::with_git();
    let unix = facts_of(&project, "x = 1\n");
    assert!(keys_under(&facts_of(&project, "x = 1\r\n"), "git.stored.").is_empty());
    project.git(["config", "core.autocrlf", "true"]);
    assert_eq!(
        facts_of(&project, "x = 1\r\n")["git.stored.main.py"],
        unix["code.files.main.py"]
    );
}

#[test]
fn a_project_in_a_subfolder_names_its_neighbours_files_and_reruns() {
    let project = TestProject::with_git();
    let script = "import sys, os; sys.path.append('../common'); import shift\n\
        open(os.environ['LEDGER_READOUTS'], 'a').write('{\"id\": \"a\", \"logprobs\": [%s]}' % shift.X)";
    project
        .write("evals/ledger.toml", "")
        .write("evals/main.py", script)
        .write("common/shift.py", "X = -1.5\n");
    project.write(".gitignore", "__pycache__\n").commit("start");
    project.write("common/shift.py", "X = -2.5\n");
    let run = |line: &str| {
        Output::of(
            project
                .command(LEDGER)
                .current_dir(project.path("evals"))
                .args(line.split(' ')),
        )
    };
    run("record -- python3 main.py").exits(0);
    let facts = run("show @ --format json").json()["facts"].take();
    assert_eq!(
        keys_under(&facts, "code.files."),
        ["../common/shift.py", "main.py"]
    );
    project.write("common/shift.py", "X = -3.5\n");
    let report = run("rerun @ --format json").exits(0).json();
    assert_eq!(
        (&report["verdict"], &report["changes"]),
        (&json!("identical"), &json!([]))
    );
}
