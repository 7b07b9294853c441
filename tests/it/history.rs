//! The ledger itself: naming runs, `log`, `show`, `check`, `import` and `export`.

use std::fs;

use crate::project::TestProject;

const ROWS: &str = r#"{"id":"a","prompt_token_ids":[1],"token_ids":[2,3],"logprobs":[-0.10000000149011612,-0.1],"top_logprobs":[[[2,-0.10000000149011612],[7,"-Infinity"]],[]],"note":"kept"}
{"id":"a","sample":1,"origin":"generated","tokens":["é"],"logprobs":[-0.0],"top_logprobs":[[["é",-0.0]]]}
{"id":"b","logprob_sum":-12.5}
"#;

fn import(project: &TestProject, name: &str) -> String {
    project.write("rows.jsonl", ROWS);
    project
        .run(&format!("import rows.jsonl --name {name}"))
        .exits(0)
        .stdout
        .trim()
        .to_owned()
}

#[test]
fn export_and_import_change_nothing() {
    let project = TestProject::new();
    let id = import(&project, "rows");
    assert_eq!(
        project.run("export @ --format readouts").exits(0).stdout,
        ROWS
    );
    assert_eq!(project.json("show @", 0)["imported"], true);

    let other = TestProject::new();
    other.write(
        "a.json",
        project.run("export @ --format run").exits(0).stdout,
    );
    assert_eq!(other.run("import a.json").exits(0).stdout.trim(), id);
    assert_eq!(other.run("export @ --format readouts").stdout, ROWS);
}

#[test]
fn a_run_is_found_by_position_name_prefix_and_path() {
    let project = TestProject::new();
    let ids = ["eval", "eval", "other"].map(|name| import(&project, name));
    project.write("eval/notes.txt", "a folder of the same name");
    let entry = format!("runs/{}.json", ids[0]);
    for (spec, id) in [
        ("@", 2),
        ("@~2", 0),
        ("eval", 1),
        (&ids[0][..8], 0),
        (&entry, 0),
    ] {
        assert_eq!(
            project.json(&format!("show {spec}"), 0)["id"],
            ids[id],
            "{spec}"
        );
    }
    project.run("show @~3").exits(2).says("holds 3 run");
    project
        .run("show missing.json")
        .exits(2)
        .says("missing.json is not a file");
    assert_eq!(
        project
            .run("log --name eval -n 1")
            .stdout
            .split_whitespace()
            .next(),
        Some(&ids[1][..12])
    );
}

#[test]
fn check_finds_an_edit_and_a_deletion_and_ignores_the_users_files() {
    let project = TestProject::with_git();
    project
        .write("runs/results.json", "{")
        .write("runs/baselines/mine.txt", "")
        .write("runs/blobs/x", "");
    let entry = format!("runs/{}.json", import(&project, "rows"));
    project.commit("a run");
    project.run("check").exits(0).says("sound: 1 run");

    project.write(&entry, project.read(&entry).replace("\"rows\"", "\"cows\""));
    project.run("check").exits(1).says("was altered");
    project
        .run("verify @ rows.jsonl")
        .exits(2)
        .says("was altered");
    fs::remove_file(project.path(&entry)).unwrap();
    project.run("check").exits(1).says("has been deleted");
}

#[test]
fn a_portable_file_reads_as_people_save_it_and_not_when_edited_or_cut() {
    let project = TestProject::new();
    project
        .write("rows.jsonl", ROWS)
        .run("import rows.jsonl --out a.json")
        .exits(0);
    let text = project.read("a.json");
    let utf16: Vec<u8> = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let mut compact: serde_json::Value = serde_json::from_str(&text).unwrap();
    compact.sort_all_objects();
    for saved in [utf16, compact.to_string().into_bytes()] {
        assert_eq!(
            project
                .write("b.json", saved)
                .run("export b.json --format readouts")
                .exits(0)
                .stdout,
            ROWS
        );
    }
    project
        .write("b.json", text.replace("\"logprobs\": 4", "\"logprobs\": 5"))
        .run("gate b.json")
        .exits(2)
        .says("altered");
    project
        .write("b.json", &text[..text.len() / 2])
        .run("show b.json")
        .exits(2)
        .says("b.json")
        .says("line");
}
