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
    service_tier created_by writer_id event_id execution_id launch_id report_id benchmark_id";
const OUTPUT_PLACES: &str =
    "output out outfile outdir save log logs cache tmp temp result results report artifact";
const LABELS: &str = "note notes comment comments description purpose title tag tags author owner reason \
    run_name experiment experiment_name exp_name schema schema_version format_version definition source";

/// Words that make a number a measurement wherever it is, and those that do so outside a group of settings.
const TIMINGS: &str = "latency latencies elapsed throughput ttft ttfts tpot tpots itl itls eval_rate token_rate e2e e2el tps qps per_second per_sec tok_s \
    toks_s tokens_s per_s it_s req_s wall walltime speedup goodput";
const TIME_WORDS: &str =
    "seconds secs duration durations time times runtime speed minutes mins hours millis took dt";
const TIME_UNITS: &str = "s sec ms us ns ts";
const RESOURCES: &str = "bytes kb mb gb kib mib gib mem memory vram ram rss util utilization utilisation power watts \
    energy joules cost usd clock mhz fan temp_c temperature_c celsius gpu_temp gpu_temperature cache_hit hit_rate disk swap max_concurrent_requests \
    acceptance flops tflops mfu";
const COUNTS: &str = "tokens toks chars words token_count eval_count output_lens completed pending generated processed retries attempts";
const MEASUREMENT_GROUPS: &str = "timing timings perf performance latency throughput counts usage memory capacity_fit \
    speed energy efficiency disk profile telemetry meta_info";
/// Words that make a size or a time a limit that someone chose.
const LIMITS: &str = "timeout budget limit interval target reserve mem_fraction memory_fraction offload speculative swap_space";

const RESULTS: &str = "accuracy acc f1 bleu rouge rouge1 rouge2 rouge_l chrf em exact_match pass \
    perplexity ppl loss mae mse rmse wer cer auc auroc recall precision correct is_correct reward score scores logprob \
    nll ll loglikelihood log_likelihood entropy kl delta diff gain margin overlap agreement stderr error errors failed \
    failures passed success successes succeeded finite nan nans mean avg median win_rate fraction frac bpb bits_per_byte grade solved";
const RESULT_TEXTS: &str = "completion response output outputs generation generated_text prediction pred preview head \
    excerpt snippet answer text content status finish_reason stop_reason verdict result";
const RESULT_GROUPS: &str = "result results metrics scores summary eval_results evaluation aggregate aggregates stats \
    outputs output artifact artifacts";
const SETTINGS_GROUPS: &str = "args arguments config configuration cfg params parameters settings options kwargs \
    hyperparameters hparams sampling request engine thresholds";
pub(super) const ENVIRONMENT_GROUPS: &str = "env environment runtime hardware system system_info machine platform \
    stack gpu gpus cpu cuda device";
const INPUTS: &str = "input inputs dataset datasets data corpus prompt prompts messages question doc \
    instruction system_instruction";
const HASHES: &str = "sha256 sha sha1 md5 hash hashes digest checksum blake3";

/// Whether a number under this name is a time or a speed.
pub(crate) fn is_timing(key: &Name) -> bool {
    (key.has(TIMINGS) || key.has(TIME_WORDS) || key.ends(TIME_UNITS))
        && !key.has(LIMITS)
        && !key.ends("cuda_runtime")
}

/// Whether a number under these keys is a mark for a row, such as a reward or an error.
pub(crate) fn is_metric(names: &[Name]) -> bool {
    let Some((key, parents)) = names.split_last() else {
        return false;
    };
    key.has(RESULTS) || parents.iter().any(|parent| parent.is("metrics scores"))
}

/// The class of the field whose keys are `names`. What nothing marks is a setting, so that it cannot change unseen.
pub(crate) fn classify(names: &[Name], value: &Value) -> Class {
    let Some((key, parents)) = names.split_last() else {
        return Class::Settings;
    };
    let value = value
        .as_array()
        .and_then(|items| items.first())
        .unwrap_or(value);
    let field = Field {
        key,
        parents,
        value,
        text: value.as_str().unwrap_or_default(),
    };
    RULES
        .iter()
        .find(|(applies, _)| applies(&field))
        .map_or(Class::Settings, |(_, class)| *class)
}

