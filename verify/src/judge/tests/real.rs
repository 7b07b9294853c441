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

#[test]
fn a_float32_calibration_can_widen_the_limit_and_never_narrows_it() {
    let verdict = |noise: f64, calibrated_noise: f64| {
        let original = recorded_as(Engine { noise, ..FLOAT32 }.run(1), "float32");
        let mut replay = replay_of(&original);
        replay.readouts = FLOAT32.run(2).readouts;
        let found = replay.replay.as_mut().unwrap();
        found.evidence.engine.as_mut().unwrap().rounded_as = Some(Precision::Float32);
        found.calibration = Engine {
            noise: calibrated_noise,
            ..FLOAT32
        }
        .run(3);
        verify(&original, &replay).verdict.name()
    };
    assert_eq!(
        [
            verdict(4e-4, 4e-6),
            verdict(4e-4, 4e-4),
            verdict(1e-4, 4e-6)
        ],
        ["drift", "consistent", "consistent"]
    );
}
