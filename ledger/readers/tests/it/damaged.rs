//! Input that cannot be read gets an error with the file, the place and the cause.

use crate::refusal;

#[test]
fn each_fault_is_named() {
    let deep = |open: &str, close: &str, depth: usize| {
        format!("{}1{}", open.repeat(depth), close.repeat(depth)).into_bytes()
    };
    let zstd = zstd::encode_all("{\"logprobs\":[-1]}\n".repeat(99).as_bytes(), 1).unwrap();
    let cases: [(Vec<u8>, &str); 18] = [
        (b"".into(), "file: it is empty"),
        (b" \r\n\n".into(), "file: it is empty"),
        (b"{}".into(), "file: it holds no fact and no value"),
        (b"[]".into(), "file: it holds no fact and no value"),
        ((0..=255).collect(), "file: it is binary data"),
        (
            b"{\n\"model\": \"m\",\n\"seed\": [1,".into(),
            "file, line 3, column 11: the JSON is cut short",
        ),
        (
            b"{\"logprobs\":[-1]}\n\n{\"logprobs\":[-".into(),
            "file, line 3, column 14: the JSON is cut short",
        ),
        (
            b"{\"logprobs\":[-1]}\nTraceback\n".into(),
            "file, line 2, column 1: invalid JSON",
        ),
        (
            b"{\"model\":\"caf\xe9\"}".into(),
            "the text is not valid UTF-8",
        ),
        (deep("[", "]", 100_000), "nested more than 100 levels deep"),
        (
            deep("{\"a\":", "}", 100_000),
            "nested more than 100 levels deep",
        ),
        (
            deep("{\"a\":", "}", 150),
            "nested more than 100 levels deep",
        ),
        (
            zstd[..zstd.len() - 4].into(),
            "the zstd data is cut short or damaged",
        ),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n".into(),
            "`git lfs pull`",
        ),
        (
            b"Dear reader, this is a letter.\nYours, truly\n".into(),
            "it is not a run record",
        ),
        (
            b"Loading\n{\"smi\": \"NVIDIA-SMI Driver Version: 550.1\"}".into(),
            "line 2: JSON begins here",
        ),
        (
            b"# scores\n\n{\"logprobs\":[-1]}\n# more\n{\"logprobs\":[-".into(),
            "line 5, column 14",
        ),
        (
            b"id,logprob\na,-1\nb\n".into(),
            "line 3: the row has 1 field, and the header 2",
        ),
    ];
    for (content, expected) in cases {
        let error = refusal(content);
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
fn yaml_cannot_exhaust_the_stack_or_the_memory() {
    let level = |n: usize| {
        format!(
            "l{n}: &l{n} [{}]\n",
            vec![format!("*l{}", n - 1); 9].join(",")
        )
    };
    let laughs = format!(
        "model: m\nl0: &l0 [x]\n{}",
        (1..30).map(level).collect::<String>()
    );
    for text in [
        laughs,
        "- ".repeat(50_000),
        format!("model: {}", "[".repeat(50_000)),
    ] {
        assert!(refusal(text).contains("invalid YAML"));
    }
}
