use ledger_schemas::{ModelUse, Silent, Source, Trace};

use crate::sandbox::{Sandbox, names, why_unknown};

#[test]
fn a_hub_snapshot_gives_its_id_commit_files_and_template() {
    let commit = "c".repeat(40);
    let snapshot = format!("hub/models--org--name/snapshots/{commit}");
    let project = Sandbox::new(&format!(
        r#"mkdir -p {snapshot} lora; touch lora/adapter_config.json lora/adapter_model.safetensors lora/optimizer.pt
        cd {snapshot}; touch config.json model.safetensors pytorch_model.bin README.md tokenizer.json
        echo '{{"chat_template": "hello"}}' > tokenizer_config.json"#
    ));
    let source = |id: &str, path: &str| Source {
        id: id.into(),
        revision: Some("main".into()),
        path: Some(project.root.join(path)),
    };
    let first = ModelUse {
        weights: source("org/name", &snapshot),
        tokenizer: None,
        adapters: vec![source("./lora", "lora")],
    };
    let second = ModelUse {
        weights: source("org/elsewhere", "absent"),
        ..ModelUse::default()
    };
    let seen = ledger_probe::models(&project.root, &[first.clone(), first, second], &Silent);

    assert_eq!(
        (
            seen.facts.text("model.id"),
            seen.facts.text("model.revision")
        ),
        (Some("org/name"), Some(commit.as_str()))
    );
    assert_eq!(
        names(&seen, "model.files"),
        [
            "config.json",
            "model.safetensors",
            "tokenizer.json",
            "tokenizer_config.json"
        ]
    );
    assert_eq!(seen.texts["model.chat_template"], "hello");
    assert_eq!(seen.facts.text("model.adapter.id"), Some("lora"));
    assert_eq!(
        names(&seen, "model.adapter.files"),
        ["adapter_config.json", "adapter_model.safetensors"]
    );
    assert!(why_unknown(&seen, "models.2.files.config.json").contains("not found"));
}

#[test]
fn a_gguf_in_the_arguments_is_the_model_with_all_its_parts() {
    let project =
        Sandbox::new("touch m-00001-of-00002.gguf m-00002-of-00002.gguf other.gguf lora.gguf");
    let seen = project.probe("llama-cli --lora lora.gguf -m m-00001-of-00002.gguf");
    assert_eq!(
        names(&seen, "model.files"),
        ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    );
    assert_eq!(names(&seen, "model.adapter.files"), ["lora.gguf"]);
    assert_eq!(names(&seen, "input"), [""; 0]);
    assert!(why_unknown(&seen, "packages.torch").contains("no Python"));
}

#[test]
fn a_model_that_is_named_and_traced_counts_once() {
    let project = Sandbox::new("mkdir m; touch m/config.json m/model.safetensors m/prompts.txt");
    let weights = Source {
        id: "m".into(),
        revision: None,
        path: Some(project.root.join("m")),
    };
    let read = project.paths(&["m/config.json", "m/prompts.txt"]);
    let trace = Trace {
        models: vec![ModelUse {
            weights,
            ..ModelUse::default()
        }],
        read,
        ..Trace::default()
    };
    let seen = project.probe_traced("lm_eval --model_args pretrained=./m,dtype=float32", &trace);
    assert_eq!(
        (seen.facts.text("model.id"), names(&seen, "models")),
        (Some("m"), vec![])
    );
    assert_eq!(names(&seen, "input.files"), ["m/prompts.txt"]);
}

#[test]
fn a_mixture_of_experts_has_their_number() {
    let project = Sandbox::new(
        r#"mkdir dense mixed; echo '{"num_experts": 0}' > dense/config.json
        echo '{"text_config": {"num_local_experts": 8}}' > mixed/config.json"#,
    );
    let model = |name: &str| ModelUse {
        weights: Source {
            id: name.into(),
            ..Source::default()
        },
        ..ModelUse::default()
    };
    let facts =
        ledger_probe::models(&project.root, &[model("dense"), model("mixed")], &Silent).facts;
    assert_eq!(
        (
            facts.value("model.experts"),
            facts.value("models.2.experts")
        ),
        (None, Some(&8.into()))
    );
}
