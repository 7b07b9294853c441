//! Real readouts of SmolLM2-135M-Instruct: the first 60 rows of the set `tune-short-smollm2`, which
//! `tests/drift/generate.py` writes. Each has one to four scored tokens.

use ledger_schemas::{
    EngineEvidence, LimitFlags, QuantisedActivations, Replay, ReplayEvidence, ReplayedRow,
};

use super::*;

fn readout(name: &str) -> Run {
    let path = format!(
        "{}/../tests/drift/labelled/small-short-smollm2/{name}.jsonl",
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

/// The float32 readout, as the calibrated replay of `original`.
fn replay_of(original: &Run) -> Run {
    let row = |index| ReplayedRow {
        index,
        tokens: 1,
        ..ReplayedRow::default()
    };
    let engine = EngineEvidence {
        rows: (0..original.sequences().len()).map(row).collect(),
        rounded_as: Some(Precision::Bfloat16),
        ..EngineEvidence::default()
    };
    let evidence = ReplayEvidence {
        original: original.replay_digest(),
        flags: LimitFlags::default(),
        findings: Vec::new(),
        engine: Some(engine),
    };
    Run {
        replay: Some(Box::new(Replay {
            evidence,
            calibration: readout("bf16.eager"),
        })),
        ..readout("f32")
    }
}

#[test]
fn a_calibrated_replay_passes_bfloat16_and_fails_int8_weights() {
    let (honest, faulty) = (readout("bf16"), readout("bf16.int8"));
    expect(
        &verify(&honest, &replay_of(&honest)),
        "consistent",
        "measured",
    );
    expect(&verify(&faulty, &replay_of(&faulty)), "drift", "");
}

#[test]
fn a_replays_evidence_counts_only_beside_the_run_that_it_replays() {
    let replay = replay_of(&readout("bf16"));
    expect(
        &verify(&readout("bf16.eager"), &replay),
        "consistent",
        "bfloat16 noise",
    );
}

#[test]
fn a_replay_cannot_choose_the_limit_of_a_gate() {
    let faulty = readout("bf16.int8");
    let mut replay = replay_of(&faulty);
    replay.replay.as_mut().unwrap().evidence.flags.tolerance = Some(100.0);
    expect(&verify(&faulty, &replay), "drift", "");
    let as_replayed = Options {
        use_replay_flags: true,
        ..Options::default()
    };
    expect(
        &compare(&faulty, &replay, &as_replayed),
        "consistent",
        "tolerance",
    );
}

#[test]
fn a_replay_cannot_judge_the_noise_of_quantised_activations() {
    let noisy = readout("bf16.int8");
    let mut replay = replay_of(&noisy);
    let engine = replay
        .replay
        .as_mut()
        .unwrap()
        .evidence
        .engine
        .as_mut()
        .unwrap();
    engine.quantised_activations = Some(QuantisedActivations {
        bits: 8,
        why: "A's engine quantised its activations".to_owned(),
    });
    expect(&verify(&noisy, &replay), "inconclusive", "cannot judge");
    let broken = each_edited(&replay, |row| edit_value(row, 0, |value| value - 20.0));
    expect(&verify(&noisy, &broken), "drift", "");
}
