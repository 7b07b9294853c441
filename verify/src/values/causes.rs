//! Why the values moved: the signatures that known faults leave, each tied to the facts that could explain it.

use ledger_schemas::{Cause, Change, Class, Precision, Run, Sequence};

use super::alternatives::List;
use super::fork::Kind;
use super::join::Pair;
use super::limit::{Bounds, Reading};
use super::precision::{Choice, recorded};
use super::rounding::Rounding;
use super::rows::{value_at, value_count};
use super::tally::{Moves, Tally};
use super::wording::{count, some_of};
use crate::render::figure;

/// What is known about a drift.
pub(super) struct Evidence<'a> {
    pub runs: [&'a Run; 2],
    pub roundings: [Rounding; 2],
    pub precision: &'a Choice,
    pub tally: &'a Tally<'a>,
    pub bounds: Bounds,
    /// A coarser precision whose limit the differences would meet.
    pub passes_as: Option<Precision>,
    /// Whether sequences found no twin after the tokenizer or the template changed.
    pub rewritten_prompts: bool,
    /// Whether it was `--tolerance` that found the drift.
    pub past_tolerance: bool,
}

/// A known cause.
struct Signature {
    id: &'static str,
    /// Gives the evidence, if the values show this cause.
    find: fn(&Evidence<'_>) -> Option<String>,
    /// A changed fact could explain it if its path holds one of these.
    words: &'static [&'static str],
    next_step: &'static str,
}

/// A change in the user's code or in the engine can cause anything.
const SOFTWARE: &[&str] = &[
    "code.",
    "git.",
    "engine.name",
    "engine.version",
    "engine.fingerprint",
    "packages.vllm",
    "packages.sglang",
    "packages.transformers",
];

/// The most specific first.
const SIGNATURES: [Signature; 12] = [
    Signature {
        id: "shifted",
        find: shifted,
        words: &["echo", "speculative"],
        next_step: "check the slicing: the logits at one position score the next token",
    },
    Signature {
        id: "tokenisation",
        find: tokenisation,
        words: &["token", "template", "vocab", "merges", "bos"],
        next_step: "compare the tokenizer, the chat template and whether special tokens are added",
    },
    Signature {
        id: "prompts",
        find: prompts,
        words: &["input.", "template", "tokenizer", "prompt", "fewshot"],
        next_step: "compare the inputs, and the code or template that builds the prompts",
    },
    Signature {
        id: "temperature",
        find: temperature,
        words: &[
            "temperature",
            "logprobs_mode",
            "logprob",
            "logit",
            "generation_config",
        ],
        next_step: "ask both engines for raw logprobs, taken before temperature",
    },
    Signature {
        id: "renormalised",
        find: renormalised,
        words: &[
            "top_k",
            "top_p",
            "min_p",
            "logprob",
            "grammar",
            "guided",
            "vocab",
            "generation_config",
        ],
        next_step: "ask both engines for raw logprobs, taken before top-k, top-p and any grammar",
    },
    Signature {
        id: "long-context",
        find: long_context,
        words: &[
            "window",
            "rope",
            "max_model_len",
            "ctx",
            "context",
            "chunk",
            "attention",
            "trunc",
            "config.json",
        ],
        next_step: "compare the attention window, RoPE scaling, truncation and chunked prefill",
    },
    Signature {
        id: "precision",
        find: precision,
        words: &["dtype", "tf32", "precision", "autocast", "quantiz"],
        next_step: "run both at one precision, or give the coarser one with `--dtype` if the change is meant",
    },
    Signature {
        id: "rounding",
        find: rounding,
        words: &[
            "gpu.",
            "cpu.",
            "cuda.",
            "batch",
            "attention",
            "packages.torch",
            "libraries.",
        ],
        next_step: "leave out `--tolerance` for a limit that follows the precision, or run in a finer one",
    },
    Signature {
        id: "decoding",
        find: decoding,
        words: &["sampling", "seed", "generation_config", "penalty"],
        next_step: "compare the sampling settings",
    },
    Signature {
        id: "few-sequences",
        find: few_sequences,
        words: &[
            "batch",
            "max_num_seqs",
            "prefix_cach",
            "speculative",
            "pad",
            "input.",
        ],
        next_step: "run those sequences alone; look at padding, prefix caching and speculative decoding",
    },
    Signature {
        id: "single-token",
        find: single_token,
        words: &["speculative"],
        next_step: "score that sequence again, and check whatever wrote or copied the file",
    },
    Signature {
        id: "outputs",
        find: outputs,
        words: &[""],
        next_step: "record logprobs on both sides: they tell a near-tie from a real change",
    },
];

