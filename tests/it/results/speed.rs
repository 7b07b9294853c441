//! Logs of timed calls under `--max-slowdown`.

use serde_json::json;

use super::{draw, lines};
use crate::project::TestProject;

/// For each of three prompts, one cold call and `warm` warm ones, with 4% noise. `factor` slows a call.
fn log(seed: u64, warm: usize, factor: fn(&str, usize) -> f64) -> String {
    let mut calls = Vec::new();
    for (prompt, usual) in [("short", 250.0), ("medium", 2_500.0), ("long", 9_000.0)] {
        for repeat in 0..=warm {
            // Twelve uniform numbers sum to nearly a normal one.
            let noise: f64 = (0..12)
                .map(|term| draw(seed, calls.len() * 12 + term) - 0.5)
                .sum();
            let time = usual * (1.0 + 0.04 * noise) * factor(prompt, repeat);
            calls.push(json!({
                "prompt_id": prompt,
                "run_idx": repeat,
                "phase": if repeat == 0 { "cold" } else { "warm" },
                "total_duration_ms": time.round(),
                "completion_tokens": 100,
            }));
        }
    }
    lines(calls)
}

#[test]
fn a_bound_passes_honest_repeats_and_fails_a_slow_prompt_or_a_slow_tail() {
    let project = TestProject::new();
    project
        .write("a.jsonl", log(1, 40, |_, _| 1.0))
        .write("honest.jsonl", log(2, 40, |_, _| 1.0))
        .write(
            "prompt.jsonl",
            log(3, 40, |prompt, _| if prompt == "short" { 1.6 } else { 1.0 }),
        )
        .write(
            "tail.jsonl",
            log(4, 40, |_, repeat| if repeat % 4 == 1 { 3.0 } else { 1.0 }),
        );
    let bounded =
        |name: &str| project.run(&format!("verify a.jsonl {name}.jsonl --max-slowdown 1.2"));
    bounded("honest").exits(0);
    bounded("prompt")
        .exits(1)
        .says("total_duration_ms of short, warm is 1.");
    bounded("tail").exits(1).says("in the tail");

    let first = &project.json("verify a.jsonl prompt.jsonl", 0)["speed"][0];
    let named = [&first["name"], &first["group"], &first["finding"]];
    assert_eq!(named, ["total_duration_ms", "short, warm", "slower"]);
}

#[test]
fn two_calls_a_prompt_settle_no_bound() {
    let project = TestProject::new();
    project
        .write("a.jsonl", log(1, 1, |_, _| 1.0))
        .write("b.jsonl", log(2, 1, |_, _| 1.0));
    project.run("verify a.jsonl b.jsonl").exits(0);
    project
        .run("verify a.jsonl b.jsonl --max-slowdown 1.2")
        .exits(3)
        .says("too few calls");
}
