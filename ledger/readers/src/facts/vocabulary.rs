//! The class of a field that is no known fact, by the words in its name and the look of its value.

use ledger_schemas::Class;
use serde_json::Value;

use super::values::{is_absolute, is_path, is_timestamp, is_uuid};
use crate::json;
use crate::name::Name;

const CLOCKS: &str = "timestamp datetime date started finished created updated modified ended utc unix start_time \
    end_time finish_time begin_time time_start time_end test_time";
const MACHINES: &str = "host hostname nodename node_name username user_name pid ppid port cwd pwd workdir working_dir \
    ip mac uuid serial bus_id pci executable load_avg loadavg uptime slurm pbs wandb mlflow run_id job_id request_id \
    session_id response_id experiment_id eval_id invocation_id container_id span_id email url uri endpoint api_base \
    service_tier";
const OUTPUT_PLACES: &str = "output out outfile outdir save log logs cache tmp temp result results report artifact";
const LABELS: &str = "note notes comment comments description purpose title label tag tags author owner reason \
    run_name experiment experiment_name exp_name schema schema_version format_version definition source";

/// Words that make a number a measurement wherever it is, and those that do so outside a group of settings.
const TIMINGS: &str = "latency latencies elapsed throughput ttft tpot itl e2e e2el tps qps per_second per_sec tok_s \
    toks_s tokens_s per_s wall walltime speedup goodput";
const TIME_WORDS: &str = "seconds secs duration time times runtime speed minutes hours millis";
const TIME_UNITS: &str = "s sec ms us ns ts";
const RESOURCES: &str = "bytes kb mb gb kib mib gib mem memory vram ram rss util utilization utilisation power watts \
    energy joules cost usd clock mhz fan temp_c temperature_c celsius gpu_temp gpu_temperature cache_hit hit_rate \
    acceptance flops tflops mfu";
const COUNTS: &str = "tokens chars words token_count completed pending generated processed retries attempts";
const MEASUREMENT_GROUPS: &str = "timing timings perf performance latency throughput counts usage memory capacity_fit \
    speed profile telemetry meta_info";
/// Words that make a size or a time a limit that someone chose.
const LIMITS: &str = "timeout budget limit interval target per_request_limit reserve";

const RESULTS: &str = "accuracy acc f1 bleu rouge rouge1 rouge2 rouge_l chrf em exact_match pass_at pass_rate \
    perplexity ppl loss mae mse rmse wer cer auc auroc recall precision correct is_correct reward score scores logprob \
    nll ll loglikelihood log_likelihood entropy kl delta diff gain margin overlap agreement stderr error errors failed \
    failures passed success successes succeeded finite nan nans mean avg median win_rate fraction frac bpb bits_per_byte";
const RESULT_TEXTS: &str = "completion response output outputs generation generated_text prediction pred preview head \
    excerpt snippet answer text content status finish_reason stop_reason verdict result";
const RESULT_GROUPS: &str = "result results metrics scores summary eval_results evaluation aggregate aggregates stats \
    outputs output artifact artifacts";
const SETTINGS_GROUPS: &str = "args arguments config configuration cfg params parameters settings options kwargs \
    hyperparameters hparams sampling request engine thresholds";
pub(super) const ENVIRONMENT_GROUPS: &str = "env environment runtime hardware system system_info machine platform \
    stack gpu gpus cpu cuda device";
const INPUTS: &str = "input inputs dataset datasets data corpus prompt prompts messages question split doc target \
    instruction system_instruction";
const HASHES: &str = "sha256 sha sha1 md5 hash hashes digest checksum blake3";

/// Whether a number under this name is a time or a speed.
pub(crate) fn is_timing(key: &Name) -> bool {
    (key.has(TIMINGS) || key.has(TIME_WORDS) || key.ends(TIME_UNITS)) && !key.has(LIMITS)
}

