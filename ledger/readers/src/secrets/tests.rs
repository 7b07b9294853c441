mod planted;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Tokens are put together here, so that no scanner takes this file for a leak.
fn token(prefix: &str) -> String {
    format!("{prefix}{}", "aB3dE6gH9".repeat(4))
}

fn arguments(line: &str) -> String {
    Redactor::default()
        .arguments(&line.split(' ').map(String::from).collect::<Vec<_>>())
        .join(" ")
}

#[test]
fn only_the_names_of_secrets_are_secret() {
    for name in [
        "HF_TOKEN",
        "VLLM_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "--api-key",
        "apiKey",
        "DB_PASSWORD",
        "MY_TOKEN_2",
    ] {
        assert!(is_secret_name(name), "{name}");
    }
    for name in [
        "TOKENIZERS_PARALLELISM",
        "VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD",
        "HF_TOKEN_PATH",
        "eos_token",
        "--max-tokens",
        "--prompt-key",
        "PWD",
        "SSH_AUTH_SOCK",
        "",
    ] {
        assert!(!is_secret_name(name), "{name}");
    }
}

#[test]
fn a_known_value_is_named_after_its_variable_and_comes_back() {
    let variables = [
        ("MY_API_KEY", "correct horse"),
        ("VLLM_API_KEY", "EMPTY"),
        ("HOME", "/home/someone"),
    ];
    let redactor = Redactor::new(
        variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    let text = "login('correct horse') in /home/someone, EMPTY";
    let redacted = redactor.text(text);
    assert_eq!(
        redacted,
        "login('<redacted:MY_API_KEY>') in /home/someone, EMPTY"
    );
    assert_eq!(
        restore(&redacted, |_| Some("correct horse".into())).unwrap(),
        text
    );
    assert_eq!(
        restore(&redacted.repeat(2), |_| None).unwrap_err(),
        ["MY_API_KEY"]
    );
}

#[test]
fn secrets_are_found_by_shape_and_by_context() {
    let key = format!(
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        token("")
    );
    for (text, expected) in [
        (format!("-{}\n", token("hf_")), "-<redacted:HF_TOKEN>\n"),
        (
            format!("f('{}')", token("sk-proj-")),
            "f('<redacted:OPENAI_API_KEY>')",
        ),
        (format!("{0}.{0}.{0} x", token("eyJ")), "<redacted:JWT> x"),
        (
            key,
            "-----BEGIN RSA PRIVATE KEY-----<redacted:PRIVATE_KEY>-----END RSA PRIVATE KEY-----",
        ),
        (
            "https://me:p@ss@example.com/a@b".into(),
            "https://me:<redacted:URL_PASSWORD>@example.com/a@b",
        ),
        (
            format!("https://{}@example.com", token("")),
            "https://<redacted:URL_TOKEN>@example.com",
        ),
        (
            format!("https://example.com/?key={}&a=1", token("")),
            "https://example.com/?key=<redacted:KEY>&a=1",
        ),
        (
            "Authorization: Bearer letmein".into(),
            "Authorization: Bearer <redacted:AUTH_TOKEN>",
        ),
        (
            "+export DB_PASSWORD=swordfish\n".into(),
            "+export DB_PASSWORD=<redacted:DB_PASSWORD>\n",
        ),
        (
            "os.environ['WANDB_API_KEY'] = 'swordfish'".into(),
            "os.environ['WANDB_API_KEY'] = '<redacted:WANDB_API_KEY>'",
        ),
        (
            "{\"apiKey\": \"swordfish\"}".into(),
            "{\"apiKey\": \"<redacted:API_KEY>\"}",
        ),
        (
            "getenv('API_KEY', 'swordfish'); password: str | None = \"two words\"".into(),
            "getenv('API_KEY', '<redacted:API_KEY>'); password: str | None = \"<redacted:PASSWORD>\"",
        ),
        (
            r#""a(api_key=\"swordfish\"); b(api_key=\"marlin\")\n""#.into(),
            r#""a(api_key=\"<redacted:API_KEY>\"); b(api_key=\"<redacted:API_KEY_2>\")\n""#,
        ),
        (
            "password: hunter22\n".into(),
            "password: <redacted:PASSWORD>\n",
        ),
        (
            "serve --api-key swordfish --port 1".into(),
            "serve --api-key <redacted:API_KEY> --port 1",
        ),
    ] {
        assert_eq!(Redactor::default().text(&text), expected);
    }
}

#[test]
fn ordinary_code_is_left_alone() {
    for text in [
        "client = OpenAI(api_key=args.api_key, token=token)",
        "API_KEY = os.environ[\"OPENAI_API_KEY\"]\nAPI_KEY=os.getenv('X')",
        "tokenizer.pad_token = \"<|endoftext|>\"; token = \"international\"",
        "hf_model_name_or_path_for_the_second_evaluation = 'sk-learn-is-not-a-key-at-all'",
        "export HF_TOKEN=$MY_TOKEN; curl -H \"Authorization: Bearer ${KEY}\"",
        "api_key=\"EMPTY\", password: str, if password == \"abcdefg\"",
        "parser.add_argument(\"--api-key\", default=None)",
        "ssh://git@example.com/a.git http://localhost:8000/v1 Basic arithmetic",
        "the authorization token is api_key='hf_...'",
    ] {
        assert_eq!(Redactor::default().source(text), text);
    }
}

#[test]
fn arguments_lose_their_secrets_and_nothing_else() {
    assert_eq!(
        arguments("run --api-key abc --max-tokens 5"),
        "run --api-key <redacted:API_KEY> --max-tokens 5"
    );
    assert_eq!(
        arguments("run --password=a,b"),
        "run --password=<redacted:PASSWORD>"
    );
    assert_eq!(
        arguments("run model=m,api_key=abc,token=True"),
        "run model=m,api_key=<redacted:API_KEY>,token=True"
    );
    assert_eq!(
        arguments(&format!("run --token {}", token("hf_"))),
        "run --token <redacted:HF_TOKEN>"
    );
    assert_eq!(
        arguments("curl -u me:abc"),
        "curl -u me:<redacted:PASSWORD>"
    );
    let plain = "run --eos-token </s> --use-auth-token eval.json --api-key EMPTY -u 1000:1000";
    assert_eq!(arguments(plain), plain);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn redacting_twice_changes_nothing(text in "(API_KEY|--token|password|=|: | |\"|://|@|é|a1b2c3d4e5f6|x7Qz9Kq2Vw|Bearer |\n|\\\\|\\(|,|\\+|/){0,14}") {
        let redactor = Redactor::default();
        let once = redactor.source(&text);
        prop_assert_eq!(redactor.source(&once), once.as_ref());
    }
}