type Test = fn(&Field) -> bool;

/// The first rule that applies decides.
const RULES: &[(Test, Class)] = &[
    (|f| f.is_digest() && f.is_about(INPUTS), Class::Input),
    (
        |f| {
            f.is_digest()
                && f.is_about("output outputs artifact result results completion response text")
        },
        Class::Result,
    ),
    (
        |f| f.is_digest() && f.is_about("model weights tokenizer template adapter checkpoint"),
        Class::Model,
    ),
    (|f| f.is_digest() && f.is_about("config"), Class::Settings),
    (|f| f.is_digest(), Class::Code),
    (
        |f| f.is_clock() || f.is_place() || f.is_machine(),
        Class::Incidental,
    ),
    (|f| f.is_shell_variable(), Class::Minor),
    (|f| f.is_measurement(), Class::Measurement),
    (|f| f.is_result(), Class::Result),
    (|f| f.is_label(), Class::Minor),
    (
        |f| f.key.starts("harness runner script code") && !f.is_number(),
        Class::Code,
    ),
    (
        |f| {
            f.parents
                .first()
                .is_some_and(|first| first.is("model tokenizer adapter lora"))
                && !f.is_within("kwargs")
        },
        Class::Model,
    ),
    (
        |f| f.key.starts("model adapter lora") && !f.is_configured(),
        Class::Model,
    ),
    (
        |f| f.is_in_input() || (f.key.has(INPUTS) && f.value.is_string() && !f.is_number()),
        Class::Input,
    ),
    (
        |f| !f.is_configured() && f.parents.iter().any(|parent| parent.is(ENVIRONMENT_GROUPS)),
        Class::Environment,
    ),
];

/// A field, with the first item in place of a list.
struct Field<'a> {
    key: &'a Name,
    parents: &'a [Name],
    value: &'a Value,
    /// Empty unless the value is a string.
    text: &'a str,
}

