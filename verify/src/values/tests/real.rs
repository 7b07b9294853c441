//! Real readouts of SmolLM2-135M-Instruct: the first 60 rows of the set `tune-short-smollm2`, which
//! `tests/drift/generate.py` writes. Each has one to four scored tokens.

use super::*;

fn readout(name: &str) -> Run {
    let path = format!(
        "{}/src/values/tests/smollm2/{name}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    );
    run_of(
        std::fs::read_to_string(path)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
    )
}

#[test]
fn another_attention_kernel_is_noise() {
    expect(
        &verify(&readout("f32"), &readout("f32.eager")),
        "consistent",
        "float32 noise",
    );
    expect(
        &verify(&readout("bf16"), &readout("bf16.eager")),
        "consistent",
        "bfloat16 noise",
    );
}

#[test]
fn real_faults_are_named() {
    assert_eq!(
        first_cause(&verify(&readout("f32"), &readout("bf16"))),
        "precision"
    );
    assert_eq!(
        first_cause(&verify(
            &readout("bf16.eager"),
            &readout("bf16.temperature")
        )),
        "temperature"
    );
    assert_eq!(
        first_cause(&verify(&readout("bf16.eager"), &readout("bf16.top-k"))),
        "renormalised"
    );
}

#[test]
fn a_calibrated_replay_passes_bfloat16_and_fails_int8_weights() {
    let (exact, rounded) = (readout("f32"), readout("bf16.eager"));
    let options = Options {
        calibration: Some((&exact, &rounded)),
        ..as_bfloat16()
    };
    expect(
        &compare(&readout("bf16"), &exact, &options),
        "consistent",
        "measured",
    );
    expect(
        &compare(&readout("bf16.int8"), &exact, &options),
        "drift",
        "",
    );
}