/// The causes that the values show, likeliest first. If they show none, the changed facts are the suspects.
pub(super) fn causes(evidence: &Evidence<'_>, changes: &[Change]) -> Vec<Cause> {
    let suspects = |words: &[&str]| -> Vec<String> {
        let fits = |path: &str, words: &[&str]| {
            words.iter().any(|word| path.to_lowercase().contains(word))
        };
        let possible = changes
            .iter()
            .filter(|change| can_explain(change))
            .map(|change| &change.path);
        let named = possible.clone().filter(|path| fits(path, words));
        named
            .chain(possible.filter(|path| {
                !fits(path, words) && SOFTWARE.iter().any(|start| path.starts_with(start))
            }))
            .cloned()
            .collect()
    };
    let cause = |id: &str, evidence: String, words: &[&str], next_step: &str| {
        let facts = suspects(words);
        let unexplained = if facts.is_empty() {
            "; no recorded change explains it"
        } else {
            ""
        };
        Cause {
            id: id.to_owned(),
            evidence: evidence + unexplained,
            facts,
            next_step: next_step.to_owned(),
        }
    };
    let found = SIGNATURES.iter().filter_map(|known| {
        (known.find)(evidence)
            .map(|evidence| cause(known.id, evidence, known.words, known.next_step))
    });
    let mut found: Vec<Cause> = found.collect();
    if found.is_empty() {
        let next_step = match changes.iter().any(can_explain) {
            true => "undo the changes one at a time, first to last",
            false => "`ledger replay` shows which run is right; `ledger record` sees more facts",
        };
        let spread = "the differences fit no known pattern, as with other weights, quantisation or other kernels";
        found.push(cause("diffuse", spread.to_owned(), &[""], next_step));
    }
    found
}

/// A result is an effect of drift, not a cause.
fn can_explain(change: &Change) -> bool {
    change.class.is_material() && change.class != Class::Result
}

/// Whether B's values, or its best alternatives, are A's of the position before or after.
fn shifted(evidence: &Evidence<'_>) -> Option<String> {
    /// A fault of this kind is everywhere, so the first tokens of the first sequences show it.
    const SEARCHED: usize = 128;
    type Series = fn(&Sequence, usize) -> Option<f64>;

    let best: Series = |row, position| {
        let mut list = List::default();
        list.load(row, position);
        Some(list.best()?.1)
    };
    for (what, series) in [("logprobs", value_at as Series), ("alternatives", best)] {
        // The mean difference with B behind A, level with it, and ahead of it.
        let (mut sums, mut compared) = ([0.0; 3], 0.0);
        for Pair { a, b, .. } in evidence
            .tally
            .rows
            .iter()
            .take(SEARCHED)
            .map(|row| row.pair)
        {
            for position in 1..SEARCHED.min(value_count(a)) {
                let values = [
                    (a, position - 1),
                    (a, position),
                    (b, position - 1),
                    (b, position),
                ];
                if let [Some(a0), Some(a1), Some(b0), Some(b1)] =
                    values.map(|(row, at)| series(row, at))
                {
                    sums.iter_mut()
                        .zip([b1 - a0, b1 - a1, b0 - a1])
                        .for_each(|(sum, delta)| *sum += delta.abs());
                    compared += 1.0;
                }
            }
        }
        let [late, level, early] = sums.map(|sum| sum / compared);
        let (aligned, side) = if late < early {
            (late, "late")
        } else {
            (early, "early")
        };
        if compared >= 4.0 && aligned < 0.3 * level {
            let (level, aligned) = (figure(level), figure(aligned));
            return Some(format!(
                "B's {what} are A's, one position {side}: aligned, they differ by {aligned}, not {level}"
            ));
        }
    }
    None
}

