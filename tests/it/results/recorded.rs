//! Recorded commands: their results at the gate, and the keys in them.

use super::{draw, metric};
use crate::project::TestProject;

const EVAL: &str = r#"
import json, os, time
from grade import grade, mean
rows = []
with open(os.environ["LEDGER_READOUTS"], "a") as readouts:
    for index in range(40):
        text = ["Paris", "It is Paris", "Paris", "Lyon"][index % 4]
        print(json.dumps({"id": f"q{index}", "text": text, "logprobs": [-0.1 - index / 7, -0.37]}), file=readouts)
        rows.append({"id": f"q{index}", "output": text, "correct": grade(text)})
summary = {"accuracy": mean([row["correct"] for row in rows]), "finished_at": time.time(), "rows": rows}
json.dump(summary, open("results.json", "w"))
"#;
const GRADE: &str = "def grade(text):\n    return 'Paris' in text\ndef mean(all):\n    return sum(all) / len(all)\n";

#[test]
fn the_gate_leads_with_a_result_that_an_edit_to_the_grader_moved() {
    let project = TestProject::with_git();
    project
        .write("eval.py", EVAL)
        .write("grade.py", GRADE)
        .write(".gitignore", "results.json\n__pycache__\n");
    project.commit("Add an eval");
    let record = || {
        project
            .run("record --name eval -- python3 eval.py")
            .exits(0)
    };
    record();
    project.run("baseline eval @ --reason first").exits(0);
    project.commit("Set the baseline");
    record();
    project.run("verify eval @ --strict --exact").exits(0);

    let edits = [
        (
            "'Paris' in text",
            "'Paris' == text.strip()",
            "accuracy 0.75 → 0.50, 10 broke, 0 fixed",
        ),
        ("len(all)", "(len(all) - 1)", "accuracy 0.750 → 0.769"),
    ];
    for (old, new, movement) in edits {
        project.write("grade.py", GRADE.replace(old, new));
        record();
        let report = project.json("verify eval @", 1);
        assert_eq!(metric(&report, "accuracy")["finding"], "moved");
        let cause = &report["causes"][0];
        assert_eq!(
            [&cause["id"], &cause["facts"][0]],
            ["scoring", "code.files.grade.py"]
        );
        for format in ["text", "markdown", "junit", "html"] {
            project
                .run(&format!("gate @ --base main --format {format}"))
                .exits(1)
                .says(movement);
        }
    }
}

#[test]
fn flips_that_cancel_do_not_pass_the_gate_where_the_rows_are_withheld() {
    let project = TestProject::with_git();
    project
        .write("eval.py", EVAL)
        .write("grade.py", GRADE)
        .write("ledger.toml", "[store]\nprivate = true\n")
        .write(".gitignore", "results.json\n__pycache__\n");
    project.commit("Add an eval");
    project.run("record -- python3 eval.py").exits(0);
    project.run("baseline eval @").exits(0);
    project.commit("Set the baseline");

    let same_accuracy = GRADE.replace("'Paris' in text", "text != 'It is Paris'");
    project.write("grade.py", same_accuracy);
    project.run("record -- python3 eval.py").exits(0);
    project.run("gate @ --base main").exits(1);

    // Another clone has the entries, but not the private rows.
    std::fs::remove_dir_all(project.path("runs/.local")).unwrap();
    project.run("gate @ --base main").exits(3);
}

#[test]
fn no_key_is_stored_and_a_rerun_asks_for_those_that_it_needs() {
    let key = |seed: u64| -> String {
        let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
        (0..36)
            .map(|index| char::from(alphabet[(draw(seed, index) * 62.0) as usize]))
            .collect()
    };
    let keys = [0, 1, 2, 3, 4, 5].map(key);
    let project = TestProject::with_git();
    for name in ["eval.py", "notes.ipynb", "job.yaml", "job.sh"] {
        project.write(name, "\n");
    }
    project.commit("Start");
    let row = format!(
        r#"{{"id": "q", "logprobs": [-0.37], "thing": "{}"}}"#,
        keys[4]
    );
    let script = format!(
        "import os\nX = '{}'\nopen(os.environ['LEDGER_READOUTS'], 'a').write('{row}\\n')\n",
        keys[0]
    );
    project
        .write("eval.py", script)
        .write(
            "notes.ipynb",
            format!(r#"{{"source": ["f(\"{}\")\n"]}}"#, keys[1]),
        )
        .write("job.yaml", format!("things:\n  - {}\n", keys[2]))
        .write("job.sh", format!("export THING={}\n", keys[3]));
    let record = format!(
        "record --name eval --out ../run.json -- python3 eval.py {}",
        keys[5]
    );
    project.run(&record).exits(0).says("was masked in");

    let stored = [project.path("runs"), project.path("../run.json")];
    let mut text = String::new();
    for entry in stored.iter().flat_map(walkdir::WalkDir::new) {
        let path = entry.unwrap().into_path();
        if path.is_file() {
            let bytes = std::fs::read(&path).unwrap();
            text += &String::from_utf8_lossy(&zstd::decode_all(&bytes[..]).unwrap_or(bytes));
        }
    }
    assert!(text.contains("export THING=<redacted:SECRET"), "{text}");
    text += &project
        .run("export ../run.json --format readouts")
        .exits(0)
        .stdout;
    for key in &keys {
        assert!(!text.contains(key), "{key} is in\n{text}");
    }
    project.run("rerun eval --yes").exits(2).says("SECRET_2");
}
