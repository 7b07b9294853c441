use std::fs;
use std::path::Path;

use ledger_engine::kernels::Cpu;
use ledger_engine::{Job, Others, Package, Task};
use ledger_schemas::Silent;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{fixture, read_json};

/// A copy of a fixture, with these options added to its `file`.
fn altered(name: &str, file: &str, options: &Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let mut config = read_json(&fixture(name).join(file));
    config
        .as_object_mut()
        .unwrap()
        .extend(options.as_object().unwrap().clone());
    fs::write(folder.path().join(file), config.to_string()).unwrap();
    folder
}

fn fault(model: &Path, adapter: Option<&Path>) -> Option<String> {
    let loaded =
        Package::open(model, adapter).and_then(|package| package.load(Cpu::new(1), None, &Silent));
    loaded.err().map(|error| error.to_string())
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    let cases = [
        (
            "llama",
            json!({"model_type": "mamba"}),
            "\"mamba\" (not one of",
        ),
        (
            "llama",
            json!({"model_type": "deepseek_v4"}),
            "it needs four residual streams",
        ),
        ("llama", json!({"is_causal": false}), "is_causal = false"),
        (
            "llama",
            json!({"num_hidden_layers": 2_000_000}),
            "at most 1024",
        ),
        ("qwen3_5", json!({"hidden_act": "gelu"}), "hidden_act"),
        (
            "qwen3_5",
            json!({"output_gate_type": "sigmoid"}),
            "output_gate_type",
        ),
        (
            "../models/gemma2",
            json!({"use_bidirectional_attention": true}),
            "use_bidirectional_attention",
        ),
        (
            "../models/gemma3_text",
            json!({"attn_logit_softcapping": 50.0}),
            "attn_logit_softcapping",
        ),
        (
            "../models/mixtral",
            json!({"num_experts_per_tok": 4}),
            "there are 3 experts",
        ),
        (
            "../models/mixtral",
            json!({"num_local_experts": 2}),
            "the model needs [2, 16]",
        ),
        (
            "../models/deepseek_v3",
            json!({"n_group": 4}),
            "equal groups",
        ),
        (
            "../models/deepseek_v3",
            json!({"scoring_func": "softmax"}),
            "scoring_func",
        ),
        (
            "../models/awq",
            json!({"quantization_config": null}),
            "no tensor is named layers.0.self_attn.q_proj.weight",
        ),
        (
            "../models/fp8_channel",
            json!({"quantization_config": null}),
            "the type F8_E4M3",
        ),
        (
            "llama",
            json!({"architectures": ["LlamaForSequenceClassification"]}),
            "SequenceClassification",
        ),
        (
            "llama",
            json!({"quantization_config": {"quant_method": "bitsandbytes"}}),
            "quant_method = \"bitsandbytes\" (not one of",
        ),
        ("llama", json!({"hidden_act": "relu2"}), "relu2"),
        (
            "llama",
            json!({"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
            "dynamic",
        ),
        (
            "llama",
            json!({"rope_scaling": {"rope_type": "yarn", "factor": 2.0, "mscale": 0.7}}),
            "mscale",
        ),
        (
            "llama",
            json!({"partial_rotary_factor": 0.7}),
            "partial_rotary_factor",
        ),
        (
            "llama",
            json!({"attn_logit_softcapping": 50.0}),
            "attn_logit_softcapping",
        ),
        ("llama", json!({"sliding_window": 4}), "sliding_window"),
        (
            "llama",
            json!({"num_attention_heads": 0}),
            "num_attention_heads is 0",
        ),
        ("llama", json!({"num_key_value_heads": 3}), "cannot share 3"),
        (
            "llama",
            json!({"hidden_size": "wide"}),
            "hidden_size: invalid type",
        ),
        (
            "llama",
            json!({"intermediate_size": 41}),
            "has the shape [264, 24], but the model needs [41, 24]",
        ),
        ("llama", json!({"num_hidden_layers": 1}), "model.layers.1."),
        (
            "llama",
            json!({"tie_word_embeddings": false}),
            "no tensor is named lm_head.weight",
        ),
        (
            "qwen2",
            json!({"tie_word_embeddings": true}),
            "lm_head.weight differs",
        ),
        (
            "qwen3",
            json!({"layer_types": ["full_attention", "chunked_attention"]}),
            "chunked_attention",
        ),
        (
            "qwen3_5",
            json!({"attn_output_gate": false}),
            "attn_output_gate",
        ),
        (
            "gpt2",
            json!({"add_cross_attention": true}),
            "add_cross_attention",
        ),
    ];
    for (name, options, words) in cases {
        let fault = fault(altered(name, "config.json", &options).path(), None);
        assert!(
            fault.as_ref().is_some_and(|fault| fault.contains(words)),
            "{options}: {fault:?}"
        );
    }
}

#[test]
fn an_unknown_or_wrong_quantisation_option_is_refused_by_its_full_name() {
    let cases = [
        (
            "awq",
            "/version",
            json!("gemv"),
            "quantization_config.version = \"gemv\"",
        ),
        (
            "awq",
            "/group_size",
            json!(32),
            "qzeros has the shape [2, 4], but the model needs [1, 4]",
        ),
        ("awq", "/group_size", json!(4), "in groups of 4"),
        ("gptq", "/bits", json!(3), "quantization_config.bits = 3"),
        ("gptq", "/checkpoint_format", json!("marlin"), "marlin"),
        (
            "gptq",
            "/dynamic",
            json!({"+:.*mlp.*": {"bits": 8}}),
            "quantization_config.dynamic",
        ),
        ("fp8_block", "/fmt", json!("e5m2"), "e5m2"),
        (
            "fp8_block",
            "/weight_block_size",
            json!([0, 24]),
            "weight_block_size",
        ),
        (
            "fp8_block",
            "/shuffle",
            json!(true),
            "quantization_config.shuffle = true",
        ),
        (
            "nvfp4",
            "/transform_config",
            json!({"config_groups": {"u": {}}}),
            "transform_config",
        ),
        (
            "nvfp4",
            "/kv_cache_scheme",
            json!({"num_bits": 8}),
            "kv_cache_scheme",
        ),
        (
            "nvfp4",
            "/sparsity_config",
            json!({"format": "sparse-24-bitmask"}),
            "sparsity_config.format",
        ),
        (
            "nvfp4",
            "/config_groups/group_0/weights/twist",
            json!(2),
            "group_0.weights.twist = 2",
        ),
        (
            "int4_symmetric",
            "/config_groups/group_0/weights/symmetric",
            json!(false),
            "weight_zero_point",
        ),
        (
            "int4_zero_points",
            "/config_groups/group_0/weights/symmetric",
            json!(true),
            "zero points",
        ),
        (
            "mxfp4_quark",
            "/global_quant_config/weight/dtype",
            json!("mx"),
            "weight.dtype = \"mx\"",
        ),
        (
            "mxfp4_quark",
            "/algo_config",
            json!([{"name": "rotation"}]),
            "algo_config",
        ),
    ];
    for (name, pointer, value, words) in cases {
        let name = format!("../models/{name}");
        let mut options =
            read_json(&fixture(&name).join("config.json"))["quantization_config"].take();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        options.pointer_mut(parent).unwrap()[key] = value;
        let folder = altered(
            &name,
            "config.json",
            &json!({"quantization_config": options}),
        );
        let fault = fault(folder.path(), None);
        assert!(
            fault.as_ref().is_some_and(|fault| fault.contains(words)),
            "{pointer}: {fault:?}"
        );
    }
}

#[test]
fn a_damaged_gguf_file_is_an_error_and_never_a_panic() {
    let (folder, whole) = (
        tempfile::tempdir().unwrap(),
        fs::read(fixture("../models/qwen3moe.gguf")).unwrap(),
    );
    let path = folder.path().join("model.gguf");
    fs::write(&path, &whole[..whole.len() - 40]).unwrap();
    assert!(fault(&path, None).unwrap().contains("may be cut short"));
    let mut refused = 0;
    // The header ends before this.
    for place in (0..1500).step_by(3) {
        let mut bytes = whole.clone();
        bytes[place] ^= [0xff, 1, 0x10, 2][place % 4];
        fs::write(&path, bytes).unwrap();
        refused += usize::from(fault(&path, None).is_some());
    }
    assert!(refused > 400, "{refused}");
}

#[test]
fn options_that_change_nothing_are_accepted() {
    let options = json!({"attention_dropout": 0.1, "rope_interleaved": false, "quantization_config": null, "trained_by": "x"});
    assert_eq!(
        fault(altered("llama", "config.json", &options).path(), None),
        None
    );
}

#[test]
fn an_adapter_is_used_whole_or_refused() {
    let adapter = fixture("qwen3_5_lora");
    let other_model = altered("qwen3_5", "config.json", &json!({}));
    assert_eq!(fault(other_model.path(), Some(&adapter)), None);
    assert!(
        fault(&fixture("gpt2"), Some(&adapter))
            .unwrap()
            .contains("matches no linear layer")
    );
    assert!(
        fault(&adapter, None)
            .unwrap()
            .contains("give it as --adapter")
    );
    for options in [
        json!({"use_dora": true}),
        json!({"init_lora_weights": "pissa"}),
        json!({"peft_type": "IA3"}),
    ] {
        let fault = fault(
            &fixture("qwen3_5"),
            Some(altered("qwen3_5_lora", "adapter_config.json", &options).path()),
        );
        assert!(
            fault
                .unwrap()
                .contains(options.as_object().unwrap().keys().next().unwrap()),
            "{options}"
        );
    }
}

#[test]
fn a_file_that_is_cut_short_is_named() {
    let folder = altered("llama", "config.json", &json!({}));
    let weights = folder.path().join("model.safetensors");
    let bytes = fs::read(&weights).unwrap();
    for length in [bytes.len() - 1, 100, 0] {
        fs::write(&weights, &bytes[..length]).unwrap();
        assert!(
            fault(folder.path(), None)
                .unwrap()
                .contains("model.safetensors: not a whole safetensors file")
        );
        assert!(
            fault(&weights, None)
                .unwrap()
                .contains("cannot be read as GGUF")
        );
    }
}

#[test]
fn a_job_that_the_model_cannot_do_is_refused() {
    let package = Package::open(&fixture("gpt2"), None).unwrap();
    let check = |prompt: Vec<u32>, tokens, named| {
        let task = Task::Score {
            tokens,
            chosen_by: None,
            maybe_banned: Vec::new(),
            audited: Vec::new(),
        };
        package
            .check(&Job {
                prompt,
                task,
                others: Others::Named(vec![vec![named]]),
            })
            .map_err(|error| error.to_string())
    };
    assert_eq!(check(vec![1; 280], vec![266], 0), Ok(()));
    assert!(
        check(vec![1; 281], vec![1], 0)
            .unwrap_err()
            .contains("280 positions")
    );
    assert!(
        check(vec![], vec![1], 0)
            .unwrap_err()
            .contains("prompt is empty")
    );
    assert!(
        check(vec![1], vec![267], 0)
            .unwrap_err()
            .contains("token id 267")
    );
    assert!(
        check(vec![1], vec![1], 999)
            .unwrap_err()
            .contains("token id 999")
    );
}
