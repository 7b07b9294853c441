//! What `nvidia-smi`, `nvcc`, `rocm-smi` and `collect_env` print, as a file or pasted into a field.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use crate::locks::normalise;

/// Text that only these programs print.
const MARKS: [&str; 9] = [
    "NVIDIA-SMI",
    "NVSMI LOG",
    "Cuda compilation tools",
    "PyTorch version",
    "(UUID: GPU-",
    "ROCm System Management",
    "Card series:",
    "Card Series:",
    "Model name:",
];

/// A fact, and the pattern whose first group is its value. The first pattern that matches decides.
const SINGLE: &[(&str, &str)] = &[
    ("gpu.driver", r"(?i)(?:Driver|KMD) Version *: *(\d[\d.]*)"),
    ("cuda.driver", r"CUDA (?:UMD )?Version *: *(\d[\d.]*)"),
    (
        "cuda.toolkit",
        r"Cuda compilation tools, release [\d.]+, V([\d.]+)",
    ),
    // `collect_env` gets its "runtime" from `nvcc`; the runtime in use is the one that torch was built with.
    ("cuda.toolkit", r"CUDA runtime version *: *(\d[\d.]*)"),
    ("cuda.runtime", r"CUDA used to build PyTorch *: *(\d[\d.]*)"),
    ("rocm.version", r"ROCM used to build PyTorch *: *(\d\S*)"),
    ("packages.torch", r"PyTorch version *: *(\d\S*)"),
    ("packages.vllm", r"vLLM Version *: *(\d\S*)"),
    ("python.version", r"Python version *: *(\d[\d.]*\w*)"),
    ("os.name", r"(?m)^OS *: *(.+?)(?: \(\w+\))? *$"),
    ("os.libc", r"Libc version *: *(glibc\S+|musl\S*)"),
    (
        "os.kernel",
        r"Python platform *: *Linux-(\S+?)-(?:x86_64|aarch64|ppc64le)",
    ),
    ("cpu.model", r"(?m)^ *Model name: *(.+?) *$"),
    ("cpu.arch", r"(?m)^Architecture: *(\S+)"),
];

/// Patterns that match once for each GPU, those with whole names first. In the table, only a GPU's row has a bus id.
const GPUS: &[&str] = &[
    r"(?m)GPU \d+: (.+?)(?: \(UUID: .*)? *$",
    r"(?m)^ *Product Name *: (.+?) *$",
    r"(?mi)^GPU\[\d+\]\s*: Card series:\s*(.+?)\s*$",
    r"(?m)^\s*\| +\d+ +(\S.*?) +(?:On|Off|WDDM|TCC|MCDM|N/A) *\| *[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:",
];

const PACKAGE: &str = r"(?m)^\[(?:pip3?|uv)\] ([\w.-]+)==(\S+)";

fn compile(pattern: &str) -> Regex {
    // Unicode classes cost milliseconds to build, and these programs print ASCII.
    let ascii = pattern
        .replace(r"\d", "[0-9]")
        .replace(r"[[0-9].]", "[0-9.]")
        .replace(r"\w", "[0-9A-Za-z_]");
    Regex::new(&ascii).expect("the patterns above are valid")
}

