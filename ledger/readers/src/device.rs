//! What `nvidia-smi`, `nvcc`, `rocm-smi` and `collect_env` print, as a file or pasted into a field.

use std::sync::LazyLock;

use ledger_schemas::{FactKey, Group};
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
const SINGLE: &[(FactKey, &str)] = &[
    (
        FactKey::GpuDriver,
        r"(?i)(?:Driver|KMD) Version *: *(\d[\d.]*)",
    ),
    (FactKey::CudaDriver, r"CUDA (?:UMD )?Version *: *(\d[\d.]*)"),
    (
        FactKey::CudaToolkit,
        r"Cuda compilation tools, release [\d.]+, V([\d.]+)",
    ),
    // `collect_env` gets its "runtime" from `nvcc`; the runtime in use is the one that torch was built with.
    (FactKey::CudaToolkit, r"CUDA runtime version *: *(\d[\d.]*)"),
    (
        FactKey::CudaRuntime,
        r"CUDA used to build PyTorch *: *(\d[\d.]*)",
    ),
    (
        FactKey::RocmVersion,
        r"ROCM used to build PyTorch *: *(\d\S*)",
    ),
    (FactKey::PythonVersion, r"Python version *: *(\d[\d.]*\w*)"),
    (FactKey::OsName, r"(?m)^OS *: *(.+?)(?: \(\w+\))? *$"),
    (FactKey::OsLibc, r"Libc version *: *(glibc\S+|musl\S*)"),
    (
        FactKey::OsKernel,
        r"Python platform *: *Linux-(\S+?)-(?:x86_64|aarch64|ppc64le)",
    ),
    (FactKey::CpuModel, r"(?m)^ *Model name: *(.+?) *$"),
    (FactKey::CpuArch, r"(?m)^Architecture: *(\S+)"),
];

/// Patterns that match once for each GPU, those with whole names first. In the table, only a GPU's row has a bus id.
const GPUS: &[&str] = &[
    r"(?m)GPU \d+: (.+?)(?: \(UUID: .*)? *$",
    r"(?m)^ *Product Name *: (.+?) *$",
    r"(?mi)^GPU\[\d+\]\s*: Card series:\s*(.+?)\s*$",
    r"(?m)^\s*\| +\d+ +(\S.*?) +(?:On|Off|WDDM|TCC|MCDM|N/A) *\| *[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:",
];

/// A package and its version: in the list that `collect_env` prints, and in its header.
const LISTED_PACKAGE: &str = r"(?m)^\[(?:pip3?|uv)\] ([\w.-]+)==(\S+)";
const HEADER_PACKAGE: &str = r"(?:Py)?(Torch|vLLM) [Vv]ersion *: *(\d\S*)";

struct Patterns {
    single: Vec<Regex>,
    gpus: Vec<Regex>,
    packages: [Regex; 2],
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    single: SINGLE.iter().map(|(_, pattern)| compile(pattern)).collect(),
    gpus: GPUS.iter().copied().map(compile).collect(),
    packages: [HEADER_PACKAGE, LISTED_PACKAGE].map(compile),
});

fn compile(pattern: &str) -> Regex {
    // Unicode classes cost milliseconds to build, and these programs print ASCII.
    let ascii = pattern
        .replace(r"\d", "[0-9]")
        .replace(r"[[0-9].]", "[0-9.]")
        .replace(r"\w", "[0-9A-Za-z_]");
    Regex::new(&ascii).expect("the patterns above are valid")
}

/// The facts in `text`, if it is the output of one of these programs.
pub(crate) fn report(text: &str) -> Option<Vec<(FactKey, Value)>> {
    if !MARKS.iter().any(|mark| text.contains(mark)) {
        return query(text);
    }
    let text = text.replace("\r\n", "\n").replace('\u{a0}', " ");
    let mut facts: Vec<(FactKey, Value)> = Vec::new();
    for ((key, _), pattern) in SINGLE.iter().zip(&PATTERNS.single) {
        let is_new = facts.iter().all(|(known, _)| known != key);
        if is_new && let Some(found) = pattern.captures(&text) {
            facts.push((key.clone(), found[1].into()));
        }
    }
    if let Some(names) = gpu_names(&text) {
        facts.push((FactKey::GpuNames, names.into()));
    }
    for pattern in &PATTERNS.packages {
        for found in pattern.captures_iter(&text) {
            facts.push((Group::Packages.key(normalise(&found[1])), found[2].into()));
        }
    }
    Some(facts).filter(|facts| !facts.is_empty())
}

/// The name of each GPU. `None` if the text says nothing of GPUs, and no name if it says that there is none.
fn gpu_names(text: &str) -> Option<Vec<String>> {
    for pattern in &PATTERNS.gpus {
        let names: Vec<String> = pattern
            .captures_iter(text)
            .map(|found| found[1].to_owned())
            .collect();
        if !names.is_empty() {
            return Some(names);
        }
    }
    let says_none =
        |line: &str| line.starts_with("GPU models and") && line.trim_end().ends_with("No CUDA");
    text.lines().any(says_none).then(Vec::new)
}

/// `nvidia-smi --query-gpu=... --format=csv`, with its header.
fn query(text: &str) -> Option<Vec<(FactKey, Value)>> {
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
    let driver = driver.map(|version| (FactKey::GpuDriver, Value::from(version)));
    Some(
        [(FactKey::GpuNames, names.into())]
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
pub(crate) fn rocm(object: &Map<String, Value>) -> Option<Vec<(FactKey, Value)>> {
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
        [(FactKey::GpuNames, names.into())]
            .into_iter()
            .chain(driver.map(|v| (FactKey::GpuDriver, v)))
            .collect(),
    )
}
