//! What a server says about itself. Fields are copied by name, since some routes also list the server's keys.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ledger_schemas::{FactKey, Facts, Group, Observations, Precision};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::client::Client;

const TIMEOUT: Duration = Duration::from_secs(5);

/// The fact that a field of an answer gives.
enum Target {
    Known(FactKey),
    /// A member of `model` that only servers have.
    OfModel(&'static str),
}

use Target::{Known, OfModel};

/// A route that describes the server.
struct Route {
    /// Below the server's root.
    path: &'static str,
    /// The engine that it belongs to, and a JSON pointer that only that engine's answer has.
    engine: (&'static str, &'static str),
    /// Facts, and the JSON pointer of each.
    facts: &'static [(Target, &'static str)],
    /// Objects by JSON pointer, with those of their keys, apart by spaces, that can change numbers.
    arguments: &'static [(&'static str, &'static str)],
}

const SGLANG_SERVER: Route = Route {
    path: "/get_server_info",
    engine: ("sglang", "/tp_size"),
    facts: &[
        (Known(FactKey::EngineVersion), "/version"),
        (Known(FactKey::ModelId), "/model_path"),
        (Known(FactKey::ModelRevision), "/revision"),
        (Known(FactKey::Dtype), "/dtype"),
        (Known(FactKey::Quantization), "/quantization"),
        (Known(FactKey::KvCacheDtype), "/kv_cache_dtype"),
        (Known(FactKey::Attention), "/attention_backend"),
    ],
    arguments: &[(
        "",
        "tp_size dp_size ep_size pp_size context_length chunked_prefill_size max_running_requests disable_radix_cache \
         disable_cuda_graph enable_deterministic_inference enable_fp32_lm_head sampling_backend speculative_algorithm \
         json_model_override_args lora_paths chat_template",
    )],
};
const SGLANG_MODEL: Route = Route {
    path: "/get_model_info",
    engine: ("sglang", "/is_generation"),
    facts: &[
        (Known(FactKey::ModelId), "/model_path"),
        (OfModel("weight_version"), "/weight_version"),
    ],
    arguments: &[],
};

/// A later route wins where two give one fact.
const ROUTES: [Route; 9] = [
    Route {
        path: "/api/version",
        engine: ("ollama", "/version"),
        facts: &[(Known(FactKey::EngineVersion), "/version")],
        arguments: &[],
    },
    Route {
        path: "/version",
        engine: ("vllm", "/version"),
        facts: &[(Known(FactKey::EngineVersion), "/version")],
        arguments: &[],
    },
    Route {
        path: "/server_info?config_format=json",
        engine: ("vllm", "/vllm_config"),
        facts: &[
            (
                Known(FactKey::ModelRevision),
                "/vllm_config/model_config/revision",
            ),
            (Known(FactKey::Dtype), "/vllm_config/model_config/dtype"),
            (
                Known(FactKey::Quantization),
                "/vllm_config/model_config/quantization",
            ),
            (
                Known(FactKey::KvCacheDtype),
                "/vllm_config/cache_config/cache_dtype",
            ),
        ],
        arguments: &[
            (
                "/vllm_config/model_config",
                "enforce_eager logprobs_mode seed",
            ),
            (
                "/vllm_config/cache_config",
                "enable_prefix_caching block_size",
            ),
            (
                "/vllm_config/parallel_config",
                "tensor_parallel_size pipeline_parallel_size",
            ),
            (
                "/vllm_config/scheduler_config",
                "max_num_seqs max_num_batched_tokens enable_chunked_prefill",
            ),
        ],
    },
    SGLANG_SERVER,
    Route {
        path: "/server_info?config_format=json",
        ..SGLANG_SERVER
    },
    SGLANG_MODEL,
    Route {
        path: "/model_info",
        ..SGLANG_MODEL
    },
    Route {
        path: "/props",
        engine: ("llama.cpp", "/default_generation_settings"),
        facts: &[
            (Known(FactKey::EngineVersion), "/build_info"),
            (Known(FactKey::ModelPath), "/model_path"),
            (Known(FactKey::Quantization), "/model_ftype"),
            (Known(FactKey::ChatTemplate), "/chat_template"),
        ],
        arguments: &[
            ("", "total_slots"),
            ("/default_generation_settings", "n_ctx"),
            (
                "/default_generation_settings/params",
                "temperature top_k top_p min_p repeat_penalty samplers",
            ),
        ],
    },
    Route {
        path: "/info",
        engine: ("tgi", "/max_total_tokens"),
        facts: &[
            (Known(FactKey::EngineVersion), "/version"),
            (Known(FactKey::EngineCommit), "/sha"),
            (Known(FactKey::ModelId), "/model_id"),
            (Known(FactKey::ModelRevision), "/model_sha"),
            (Known(FactKey::Dtype), "/model_dtype"),
        ],
        arguments: &[(
            "",
            "max_input_tokens max_total_tokens max_concurrent_requests",
        )],
    },
];

/// What a list of models says of each one: OpenAI's list as vLLM and llama.cpp extend it, and Ollama's.
const MODEL_FACTS: [(Target, &str); 9] = [
    (Known(FactKey::ModelId), "/id"),
    (Known(FactKey::ModelId), "/name"),
    (Known(FactKey::ModelId), "/root"),
    (OfModel("base"), "/parent"),
    (Known(FactKey::ModelRevision), "/digest"),
    (OfModel("bytes"), "/meta/size"),
    (OfModel("parameters"), "/meta/n_params"),
    (Known(FactKey::Quantization), "/details/quantization_level"),
    (Known(FactKey::MaxModelLen), "/max_model_len"),
];

