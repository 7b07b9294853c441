//! Generated keys, planted where people leave them; and what must survive.

use std::path::Path;

use ledger_schemas::{Readouts, Recipe, Run, Sequence};
use serde_json::json;
use sha2::{Digest, Sha512};

use super::super::*;

const BASE62: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const HEX: &str = "0123456789abcdef";

/// Places under names that say nothing.
const UNNAMED: [&str; 12] = [
    "client = Client(\"@\")",
    "X = '@'",
    "pair = (\"user\", \"@\")",
    "VALUE = (\n    \"@\"\n)",
    "  \"source\": [\"c = f(\\\"@\\\")\\n\"]",
    "  \"text\": \"done\\n@\"",
    "things:\n  - @\n",
    "thing: @",
    "export THING=@",
    "curl -H 'X-Thing: @' localhost",
    "post(\"https://hooks.example.com/services/T01/B02/@\")",
    "@@ -1 +1 @@\n-old\n+@\n",
];
/// Places whose words say that the value is a secret, without being a name that is listed.
const HINTED: [&str; 7] = [
    "wandb.login(key=\"@\")",
    "export TOGETHER_KEY=@",
    "auth = (\"user\", \"@\")",
    "api_keys:\n  - @\n  - @\n",
    "Authorization: Token @",
    "os.environ.setdefault(\"COHERE_KEY\", \"@\")",
    "add_argument(\"--key\", type=str, default=\"@\")",
];

/// The key number `seed`, of at most 64 characters.
fn key(alphabet: &str, length: usize, seed: usize) -> String {
    let bytes = Sha512::digest(format!("{alphabet}{length} {seed}"));
    let letter = |byte: &u8| char::from(alphabet.as_bytes()[usize::from(*byte) % alphabet.len()]);
    bytes.iter().take(length).map(letter).collect()
}

/// How many of 40 keys in each of `places` leave more than half of themselves behind.
fn leaks(places: &[&str], alphabet: &str, length: usize) -> usize {
    let mut leaks = 0;
    for (index, place) in places.iter().enumerate() {
        for seed in 0..40 {
            let key = key(alphabet, length, index * 40 + seed);
            let text = place.replace("@@", "##").replace('@', &key);
            let masked = Redactor::default().source(&text);
            let mut halves = (0..length / 2).map(|start| &key[start..=start + length / 2]);
            leaks += usize::from(halves.any(|half| masked.contains(half)));
        }
    }
    leaks
}

#[test]
fn no_generated_key_survives_under_a_name_that_says_nothing() {
    let (base64, url_safe) = (format!("{BASE62}+/"), format!("{BASE62}-_"));
    for (alphabet, length) in [
        (BASE62, 32),
        (BASE62, 48),
        (&BASE62[26..], 40),
        (&BASE62[..52], 40),
        (&url_safe, 43),
    ] {
        assert_eq!(
            leaks(&UNNAMED, alphabet, length),
            0,
            "{length} of {alphabet}"
        );
    }
    // In an address, a slash parts a key from the path, so there only its long pieces can be told.
    let unaddressed: Vec<_> = UNNAMED
        .into_iter()
        .filter(|place| !place.contains("://"))
        .collect();
    assert_eq!(leaks(&unaddressed, &base64, 40), 0);
}

#[test]
fn a_key_of_twenty_characters_is_found_nearly_always() {
    let leaks = leaks(&UNNAMED, BASE62, 20);
    assert!(leaks <= 5, "{leaks} of 480");
}

#[test]
fn a_hexadecimal_key_is_told_from_a_hash_by_the_words_before_it() {
    for length in [32, 40, 64] {
        assert_eq!(leaks(&HINTED, HEX, length), 0);
        assert_eq!(leaks(&UNNAMED, HEX, length), 40 * UNNAMED.len());
    }
    assert_eq!(leaks(&HINTED, BASE62, 35), 0);
}

