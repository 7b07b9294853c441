//! Which numbers were measured, and so differ between honest runs: times, rates, memory and counts of tokens.

use super::{BOUNDS, Field, RESULT_BLOCKS};
use crate::fact::name::is_in;
use crate::fact::{Name, looks};

/// Words that say which statistic a number is, and nothing of what was measured.
const STATISTICS: &str = "mean avg average median min max std stddev stdev var variance sum total count peak spread \
    percentile percentiles quantile quantiles samples values all successful errored incomplete";
const TIME_UNITS: &str =
    "s sec secs second seconds ms millis milliseconds us ns minutes mins hours";
/// Phrases that make a rate or a time of a name wherever they stand, as in `seconds_per_sample`.
const PER_TIME: &str = "per_second per_sec per_s per_minute per_min tok_s seconds_per ms_per s_per time_per time_to_first";
/// Names that can only be of a time or a rate.
const TIMINGS: &str = "latency latencies throughput goodput elapsed duration durations walltime speedup ttft ttfts tpot \
    tpots itl itls e2e e2el tps qps rps eval_rate token_rate";
/// Names of a time, which may also end the name of a setting or a task.
const LOOSE_TIMINGS: &str = "time times runtime wall took speed delay ts";
const SIZE_UNITS: &str = "bytes kb mb gb kib mib gib";
const RESOURCES: &str = "mem memory vram ram rss disk util utilization utilisation power watts joules kwh energy mhz cost \
    usd flops tflops mfu celsius";
/// What may be timed or weighed. A loose name counts only if its other words are among these.
const ACTIVITIES: &str = "eval evaluation inference infer generation generate gen load loading run train training test \
    prefill decode decoding prompt first token tokens response request process processing execution exec compute queue \
    wait wall clock start end warmup setup model gpu cpu host used usage free allocated reserved processed queued \
    judge judging scoring grading preparation taken spent per of";
/// Blocks whose numbers are all measured.
const MEASURED_BLOCKS: &str =
    "timing timings usage counts telemetry capacity_fit meta_info tokens_details";
/// What a count of tokens may be called.
const TOKEN_COUNTS: &str = "n num number tokens token toks chars count len lens length new spec prefix cache hit query retokenized \
    prompt input output completion reasoning thinking answer content response draft";
/// Words that say that tokens were counted, and not asked for.
const COUNTED: &str = "completion generated sampled predicted evaluated cached accepted processed";
/// Other measurements, by their whole names.
const LISTED: &str = "eval_count prompt_eval_count accept_length max_concurrent_requests gpu_temp gpu_temperature temp_c \
    temperature_c load_avg_end other_requests_completed_during_call";

/// `mean`, `p99`, `95`.
fn is_statistic(word: &str) -> bool {
    let digits = word.strip_prefix('p').unwrap_or(word);
    is_in(STATISTICS, word)
        || (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether `name`, without its statistics, ends in a unit of time or can only be of a time or a rate.
fn names_a_timing(name: &Name) -> bool {
    let subject = name.without(is_statistic);
    let is_timing_of =
        subject.starts(TIMINGS) && subject.is_made_of(&[TIMINGS, LOOSE_TIMINGS, ACTIVITIES]);
    // `min` is a statistic too, so `per_min` shows only in the whole name.
    subject.ends(TIME_UNITS) || subject.ends(TIMINGS) || name.has(PER_TIME) || is_timing_of
}

impl Field<'_> {
    /// Whether it is a measured time or rate.
    pub fn is_timing(&self) -> bool {
        self.is_measurement()
            && self
                .measured_name()
                .is_some_and(|name| self.is_time_or_rate(&name))
    }

    pub(super) fn is_measurement(&self) -> bool {
        let Some(number) = self.number() else {
            return false;
        };
        let Some(name) = self.measured_name() else {
            return false;
        };
        if name.has(BOUNDS) || name.has("target seed") {
            return false;
        }
        // Among settings, `duration_s: 60` was chosen. So was `max_wait_s: 5` anywhere, unless it can only be a timing.
        let is_typed = !looks::is_computed(number);
        let is_bound = self.is_chosen()
            && is_typed
            && !name.has(TIMINGS)
            && !name.has(PER_TIME)
            && !name.is(LISTED);
        if is_bound || (self.is_configured() && (is_typed || !names_a_timing(&name))) {
            return false;
        }
        self.is_time_or_rate(&name)
            || self.is_resource(&name, number)
            || self.is_token_count(&name)
            || self.is_in_measured_block()
            || name.is(LISTED)
            || name.ends("acceptance_rate hit_rate")
            || (name.without(is_statistic).ends("concurrency") && number.fract() != 0.0)
    }

    /// The key, or for a key such as `max` the nearest parent that says what it is the maximum of.
    fn measured_name(&self) -> Option<Name> {
        let mut names = std::iter::once(self.key).chain(self.parents.iter().rev());
        names.find(|name| !name.words().all(is_statistic)).cloned()
    }

    fn is_time_or_rate(&self, name: &Name) -> bool {
        names_a_timing(name) || self.has_loose_name(name, LOOSE_TIMINGS)
    }

    /// Whether `name` ends in one of `nouns`, and either the rest of it or its value bears that out.
    fn has_loose_name(&self, name: &Name, nouns: &str) -> bool {
        let subject = name.without(is_statistic);
        let number = self.number().unwrap_or_default();
        let is_explained = subject.is_made_of(&[ACTIVITIES, nouns]);
        if !(subject.ends(nouns) || (is_explained && subject.has(nouns))) {
            return false;
        }
        // Among scores, `memory: 0.62` may be the accuracy on a task of that name.
        let may_be_score = self.is_within(RESULT_BLOCKS) && (0.0..=1.0).contains(&number);
        if may_be_score {
            is_explained && !name.is(nouns)
        } else {
            is_explained || looks::is_computed(number)
        }
    }

    fn is_resource(&self, name: &Name, number: f64) -> bool {
        let subject = name.without(is_statistic);
        // `chunk_bytes: 4096` was chosen. A size is measured if it is of memory, lies among results, or is no round number.
        let is_measured_size = number.fract() != 0.0
            || self.is_within(RESULT_BLOCKS)
            || subject.is_made_of(&[SIZE_UNITS, RESOURCES, ACTIVITIES]);
        let is_heat = name.is("temperature temp") && self.mentions("gpu gpus cpu device hardware");
        (subject.ends(SIZE_UNITS) && is_measured_size)
            || self.has_loose_name(name, RESOURCES)
            || is_heat
    }

    fn is_token_count(&self, name: &Name) -> bool {
        let subject = name.without(is_statistic);
        let is_count = subject.has("tokens token_count toks chars lens")
            && subject.is_made_of(&[TOKEN_COUNTS, COUNTED]);
        // Outside a row, `output_tokens: 256` is as likely what a benchmark asked for.
        let has_statistic = subject != *name || name != self.key;
        is_count
            && (self.is_in_row || has_statistic || subject.has(COUNTED) || subject.ends("lens"))
    }

    fn is_in_measured_block(&self) -> bool {
        let is_measured = |parent: &Name| parent.ends(MEASURED_BLOCKS) || names_a_timing(parent);
        let is_score = self
            .key
            .ends("accuracy acc score loss perplexity correct errors failed failures");
        self.parents.iter().any(is_measured) && !is_score
    }
}
