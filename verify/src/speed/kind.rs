//! Whether a measurement is a rate, a time or neither, by the unit or the word in its name.

const RATE_WORDS: [&str; 6] = ["throughput", "tps", "qps", "rps", "speed", "toks"];
const TIME_WORDS: [&str; 24] = [
    "s",
    "ts",
    "ms",
    "us",
    "ns",
    "sec",
    "secs",
    "second",
    "seconds",
    "millis",
    "milliseconds",
    "minutes",
    "latency",
    "latencies",
    "ttft",
    "tpot",
    "itl",
    "e2e",
    "e2el",
    "duration",
    "elapsed",
    "time",
    "runtime",
    "wall",
];
const SPREAD_WORDS: [&str; 3] = ["spread", "stddev", "std"];
const SECOND_WORDS: [&str; 3] = ["s", "sec", "second"];
/// What a rate counts, in names such as `tok/s` that have no `per`.
const COUNTED_WORDS: [&str; 6] = ["per", "tok", "tokens", "req", "requests", "it"];

/// What a measurement measures, from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// More is faster.
    Rate,
    /// More is slower.
    Time,
    /// A count, a size or a spread.
    Other,
}

impl Kind {
    /// The kind of the measurement at a dotted `path`. Its last part decides.
    pub fn of(path: &str) -> Self {
        let name = words(path.rsplit('.').next().unwrap_or(path));
        let has = |list: &[&str]| name.iter().any(|word| list.contains(&word.as_str()));
        let is_per_second = name.windows(2).any(|pair| {
            COUNTED_WORDS.contains(&pair[0].as_str()) && SECOND_WORDS.contains(&pair[1].as_str())
        });
        // llama-bench calls tokens a second `avg_ts`.
        let is_llama_rate = name.len() > 1 && name.last().is_some_and(|word| word == "ts");
        if has(&SPREAD_WORDS) {
            Self::Other
        } else if has(&RATE_WORDS) || is_per_second || is_llama_rate {
            Self::Rate
        } else if has(&TIME_WORDS) {
            Self::Time
        } else {
            Self::Other
        }
    }
}

/// The words of a name in lower case, however it parts them: `total_ms`, `totalMs`, `Total (ms)`.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase());
        previous = character;
    }
    let words = spaced.split(|character: char| !character.is_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}