/// The pairs that were given different tokens.
fn other_inputs<'a>(tally: &'a Tally<'a>) -> impl Iterator<Item = Pair<'a>> + Clone {
    let forced = tally
        .forks()
        .filter(|(_, fork)| fork.kind == Kind::Forced)
        .map(|(row, _)| row.pair);
    tally.other_prompts.iter().copied().chain(forced)
}

/// How one text came to be different tokens, if that is what happened.
fn retokenised(pair: &Pair<'_>) -> Option<&'static str> {
    let (a, b) = (
        pair.a.prompt_token_ids.as_ref()?,
        pair.b.prompt_token_ids.as_ref()?,
    );
    let same = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
    let same_text = if a == b {
        same(&pair.a.text, &pair.b.text)
    } else {
        same(&pair.a.prompt, &pair.b.prompt)
    };
    if a.get(1..) == Some(b) || b.get(1..) == Some(a) {
        Some("one side's prompt has one more token at its start, such as BOS")
    } else if same_text {
        Some("the same text became other tokens")
    } else {
        None
    }
}

fn tokenisation(evidence: &Evidence<'_>) -> Option<String> {
    let found: Vec<_> = other_inputs(evidence.tally)
        .filter_map(|pair| Some((pair, retokenised(&pair)?)))
        .collect();
    match found.first() {
        Some((pair, how)) => Some(format!(
            "in {}, first {}, {how}",
            count(found.len(), "sequence"),
            pair.label()
        )),
        None => evidence
            .rewritten_prompts
            .then(|| "the prompts no longer match".to_owned()),
    }
}

fn prompts(evidence: &Evidence<'_>) -> Option<String> {
    let pairs: Vec<_> = other_inputs(evidence.tally)
        .filter(|pair| retokenised(pair).is_none())
        .collect();
    (!pairs.is_empty()).then(|| {
        format!(
            "the model was given other input in {}",
            some_of(pairs.iter().map(Pair::label))
        )
    })
}

fn temperature(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence { tally, bounds, .. } = evidence;
    let stretch = bounds.stretch(tally).filter(|reading| reading.exceeded())?;
    // Coarse weights flatten the gaps too, but leave far more than noise when that is taken away.
    let left = 1.0 - stretch.value * tally.stretch.stretch / tally.stretch.scatter;
    let only_noise_left = bounds.level(&tally.total).ratio() * left.sqrt() < 1.25;
    // A temperature hides the grid of the logits, so their rounding can look like more than noise.
    let gaps = bounds.run(&tally.total, tally)[1].ratio();
    let stands_out = gaps < 2.0 && stretch.ratio() > 2.0 * gaps;
    let fits = left < 0.4 || ((only_noise_left || stands_out) && few_sequences(evidence).is_none());
    (fits && stretch.value.abs() < 2.0).then(|| {
        let factor = (2.0 + stretch.value) / (2.0 - stretch.value);
        let verb = if factor > 1.0 { "grew" } else { "shrank" };
        format!(
            "gaps between alternatives {verb} by {factor:.3}, as at temperature {}",
            figure(1.0 / factor)
        )
    })
}

fn renormalised(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence { tally, bounds, .. } = evidence;
    let shift = bounds.shift(tally).filter(|reading| reading.exceeded())?;
    let (total, size) = (&tally.total, figure(shift.value.abs()));
    let (verb, side) = if shift.value > 0.0 {
        ("rose", "B")
    } else {
        ("fell", "A")
    };
    let suspect = format!("as when {side} is renormalised after top-k or top-p");
    if total.gaps.count == 0 {
        let one_way = tally.signed_sum.abs() > 0.9 * total.scored.observed
            && few_sequences(evidence).is_none();
        return one_way
            .then(|| format!("nearly all logprobs {verb}, by {size} on average, {suspect}"));
    }
    let gaps = bounds.run(total, tally)[1];
    let only_noise =
        gaps.ratio() < (shift.ratio() / 3.0).clamp(1.0, 2.0) && few_sequences(evidence).is_none();
    // A temperature shifts the listed tokens too.
    let stretched = bounds
        .stretch(tally)
        .is_some_and(|stretch| stretch.ratio() > (shift.ratio() / 3.0).max(1.0));
    ((only_noise || gaps.value < shift.value.abs() / 4.0) && !stretched)
        .then(|| format!("logprobs {verb} together by {size} while their gaps held, {suspect}"))
}

fn long_context(Evidence { tally, bounds, .. }: &Evidence<'_>) -> Option<String> {
    // The onset is the band from which the differences most outweigh their noise.
    let (mut onset, mut most, mut running) = (0, 0.0, 0.0);
    for (band, level) in tally
        .bands
        .iter()
        .map(|moves| bounds.level(moves))
        .enumerate()
        .rev()
    {
        running += level.value - level.limit;
        if running > most {
            (onset, most) = (band, running);
        }
    }
    let sum = |bands: &[Moves]| {
        let mut sum = Moves::default();
        bands.iter().for_each(|&moves| sum += moves);
        sum
    };
    let (before, after) = (sum(&tally.bands[..onset]), sum(&tally.bands[onset..]));
    let position = onset * tally.band_width;

    // Were it the context's length, every sequence that gets well past the onset would suffer.
    let past = tally.rows.iter().filter(|row| {
        let scored = row.moves.scored.count as usize;
        scored > 0 && row.pair.start() + scored * 3 / 4 >= position
    });
    let (long, hit) = (
        past.clone().count(),
        past.clone()
            .filter(|row| bounds.level(&row.moves).exceeded())
            .count(),
    );
    let crosses = past.clone().any(|row| row.pair.start() + 8 <= position);
    let persists = tally.bands[onset..]
        .iter()
        .filter(|moves| bounds.level(moves).exceeded())
        .count()
        * 2
        >= tally.bands[onset..]
            .iter()
            .filter(|moves| moves.scored.count > 0)
            .count();
    let shown = before.scored.count >= 8
        && after.scored.count >= 8
        && bounds.level(&before).ratio() < 1.0f64.max(bounds.level(&after).ratio() / 20.0)
        && bounds.level(&after).ratio() > 2.0 * bounds.level(&before).ratio()
        && bounds.run(&after, tally).iter().any(|mean| mean.exceeded())
        && persists
        && hit * 4 >= long * 3
        && (long > 1 || crosses);
    shown.then(|| {
        let (before, after) = (figure(before.scored.mean()), figure(after.scored.mean()));
        format!("the mean difference is {before} before position {position} of the context, and {after} from there on")
    })
}

fn precision(evidence: &Evidence<'_>) -> Option<String> {
    let [a, b] = evidence.roundings;
    let coarser = match (a.step, b.step) {
        (Some(a), Some(b)) => b >= 4.0 * a,
        (None, Some(_)) => a.legible,
        _ => b.stored_as > a.stored_as,
    };
    let limit = evidence.precision.precision;
    let shown = b
        .precision()
        .filter(|(precision, _)| coarser && *precision > limit);
    let stated = recorded(evidence.runs[1]).filter(|(precision, _)| *precision > limit);
    let fits = evidence
        .passes_as
        .as_ref()
        .map(|name| format!("the differences are within {name} noise"));
    match (stated, shown, fits) {
        (Some((_, fact)), _, Some(fits)) => Some(format!("B records {fact}, and {fits}")),
        (_, Some((format, seen)), Some(fits)) => {
            Some(format!("B's {seen}, as in {format}, and {fits}"))
        }
        (Some((_, fact)), ..) => Some(format!(
            "B records {fact}, though that alone would move the values less"
        )),
        (_, Some((_, seen)), _) => Some(format!(
            "B's {seen}, though that alone would move the values less"
        )),
        // Where B could show rounding and does not, noise of that size has some other source.
        (.., Some(fits)) if evidence.precision.assumed && !b.legible => {
            Some(format!("{limit} was assumed, and {fits}"))
        }
        _ => None,
    }
}

fn few_sequences(Evidence { tally, bounds, .. }: &Evidence<'_>) -> Option<String> {
    let (mut off, mut rest) = (Vec::new(), Moves::default());
    for row in &tally.rows {
        match bounds.worst_of(row, tally) {
            ratio if ratio > 1.0 => off.push((ratio, row)),
            _ => rest += row.moves,
        }
    }
    let few = !off.is_empty() && off.len() * 3 <= tally.rows.len().max(3) && rest.scored.count > 0;
    off.sort_by(|a, b| b.0.total_cmp(&a.0));
    // A small fault in every sequence also takes a few of them just past their limit.
    let overall = bounds
        .stretch(tally)
        .into_iter()
        .chain(bounds.shift(tally))
        .map(Reading::ratio)
        .fold(0.0, f64::max);
    let incidental = off
        .first()
        .is_some_and(|&(worst, _)| worst < 3.0 && overall > 1.5 * worst);
    (few && !incidental && !bounds.level(&rest).exceeded()).then(|| {
        let names = some_of(off.iter().map(|(_, row)| row.pair.label()));
        format!(
            "only {} of {} moved past the limit: {names}",
            off.len(),
            count(tally.rows.len(), "sequence")
        )
    })
}

fn decoding(Evidence { tally, bounds, .. }: &Evidence<'_>) -> Option<String> {
    let tests = bounds.tests(tally);
    let mut exceeded = tests.iter().filter(|test| test.exceeded).peekable();
    (exceeded.peek().is_some() && exceeded.all(|test| test.id == "fork")).then(|| {
        "the logprobs agree, yet B passed over a token that was clearly the best".to_owned()
    })
}

fn rounding(
    Evidence {
        tally,
        bounds,
        precision,
        past_tolerance,
        ..
    }: &Evidence<'_>,
) -> Option<String> {
    (*past_tolerance && !bounds.tests(tally).iter().any(|test| test.exceeded)).then(|| {
        format!(
            "the differences are within {} noise, which is wider than the tolerance",
            precision.precision
        )
    })
}

fn single_token(Evidence { tally, bounds, .. }: &Evidence<'_>) -> Option<String> {
    let mut off = tally
        .rows
        .iter()
        .filter(|row| bounds.peaks(row, tally)[0].exceeded());
    let row = off.next().filter(|_| off.next().is_none())?;
    let (peak, mut rest) = (row.scored_peak, row.moves);
    rest.scored.observed -= peak.size;
    (rest.scored.count >= 8 && !bounds.run(&rest, tally)[0].exceeded()).then(|| {
        let place = format!("position {} of {}", peak.position, row.pair.label());
        format!(
            "the token at {place} moved by {}, and its neighbours did not",
            figure(peak.size)
        )
    })
}

fn outputs(evidence: &Evidence<'_>) -> Option<String> {
    let changed = evidence
        .tally
        .forks()
        .filter(|(_, fork)| fork.kind == Kind::Output)
        .count();
    (changed > 0).then(|| {
        format!(
            "{} changed, with no logprobs to say by how much",
            count(changed, "output")
        )
    })
}