/// The facts in `text`, if it is the output of one of these programs.
pub(crate) fn report(text: &str) -> Option<Vec<(String, Value)>> {
    static PATTERNS: LazyLock<(Vec<Regex>, Vec<Regex>, Regex)> = LazyLock::new(|| {
        let single = SINGLE.iter().map(|(_, pattern)| compile(pattern));
        (
            single.collect(),
            GPUS.iter().copied().map(compile).collect(),
            compile(PACKAGE),
        )
    });
    if !MARKS.iter().any(|mark| text.contains(mark)) {
        return query(text);
    }
    let text = text.replace("\r\n", "\n").replace('\u{a0}', " ");
    let (single, gpus, package) = &*PATTERNS;
    let mut facts: Vec<(String, Value)> = Vec::new();
    for ((path, _), pattern) in SINGLE.iter().zip(single) {
        if let Some(found) = pattern
            .captures(&text)
            .filter(|_| facts.iter().all(|(known, _)| known != path))
        {
            facts.push((path.to_string(), found[1].into()));
        }
    }
    let names = |pattern: &Regex| {
        pattern
            .captures_iter(&text)
            .map(|found| found[1].to_owned())
            .collect::<Vec<_>>()
    };
    let names = gpus.iter().map(names).find(|names| !names.is_empty());
    let has_none = text
        .lines()
        .any(|line| line.starts_with("GPU models and") && line.trim_end().ends_with("No CUDA"));
    facts.extend(
        names
            .or(has_none.then(Vec::new))
            .map(|names| ("gpu.names".to_owned(), names.into())),
    );
    let packages = package.captures_iter(&text);
    facts.extend(packages.map(|found| {
        (
            format!("packages.{}", normalise(&found[1])),
            found[2].into(),
        )
    }));
    Some(facts).filter(|facts| !facts.is_empty())
}

/// `nvidia-smi --query-gpu=... --format=csv`, with its header.
fn query(text: &str) -> Option<Vec<(String, Value)>> {
    text.lines()
        .find(|line| !line.trim().is_empty())
        .filter(|header| header.contains(", "))?;
    let mut table = csv::ReaderBuilder::new()
        .trim(csv::Trim::All)
        .from_reader(text.trim().as_bytes());
    let header = table.headers().ok()?.clone();
    let column = |name| header.iter().position(|field| field == name);
    let (name, driver) = (column("name")?, column("driver_version"));
    driver.or(column("memory.total [MiB]"))?;
    // A row of another length than the header is an error, since its columns would be misread.
    let rows: Vec<_> = table.records().collect::<Result<_, _>>().ok()?;
    let names: Vec<&str> = rows.iter().map(|row| &row[name]).collect();
    let driver = driver.and_then(|column| rows.first()?.get(column));
    let driver = driver.map(|version| ("gpu.driver".to_owned(), Value::from(version)));
    Some(
        [("gpu.names".to_owned(), names.into())]
            .into_iter()
            .chain(driver)
            .collect(),
    )
}

/// GPUs as a harness names them: `8x H100`, or lines of `nvidia-smi --format=csv,noheader`. Gives the driver too.
pub(crate) fn gpu_line(text: &str) -> (Vec<String>, Option<String>) {
    /// More than any machine has, so a larger number is part of a name.
    const MOST_GPUS: usize = 128;
    let (mut names, mut driver) = (Vec::new(), None);
    for field in text.split(['\n', ',', ';']).map(str::trim) {
        if field.contains('.')
            && field.len() > 4
            && field
                .bytes()
                .all(|byte| byte == b'.' || byte.is_ascii_digit())
        {
            driver = Some(field.to_owned());
        } else if let Some((count, name)) = field.split_once(['x', '×'])
            && let Ok(count @ 1..=MOST_GPUS) = count.trim().parse()
        {
            names.extend(std::iter::repeat_n(name.trim().to_owned(), count));
        } else if field.starts_with(char::is_alphabetic)
            && !field.starts_with("GPU-")
            && field != "N/A"
        {
            names.push(field.to_owned());
        }
    }
    (names, driver)
}

/// The facts in the output of `rocm-smi --json`.
pub(crate) fn rocm(object: &Map<String, Value>) -> Option<Vec<(String, Value)>> {
    let field = |card: &Value, wanted: &str| {
        Some(
            card.as_object()?
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(wanted))?
                .1
                .clone(),
        )
    };
    object.get("card0")?;
    let cards = (0..).map_while(|index| object.get(&format!("card{index}")));
    let names: Vec<Value> = cards
        .map(|card| field(card, "Card series").or(field(card, "Device Name")))
        .collect::<Option<_>>()?;
    let driver = object
        .get("system")
        .and_then(|system| field(system, "Driver version"));
    Some(
        [("gpu.names".to_owned(), names.into())]
            .into_iter()
            .chain(driver.map(|v| ("gpu.driver".to_owned(), v)))
            .collect(),
    )
}