/// A server at one moment. Its paths lack the `server.` that they get in a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Identity {
    pub facts: Facts,
    /// By the name that a request uses.
    pub models: BTreeMap<String, Facts>,
    /// Why no route answered.
    pub unreachable: Option<String>,
}

impl Identity {
    /// Asks every route at once.
    pub(super) async fn of(client: &Client) -> Self {
        let (root, api) = (client.endpoint.root_path(), client.endpoint.api_path());
        let lists = [
            (format!("{api}/models"), "data"),
            (format!("{root}/api/tags"), "models"),
        ];
        let paths = ROUTES.iter().map(|route| format!("{root}{}", route.path));
        let paths: BTreeSet<String> = paths
            .chain(lists.iter().map(|(path, _)| path.clone()))
            .collect();
        let ask = |path: String| {
            let client = client.clone();
            (
                path.clone(),
                tokio::spawn(async move { client.get(&path, TIMEOUT).await }),
            )
        };
        let mut answers = BTreeMap::new();
        for (path, task) in paths.into_iter().map(ask).collect::<Vec<_>>() {
            answers.insert(
                path,
                task.await.unwrap_or_else(|error| Err(error.to_string())),
            );
        }

        let mut identity = Self::default();
        if answers.values().all(Result::is_err) {
            identity.unreachable = answers.values().find_map(|answer| answer.clone().err());
        }
        let answer = |path: &str| answers.get(path)?.as_ref().ok()?.as_ref();
        for route in &ROUTES {
            let answer = answer(&format!("{root}{}", route.path));
            answer.inspect(|answer| route.read(answer, &mut identity.facts));
        }
        for model in lists
            .iter()
            .filter_map(|(path, key)| answer(path)?.get(key)?.as_array())
            .flatten()
        {
            let Some(name) = model["id"].as_str().or(model["name"].as_str()) else {
                continue;
            };
            copy(
                model,
                &MODEL_FACTS,
                identity.models.entry(name.to_owned()).or_default(),
            );
        }
        identity
    }

    pub(super) fn engine(&self) -> Option<&str> {
        self.facts.text(FactKey::EngineName)
    }

    /// The facts of the server and of the models that were `asked` for. The other models are no part of the run.
    pub(super) fn describe(&self, asked: &BTreeSet<String>) -> Facts {
        let named = |name: &String| {
            self.models
                .get(name)
                .or_else(|| self.models.get(&format!("{name}:latest")))
        };
        let mut used: Vec<&Facts> = asked.iter().filter_map(named).collect();
        if used.is_empty() && self.models.len() == 1 {
            used.extend(self.models.values());
        }
        let mut facts = Facts::default();
        for (index, model) in used.into_iter().enumerate() {
            for (path, value) in model.seen() {
                let name = Group::Model.member(path).unwrap_or(path);
                let key = match index {
                    0 => FactKey::parse(path),
                    _ => Group::Models.key(format!("{}.{name}", index + 1)),
                };
                facts.set(key, value.clone());
            }
        }
        facts.extend(self.facts.clone());
        facts
    }
}

impl Route {
    fn read(&self, answer: &Value, facts: &mut Facts) {
        let (engine, mark) = self.engine;
        if answer.pointer(mark).is_none() {
            return;
        }
        facts.set(FactKey::EngineName, engine);
        copy(answer, self.facts, facts);
        for (object, keys) in self.arguments {
            for key in keys.split(' ') {
                let value = answer
                    .pointer(&format!("{object}/{key}"))
                    .filter(|value| !value.is_null());
                value.inspect(|&value| facts.set(Group::EngineArguments.key(key), value.clone()));
            }
        }
    }
}

fn copy(from: &Value, pointers: &[(Target, &str)], facts: &mut Facts) {
    for (target, pointer) in pointers {
        let Some(value) = from
            .pointer(pointer)
            .filter(|value| !value.is_null() && *value != "")
        else {
            continue;
        };
        let key = match target {
            Known(key) => key.clone(),
            OfModel(name) => Group::Model.key(name),
        };
        let is_precision = matches!(key, FactKey::Dtype | FactKey::KvCacheDtype);
        match value
            .as_str()
            .and_then(|text| text.parse::<Precision>().ok())
        {
            Some(precision) if is_precision => facts.set(key, precision.to_string()),
            _ => facts.set(key, value.clone()),
        }
    }
}

/// `facts` as a run holds them: below `server.`, with what no server tells marked as unknown.
pub(super) fn observations(facts: &Facts) -> Observations {
    let mut observed = Observations::default();
    for key in [Group::ModelFiles.into(), Group::Gpu.into(), FactKey::Dtype] {
        observed
            .facts
            .set_unknown(key.on_server(), "the server does not tell");
    }
    for (key, value) in facts.keyed() {
        let template = value.as_str().filter(|_| key == FactKey::ChatTemplate);
        let key = key.on_server();
        match template {
            Some(template) => {
                observed
                    .facts
                    .set(&key, hex::encode(Sha256::digest(template)));
                observed.texts.insert(key.into(), template.to_owned());
            }
            None => observed.facts.set(key, value.clone()),
        }
    }
    observed
}
