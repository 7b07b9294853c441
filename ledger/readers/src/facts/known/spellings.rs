//! The facts that many harnesses record, under each spelling that they use.

use std::collections::HashMap;
use std::sync::LazyLock;

use ledger_schemas::FactKey::{self, *};
use ledger_schemas::{Group, Name};

/// What a value must look like to be the fact, and how it is then spelt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Any,
    Text,
    Count,
    Model,
    Revision,
    Commit,
    Version,
    Precision,
    Gpus,
    Platform,
    Fingerprint,
    CommandLine,
}

use Shape::*;

/// A fact, its shape, and its spellings from best to worst. A spelling is a key, or a parent's key and a key.
#[rustfmt::skip]
const FACTS: &[(FactKey, Shape, &str)] = &[
    (ModelId, Model, "model_id hf_id hf_model_id hf_model hf_repo repo_id model_repo model_name model_name_or_path \
        name_or_path pretrained_model_name_or_path pretrained model served_model served_model_name model_version \
        model_hub_id base_model base_model_name llm llm_name model_filename model_file model_alias model_path \
        model_dir checkpoint checkpoint_path ckpt weights_repo"),
    (ModelRevision, Revision, "model_sha model_commit model_commit_hash model_commit_sha commit_hash_model \
        model_revision hf_revision hf_commit model_rev revision model_snapshot rev"),
    (ModelExperts, Count, "num_experts n_experts num_local_experts n_routed_experts expert_count"),
    (TokenizerId, Text, "tokenizer tokenizer_id tokenizer_name tokenizer_name_or_path tokenizer_path"),
    (TokenizerRevision, Revision, "tokenizer_revision"),
    (AdapterId, Any, "adapter adapter_id adapter_name adapter_path lora lora_adapter lora_name lora_path peft"),
    (ChatTemplate, Text, "chat_template chat_template_sha chat_template_sha256 chat_template_hash"),
    (RunnerDigest, Text, "runner_sha256 script_sha256 runner_hash script_hash"),
    (GitCommit, Commit, "git_commit git_sha git_hash git_rev git_revision git_head git_commit_hash git_commit_sha \
        code_commit code_revision repo_commit repo_sha source_commit commit commit_sha commit_hash commit_id"),
    (GitDirty, Any, "git_dirty git_is_dirty dirty is_dirty"),
    (GitBranch, Text, "git_branch"),
    (GitRemote, Text, "git_remote git_url git_origin"),
    (Command, CommandLine, "command argv args cli_args cmd cmdline command_line launch_command"),
    (Dtype, Precision, "model_dtype compute_dtype dtype torch_dtype precision weight_dtype data_type"),
    (KvCacheDtype, Precision, "kv_cache_dtype cache_dtype kv_dtype type_k cache_type_k"),
    (Quantization, Text, "quantization quantisation quant quant_method quantize quantization_level"),
    (Attention, Text, "attn_implementation attention_backend attn_backend attention_impl attn_impl attention"),
    (Seed, Any, "sampling_seed run_seed seed random_seed rng_seed"),
    (BatchSize, Any, "batch_size eval_batch_size bs"),
    (LogprobsMode, Text, "logprobs_mode"),
    (EngineName, Text, "engine engine_name inference_engine backend backend_name framework"),
    (EngineVersion, Text, "engine_version backend_version server_version"),
    (EngineFingerprint, Fingerprint, "system_fingerprint build_info build_commit"),
    (GpuNames, Gpus, "gpu_names gpus_name gpus_names gpu_name gpus gpu gpu_model gpus_model gpu_models gpu_type \
        gpu_info gpu_info_name gpu_nvidia_name gpu_product_name gpu_device gpu_device_name gpu_0 cuda_device_name \
        cuda_device cuda_devices cuda_devices_name gpu_devices_name"),
    (GpuCount, Count, "gpu_count gpus_count num_gpus n_gpus n_gpu ngpus gpus device_count"),
    (GpuDriver, Version, "driver_version gpu_driver_version nvidia_driver_version gpu_driver nvidia_driver driver"),
    (CudaDriver, Version, "cuda_driver cuda_driver_version"),
    (CudaToolkit, Version, "cuda_toolkit cuda_toolkit_version nvcc nvcc_version"),
    (CudaRuntime, Version, "cuda_runtime cuda_runtime_version torch_cuda torch_cuda_version cuda_version cuda"),
    (Cudnn, Version, "cudnn cudnn_version"),
    (RocmVersion, Version, "rocm_version rocm hip_version hip"),
    (PythonVersion, Version, "python_version python py_version"),
    (CpuModel, Text, "cpu_model cpu_name cpu_info cpu_brand cpu processor"),
    (OsName, Platform, "platform os os_name os_version"),
    (OsKernel, Text, "os_kernel kernel_version kernel_release"),
    (ContainerImage, Text, "container_image docker_image image_digest"),
];

/// Settings of any shape. The first spelling is the fact's name in its group.
#[rustfmt::skip]
const SETTINGS: &[(Group, &str)] = &[
    (Group::Sampling, "temperature temp"),
    (Group::Sampling, "top_p"),
    (Group::Sampling, "top_k"),
    (Group::Sampling, "min_p"),
    (Group::Sampling, "presence_penalty"),
    (Group::Sampling, "frequency_penalty"),
    (Group::Sampling, "repetition_penalty repeat_penalty"),
    (Group::Sampling, "do_sample"),
    (Group::Sampling, "greedy"),
    (Group::Sampling, "max_tokens max_new_tokens max_completion_tokens max_output_tokens max_gen_toks n_predict num_predict"),
    (Group::EngineArguments, "max_model_len max_model_length context_length max_seq_len n_ctx num_ctx"),
    (Group::EngineArguments, "tensor_parallel_size tensor_parallel tp_size tp"),
    (Group::EngineArguments, "gpu_memory_utilization"),
    (Group::EngineArguments, "enforce_eager"),
    (Group::EngineArguments, "enable_prefix_caching prefix_caching"),
    (Group::EngineArguments, "max_num_seqs"),
    (Group::EngineArguments, "max_num_batched_tokens"),
];

/// A fact that a name may stand for.
pub(super) struct Spelling {
    pub key: FactKey,
    pub shape: Shape,
    /// Its place among that fact's spellings.
    pub place: usize,
}

/// The facts that `name` may stand for. Its value's shape decides between them.
pub(super) fn of(name: &Name) -> &'static [Spelling] {
    static BY_NAME: LazyLock<HashMap<&str, Vec<Spelling>>> = LazyLock::new(|| {
        let mut rows: Vec<(FactKey, Shape, &str)> = FACTS.to_vec();
        for (group, spellings) in SETTINGS {
            rows.push((
                group.key(spellings.split(' ').next().unwrap_or_default()),
                Any,
                spellings,
            ));
        }
        let mut by_name: HashMap<&str, Vec<Spelling>> = HashMap::new();
        for (key, shape, spellings) in rows {
            for (place, name) in spellings.split(' ').enumerate() {
                by_name.entry(name).or_default().push(Spelling {
                    key: key.clone(),
                    shape,
                    place,
                });
            }
        }
        by_name
    });
    BY_NAME.get(name.as_str()).map_or(&[], Vec::as_slice)
}
