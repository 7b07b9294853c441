//! The readout exchange format, and files as people save them.

use std::io::Write;

use ledger_readers::read_readouts_lossy;
use ledger_schemas::{Alternatives, Meaning, Origin, Sampling, Score, Seed, Sequence, Silent};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection::vec, option};

use crate::{fixture, read, refusal};

fn score() -> impl Strategy<Value = Score> {
    prop_oneof![
        any::<u64>().prop_map(Score::from_bits),
        any::<f32>().prop_map(Score::from),
        Just(Score::ABSENT)
    ]
}

prop_compose! {
    fn sequence()(
        logprobs in option::of(vec(score(), 0..4)),
        sum in score(),
        ids in option::of(vec(any::<u32>(), 0..4)),
        prompt in option::of(".{0,5}"),
        text in option::of(".{0,5}"),
        top in option::of(vec(vec((any::<u32>(), score()), 0..3), 0..3)),
        by_text in any::<bool>(),
        seed in option::of(any::<u64>()),
        sample in 0u32..3,
    ) -> Sequence {
        let as_text = |position: Vec<(u32, Score)>| position.into_iter().map(|(id, score)| (format!("t{id}"), score));
        Sequence {
            sample,
            logprob_sum: logprobs.is_none().then_some(sum),
            logprobs: logprobs.map(|scores| scores.into_iter().collect()),
            prompt_token_ids: ids.clone(),
            token_ids: ids,
            prompt,
            text,
            top_logprobs: top.map(|top| if by_text { Alternatives::from_texts(top.into_iter().map(as_text)) } else { Alternatives::from_ids(top) }),
            origin: seed.map(|_| Origin::Generated),
            meaning: by_text.then_some(Meaning::Raw),
            sampling: seed.map(|seed| Box::new(Sampling { seed: Some(Seed(seed)), ..Sampling::default() })),
            extra: seed.map(|seed| ("latency_ms".to_owned(), seed.into())).into_iter().collect(),
            ..Sequence::default()
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn export_and_reading_change_nothing(mut sequences in vec(sequence(), 1..4), named in any::<bool>()) {
        for (index, sequence) in sequences.iter_mut().enumerate() {
            sequence.id = named.then(|| format!("q{index}"));
        }
        let lines: String = sequences.iter().map(|sequence| serde_json::to_string(sequence).unwrap() + "\n").collect();
        let run = read(lines);
        prop_assert_eq!(run.sequences(), sequences);
    }
}

#[test]
fn outputs_without_scores_survive_export_too() {
    let lines = "{\"origin\":\"generated\",\"text\":\"x\"}\n{\"id\":\"b\",\"token_ids\":[1]}\n{\"id\":\"c\",\"error\":\"cut\"}\n";
    let run = read(lines);
    assert_eq!(
        run.sequences()
            .iter()
            .map(|s| serde_json::to_string(s).unwrap() + "\n")
            .collect::<String>(),
        lines
    );
}

#[test]
fn a_repeated_id_and_a_bad_column_are_errors() {
    let first = "{\"id\":\"a\",\"logprobs\":[-1],\"token_ids\":[1]}\n";
    assert!(refusal(first.repeat(2)).contains("id \"a\", sample 0, appears twice"));
    let error = refusal(format!(
        "{first}\n{{\"id\":\"b\",\"logprobs\":[-1],\"token_ids\":[-4]}}"
    ));
    assert!(
        error.ends_with(
            "line 3: `token_ids` is not made of token ids, which are whole numbers from 0"
        ),
        "{error}"
    );
    assert!(
        refusal(r#"{"id":"a","logprobs":["low"]}"#)
            .ends_with("`logprobs` is not a list of logprobs in any known shape")
    );
}

#[test]
fn what_a_killed_run_left_is_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "{\"logprobs\":[-1]}\n{\"logpro\n{\"logprobs\":[-2]}\n{\"logprobs\":[-3",
    )
    .unwrap();
    let (sequences, errors) = read_readouts_lossy(file.path(), &Silent);
    assert_eq!(sequences.len(), 2);
    assert_eq!(
        errors.iter().map(|error| error.line).collect::<Vec<_>>(),
        [Some(2), Some(4)]
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    for name in [
        "readouts.jsonl",
        "calls.jsonl",
        "receipt/result.json",
        "stream.sse",
        "nvidia-smi.txt",
        "scores.csv",
    ] {
        let text = std::fs::read_to_string(fixture(name)).unwrap();
        let marked = format!("\u{feff}{text}");
        let variants = [
            marked.clone().into_bytes(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            format!("\n \n{}\n\n", text.trim_end()).into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            gzip(marked.as_bytes()),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(read(variant), read(&text), "variant {index} of {name}");
        }
    }
}

#[test]
fn comments_and_fences_around_json_are_passed_over() {
    for name in ["readouts.jsonl", "calls.jsonl", "receipt/result.json"] {
        let text = std::fs::read_to_string(fixture(name)).unwrap();
        for variant in [
            format!("# saved by hand\n\n// twice\n{text}"),
            format!("```json\n{text}\n```\n"),
        ] {
            assert_eq!(read(variant), read(&text), "{name}");
        }
    }
}

#[test]
fn a_table_keeps_its_cells_whatever_they_hold() {
    let expected = r#"a [-1.0] "x"; b [-2.0] " y""#;
    crate::assert_outlines(&[
        ("id,logprob,output\na,-1,x\nb,-2, y\n", expected),
        ("id, logprob, output\na, -1, x\nb, -2,  y\n", expected),
        ("sep=;\nid;logprob;output\na;-1;x\nb;-2; y\n", expected),
        (
            "id,logprob,output\na,-1,\"so\n{\nModel name: x\"\n",
            r#"a [-1.0] "so\n{\nModel name: x""#,
        ),
    ]);
}