#[test]
fn hashes_names_and_data_survive() {
    let (hex, base64) = (key(HEX, 40, 0), key(BASE62, 64, 0));
    for text in [
        format!("from_pretrained(name, token=token, revision=\"{hex}\")"),
        format!("cache_key = \"{hex}\"; path = \"hub/models--a--b/snapshots/{hex}/config.json\""),
        format!("\"integrity\": \"sha512-{base64}==\"\ntorch/__init__.py,sha256={base64},512"),
        format!("\"image/png\": \"{}\"", base64.repeat(9)),
        format!("diff --git a/x b/x\nGIT binary patch\nliteral 9\nz{base64}\n\n"),
        "CUDA_VISIBLE_DEVICES=GPU-8d63125e-6074-4143-befd-1139add7a797".into(),
        "ids = [151644, 8948, 198, 2610, 525, 1207, 16948, 11, 3465, 553, 54364]".into(),
        "Qwen2_5_VLForConditionalGeneration, XLMRobertaXLForSequenceClassification, GPTNeoXJapaneseForCausalLM".into(),
        "neuralmagic/Meta-Llama-3.1-8B-Instruct-quantized.w4a16 Qwen/Qwen3-235B-A22B-Instruct-2507-FP8".into(),
        "_mm512_maskz_cvtne2ps_pbh sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64".into(),
        "torch-2.11.0+cu129-cp312-cp312-manylinux_2_28_x86_64.whl results_2026-10-20T22-19-51.123456.json".into(),
        format!("ALPHABET = \"{BASE62}\""),
    ] {
        assert_eq!(Redactor::default().source(&text), text);
    }
}

#[test]
fn a_run_loses_its_keys_keeps_its_outputs_and_says_so() {
    let keys: Vec<String> = (0..7).map(|seed| key(BASE62, 36, seed)).collect();
    let (exported, answer) = (key(HEX, 64, 0), key(BASE62, 36, 99));
    let redactor = Redactor::new([("TOGETHER_KEY".to_owned(), exported.clone())].into_iter());
    let command = [
        "eval.py",
        &keys[0],
        "--api-key",
        &keys[1],
        &keys[2],
        "--thing",
        &exported,
    ]
    .map(String::from);
    let row = json!({
        "text": format!("api_key = '{answer}' {exported}"),
        "tokens": ["a", &exported[..9], &exported[9..], "b"],
        "token_ids": [1, 2, 3, 4],
        "meta": {"thing": [keys[3]], "password": "two words"},
        "sampling": {"user": keys[4]},
    });
    let mut run = Run {
        readouts: Readouts::Held(vec![serde_json::from_value::<Sequence>(row).unwrap()]),
        texts: [(
            "code.files.eval.py".to_owned(),
            format!("f('{}', '{}')", keys[5], keys[0]),
        )]
        .into(),
        ..Run::default()
    };
    run.manifest.recipe = Some(Recipe {
        command: command.to_vec(),
        ..Recipe::default()
    });
    run.manifest.facts.set("settings.command", command.to_vec());
    run.manifest.facts.set("env.THING", keys[6].clone());
    run.manifest
        .facts
        .set("input.files.secret", key(HEX, 64, 1));

    let warning = redactor.run(&mut run).unwrap();
    assert!(warning.message.contains("eval.py"), "{}", warning.message);
    let stored = format!("{run:?}");
    for secret in keys
        .iter()
        .map(String::as_str)
        .chain([&exported[9..], "two words"])
    {
        assert!(!stored.contains(secret), "{secret} is in {stored}");
    }
    assert!(stored.contains(&answer) && stored.contains(&key(HEX, 64, 1)));
    assert_eq!(
        run.texts["code.files.eval.py"],
        "f('<redacted:SECRET_3>', '<redacted:SECRET>')"
    );
    assert_eq!(
        run.sequences()[0].tokens.as_ref().unwrap(),
        &["a", "<redacted:TOGETHER_KEY>", "", "b"]
    );

    let once = run.clone();
    assert_eq!((redactor.run(&mut run), run), (None, once));
}

/// With `--nocapture` this lists the lines. `SECRETS_SCAN` names another folder to try.
#[test]
fn under_one_line_in_a_thousand_of_this_project_would_be_masked() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folders = match std::env::var_os("SECRETS_SCAN") {
        Some(folder) => vec![folder.into()],
        None => ["ledger", "verify", "schemas", "tests", "benches"]
            .map(|name| root.join(name))
            .to_vec(),
    };
    let (mut lines, mut masked) = (0, Vec::new());
    for entry in folders.iter().flat_map(walkdir::WalkDir::new) {
        let path = entry.unwrap().into_path();
        if !path
            .extension()
            .is_some_and(|extension| extension == "rs" || extension == "py")
        {
            continue;
        }
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        lines += text.lines().count();
        let after = Redactor::default().source(&text);
        let changed = text
            .lines()
            .zip(after.lines())
            .filter(|(before, after)| before != after);
        masked.extend(changed.map(|(line, _)| format!("{}: {}", path.display(), line.trim())));
    }
    let report = format!("{}\n{} of {lines} lines", masked.join("\n"), masked.len());
    #[allow(clippy::print_stdout)]
    {
        println!("{report}");
    }
    assert!(lines > 10_000 && masked.len() * 1000 < lines, "{report}");
}