/// The class of the field whose keys are `names`. What nothing marks is a setting, so that it cannot change unseen.
pub(crate) fn classify(names: &[Name], value: &Value) -> Class {
    let Some((key, parents)) = names.split_last() else { return Class::Settings };
    let sample = value.as_array().and_then(|items| items.first()).unwrap_or(value);
    let text = sample.as_str().unwrap_or_default();
    let with_unit = || text.split_whitespace().next()?.trim_end_matches(char::is_alphabetic).parse::<f64>().ok();
    let is_number = json::float(sample).or_else(with_unit).is_some() || sample.is_null();
    let within = |list: &str| parents.iter().any(|parent| parent.is(list) || parent.ends(list));
    let about = |list: &str| key.has(list) || parents.iter().any(|parent| parent.has(list));
    let is_configured = within(SETTINGS_GROUPS);
    let is_chosen = key.has(LIMITS)
        || key.has("threshold tolerance")
        || (key.starts("max min") && !is_timing(key) && !key.has("used allocated reserved rss abs diff delta error"));
    let is_epoch =
        sample.as_f64().is_some_and(|n| [1e9, 1e12, 1e18].iter().any(|unit| (1.2..2.5).contains(&(n / unit))));

    if key.ends(HASHES) && !is_uuid(text) {
        return match () {
            () if about(INPUTS) => Class::Input,
            () if about("output outputs artifact result results completion response text") => Class::Result,
            () if about("model weights tokenizer template adapter checkpoint") => Class::Model,
            () if about("config") => Class::Settings,
            () => Class::Code,
        };
    }
    let is_clock =
        key.has(CLOCKS) || key.ends("at") || (is_epoch && (key.has("time ts start end t0 epoch") || key.is("t")));
    let is_place =
        (is_absolute(text) && !about(INPUTS) && !about("model adapter lora tokenizer checkpoint script runner"))
            || (is_path(text) && !about(INPUTS) && (key.has(OUTPUT_PLACES) || key.ends("dir")));
    let is_machine = (key.has(MACHINES) || key.is("node user rank local_rank id object") || within("host slurm job"))
        && !about(INPUTS);
    if (is_clock && !key.has("cutoff"))
        || is_timestamp(text)
        || (is_uuid(text) && !about(INPUTS))
        || is_place
        || is_machine
    {
        return Class::Incidental;
    }
    if parents.last().is_some_and(|parent| parent.has("env environ environment")) && is_variable(key, text) {
        return Class::Minor;
    }
    if is_number && !is_chosen {
        let is_quantity = is_timing(key) || key.has(RESOURCES) || (key.has(COUNTS) && !key.ends("id ids"));
        let in_group =
            parents.iter().any(|parent| parent.ends(MEASUREMENT_GROUPS) || is_timing(parent) && !parent.is("runtime"));
        let is_heat = key.is("temperature temp") && about("gpu gpus cpu device hardware");
        let is_score = key.has(RESULTS) && !is_timing(key) && !key.has(RESOURCES) && !key.starts("mean avg median");
        if key.has(TIMINGS)
            || is_heat
            || (in_group && !within("config args"))
            || (is_quantity && !is_configured && !is_score)
        {
            return Class::Measurement;
        }
    }
    let is_rate = key.ends("rate") && !key.has("request learning arrival sample sampling");
    let is_outcome =
        if is_number || sample.is_boolean() { key.has(RESULTS) || is_rate } else { key.ends(RESULT_TEXTS) };
    if !is_configured
        && !is_chosen
        && !key.starts("n num")
        && !within(INPUTS)
        && (is_outcome || within(RESULT_GROUPS) && !key.is("name alias"))
    {
        return Class::Result;
    }
    if !is_number
        && !within("tasks")
        && (key.is(LABELS) || key.ends("note notes comment definition source") || names.len() == 1 && key.is("name"))
        || key.is("schema schema_version format_version")
        || text.split_once(' ').is_some_and(|(tool, _)| key.is(tool))
    {
        return Class::Minor;
    }
    match parents.first() {
        _ if key.has("harness runner script code") && !is_number => Class::Code,
        Some(first) if first.is("model tokenizer adapter lora") => Class::Model,
        _ if key.starts("model adapter lora") && !is_configured => Class::Model,
        _ if within(INPUTS) || (key.has(INPUTS) && !is_number && !sample.is_boolean()) => Class::Input,
        _ if !is_configured && parents.iter().any(|parent| parent.is(ENVIRONMENT_GROUPS)) => Class::Environment,
        _ => Class::Settings,
    }
}

/// The variables of a shell, which a harness that saves its whole environment lists beside those that matter.
fn is_variable(key: &Name, text: &str) -> bool {
    const SHELL: &str = "path home shell term lang lc display logname shlvl oldpwd ssh xdg tmux conda virtual_env ls \
        editor pager mail dbus github ci vscode hf ld pythonpath";
    key.starts(SHELL) || key.as_str().is_empty() || text.contains(":/")
}
