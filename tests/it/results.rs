//! Results and speed, from files and from recorded commands.

mod recorded;
mod speed;

use serde_json::{Value, json};

use crate::project::TestProject;

/// A number from 0 to 1 that looks random, and is the same on every machine (SplitMix64).
fn draw(seed: u64, index: usize) -> f64 {
    let mut bits = (seed << 32 | index as u64)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
}

fn lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

#[track_caller]
fn metric<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut metrics = report["metrics"].as_array().unwrap().iter();
    let found = metrics.find(|metric| metric["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {}", report["metrics"]))
}

/// 200 rows with logprobs, of which those in `right` are correct, and their mean with `divisor` below the line.
fn graded(right: std::ops::Range<usize>, divisor: f64) -> String {
    let row = |index: usize| {
        let logprobs = [-0.1 - draw(0, index), -0.1 - draw(1, index)];
        json!({"id": format!("q{index}"), "text": format!("answer {index}"), "logprobs": logprobs, "correct": right.contains(&index)})
    };
    let rows: Vec<Value> = (0..200).map(row).collect();
    json!({"model": "org/m", "accuracy": right.len() as f64 / divisor, "rows": rows}).to_string()
}

#[test]
fn a_grader_that_changed_is_drift_with_the_cause_scoring_in_every_format() {
    let project = TestProject::new();
    project
        .write("a.json", graded(0..150, 200.0))
        .write("b.json", graded(50..150, 200.0));
    project
        .run("verify a.json a.json --strict --exact")
        .exits(0);
    let report = project.json("verify a.json b.json", 1);
    assert_eq!(report["causes"][0]["id"], "scoring");
    let correct = metric(&report, "correct");
    assert_eq!(
        [&correct["n"], &correct["broke"], &correct["fixed"]],
        [200, 50, 0]
    );
    assert_eq!(correct["flips"][0]["output_b"], "answer 0");
    for format in ["text", "markdown", "junit", "html"] {
        let output = project.run(&format!("verify a.json b.json --format {format}"));
        output
            .exits(1)
            .says("accuracy 0.75 → 0.50, 50 broke, 0 fixed");
    }
}

#[test]
fn an_off_by_one_in_the_mean_is_drift_though_no_row_changed() {
    let project = TestProject::new();
    project
        .write("a.json", graded(0..150, 200.0))
        .write("b.json", graded(0..150, 199.0));
    let report = project.json("verify a.json b.json", 1);
    assert_eq!(report["causes"][0]["id"], "scoring");
    let findings = ["accuracy", "correct"].map(|name| &metric(&report, name)["finding"]);
    assert_eq!(findings, ["moved", "equal"]);
}

#[test]
fn a_grade_in_words_that_changed_is_drift() {
    let project = TestProject::new();
    for numbers in ["logprob", "score"] {
        for (name, last) in [("a", "good"), ("b", "bad")] {
            let rows: String = (0..20)
                .map(|row| format!("q{row},-0.{row}37,good\n"))
                .collect();
            project.write(
                &format!("{name}.csv"),
                format!("id,{numbers},verdict\n{rows}last,-0.5,{last}\n"),
            );
        }
        project.run("verify a.csv b.csv").exits(1).says("verdict");
    }
}

/// 63 questions with 8 samples each, as question, sample, output and whether it is right.
fn samples(seed: u64, skill: f64) -> impl Iterator<Item = (usize, usize, String, bool)> {
    (0..504).map(move |index| {
        let chance = skill * (0.35 + 0.6 * draw(99, index / 8));
        let output = format!("It is {}.", (draw(seed + 50, index) * 1e3) as u32);
        (index / 8, index % 8, output, draw(seed, index) < chance)
    })
}

#[test]
fn a_sampled_run_is_judged_by_question_in_each_shape_that_people_write() {
    type Shape = fn(u64, f64) -> String;
    let shapes: [(&str, Shape); 4] = [
        ("numbered.jsonl", |seed, skill| {
            lines(samples(seed, skill).map(|(question, sample, output, right)| {
                json!({"id": format!("q{question}"), "sample": sample, "output": output, "correct": right})
            }))
        }),
        ("repeated.jsonl", |seed, skill| {
            lines(samples(seed, skill).map(|(question, _, _, right)| json!({"question_id": question, "reward": u8::from(right)})))
        }),
        ("table.csv", |seed, skill| {
            let rows = samples(seed, skill).map(|(question, sample, output, right)| {
                format!("q{question},{sample},{output},{right}\n")
            });
            format!("id,sample,response,correct\n{}", rows.collect::<String>())
        }),
        ("summary.json", |seed, skill| {
            let right = samples(seed, skill).filter(|sample| sample.3).count();
            let rows: Vec<Value> = samples(seed, skill)
                .map(|(question, sample, output, right)| {
                    json!({"id": format!("q{question}-{sample}"), "question_id": format!("q{question}"), "completion": output, "correct": right})
                })
                .collect();
            json!({"temperature": 0.7, "accuracy": right as f64 / 504.0, "samples": rows})
                .to_string()
        }),
    ];
    let project = TestProject::new();
    for (name, shape) in shapes {
        for (side, seed, skill) in [("a", 1, 1.0), ("b", 2, 1.0), ("worse", 3, 2.0 / 3.0)] {
            project.write(&format!("{side}-{name}"), shape(seed, skill));
        }
        let report = project.json(&format!("verify a-{name} b-{name}"), 3);
        let first = &report["metrics"][0];
        assert_eq!([&first["n"], &first["questions"]], [504, 63], "{name}");
        assert!(first["decidable"].as_f64().unwrap() > 0.05, "{name}");
        project
            .run(&format!("verify a-{name} b-{name} --margin 0.15"))
            .exits(0);
        project
            .run(&format!("verify a-{name} b-{name} --margin 0.01"))
            .exits(3);
        project
            .run(&format!("verify a-{name} worse-{name} --margin 0.15"))
            .exits(1)
            .says("finds a shift");
    }
}