impl Field<'_> {
    fn is_within(&self, groups: &str) -> bool {
        self.parents.iter().any(|parent| parent.ends(groups))
    }

    fn is_about(&self, words: &str) -> bool {
        self.key.has(words) || self.parents.iter().any(|parent| parent.has(words))
    }

    fn is_in_input(&self) -> bool {
        self.parents
            .iter()
            .any(|parent| parent.is(INPUTS) && !parent.is("data"))
    }

    fn is_configured(&self) -> bool {
        self.is_within(SETTINGS_GROUPS)
    }

    /// Also `"1.5"`, `"12 ms"`, `"0:03:21"` and a null that stands for a number.
    fn is_number(&self) -> bool {
        let start = self.text.split([' ', ':']).next().unwrap_or_default();
        let has_unit = self.text.len() < 24
            && start
                .trim_end_matches(|c: char| c.is_alphabetic() || c == '%')
                .parse::<f64>()
                .is_ok();
        self.value.is_null() || json::float(self.value).is_some() || has_unit
    }

    /// A bound that somebody set, as against the largest value that was seen.
    fn is_chosen(&self) -> bool {
        let is_seen = is_timing(self.key)
            || self.key.has(RESOURCES)
            || self.is_within(MEASUREMENT_GROUPS)
            || self
                .key
                .has("used allocated reserved rss abs diff delta error logprob score");
        self.key.has(LIMITS)
            || self.key.has("threshold tolerance")
            || (self.key.starts("max min") && !is_seen)
    }

    fn is_digest(&self) -> bool {
        self.key.ends(HASHES)
    }

    fn is_clock(&self) -> bool {
        let is_epoch = |n: f64| {
            [1e9, 1e12, 1e15, 1e18]
                .iter()
                .any(|unit| (1.2..2.5).contains(&(n / unit)))
        };
        let is_now = self.value.as_f64().is_some_and(|n| {
            is_epoch(n) && (n.fract() != 0.0 || self.key.has("time ts start end t t0 when epoch"))
        });
        let is_moment = self.key.ends("at")
            && (self.value.is_null()
                || self.text.matches(char::is_numeric).count() >= 4
                || self.value.as_f64().is_some_and(is_epoch));
        // `finished: 0.93` is a share, and `finished: 480` a count.
        let is_tally = self.key.is("started finished ended")
            && self
                .value
                .as_f64()
                .is_some_and(|n| n <= 1.0 || (n.fract() == 0.0 && !is_epoch(n)));
        let is_named = (self.key.has(CLOCKS) || is_moment)
            && !self.value.is_boolean()
            && !self.key.has("cutoff")
            && !is_tally;
        is_named || is_timestamp(self.text) || (is_now && !self.key.has("ns bytes flops"))
    }

    fn is_place(&self) -> bool {
        let is_read = self.is_about(INPUTS)
            || self.is_about(
                "model adapter lora tokenizer checkpoint ckpt weights script runner config",
            );
        let is_written = self.key.has(OUTPUT_PLACES) || (self.key.ends("dir") && !is_read);
        (is_absolute(self.text) && !is_read)
            || (is_written
                && (is_path(self.text) || self.key.ends("dir path file"))
                && !self.is_in_input())
    }

    fn is_machine(&self) -> bool {
        // Below any other key, `id` names that thing, and `user` is a prompt.
        let is_of_run = self.parents.iter().all(|parent| {
            parent.is("run meta metadata response body") || parent.is(ENVIRONMENT_GROUPS)
        });
        // A bare `rank` is as likely an adapter's as a process's.
        let is_rank = self.key.is("rank") && !self.parents.is_empty();
        let is_short = self.key.is("id object run node user operator local_rank") || is_rank;
        let is_short_name = is_short && is_of_run && !self.text.contains(' ');
        let is_named = (self.key.has(MACHINES) && !self.value.is_boolean())
            || self.is_within("host slurm job");
        (is_short_name || is_named || is_uuid(self.text))
            && !self.is_about("input inputs dataset corpus model tokenizer adapter")
    }

    /// A harness that saves its whole environment lists these beside the variables that matter.
    fn is_shell_variable(&self) -> bool {
        const SHELL: &str = "path home shell term lang lc display logname shlvl oldpwd ssh xdg tmux conda virtual_env \
            ls editor pager mail dbus github ci vscode hf ld pythonpath";
        let is_of_shell =
            self.key.starts(SHELL) || self.key.as_str().is_empty() || self.text.contains(":/");
        is_of_shell
            && self
                .parents
                .last()
                .is_some_and(|parent| parent.has("env environ environment"))
    }

    fn is_measurement(&self) -> bool {
        let Self { key, parents, .. } = self;
        if !self.is_number() || self.is_chosen() {
            return false;
        }
        let is_cost = is_timing(key) || key.has(RESOURCES);
        let is_count = key.has(COUNTS)
            && !key.ends("id ids")
            && (!key.has(RESULTS) || key.starts("mean avg median"));
        let is_group = |parent: &Name| {
            parent.ends(MEASUREMENT_GROUPS) || (is_timing(parent) && !parent.is("runtime"))
        };
        let in_group = parents.iter().any(is_group)
            && !self.is_within("config args")
            && !key.ends("accuracy acc score loss perplexity");
        let is_heat = key.is("temperature temp") && self.is_about("gpu gpus cpu device hardware");
        key.has(TIMINGS) || is_heat || in_group || ((is_cost || is_count) && !self.is_configured())
    }

    fn is_result(&self) -> bool {
        let key = self.key;
        let is_rate = key.ends("rate") && !key.has("request learning arrival sample sampling");
        let is_named = if self.is_number() || self.value.is_boolean() {
            key.has(RESULTS) || is_rate
        } else {
            key.ends(RESULT_TEXTS)
        };
        let is_given = self.is_configured()
            || self.is_chosen()
            || self.is_in_input()
            || key.has("seed")
            || key.ends("index id");
        !is_given && (is_named || (self.is_within(RESULT_GROUPS) && !key.is("name alias")))
    }

    fn is_label(&self) -> bool {
        let key = self.key;
        let is_prose = key.is(LABELS)
            || key.ends("note notes comment definition source")
            || (key.is("name")
                && self
                    .parents
                    .iter()
                    .all(|parent| parent.is("run experiment meta metadata config")));
        // A tool's own account of its version, such as `uv 0.9.0`.
        let is_tool = self
            .text
            .split_once(' ')
            .is_some_and(|(tool, _)| key.is(tool));
        (is_prose && !self.is_number() && !self.is_in_input())
            || key.is("schema schema_version format_version")
            || is_tool
    }
}
