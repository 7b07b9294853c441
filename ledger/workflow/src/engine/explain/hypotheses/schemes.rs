//! The usual ways to quantise, and which of them would do as much harm as a run shows.

use ledger_engine::variant::{Grid, Grouping, Quantiser};
use serde_json::{Value, json};

/// A scheme is tried if its error is within this factor of the one that is looked for. A bit is a factor of 2.
const NEAR: f64 = 1.9;
const BITS: [u8; 6] = [8, 7, 6, 5, 4, 3];

/// The integer schemes with these groupings.
pub fn integers(groupings: &[Grouping], grids: &[fn(u8) -> Grid]) -> Vec<Quantiser> {
    let mut all = Vec::new();
    for grid in grids {
        for &grouping in groupings {
            all.extend(BITS.map(|bits| Quantiser {
                grid: grid(bits),
                grouping,
            }));
        }
    }
    all
}

/// ggml's Q8_0, Q5_0 and Q4_0.
pub fn of_ggml() -> [Quantiser; 3] {
    [8, 5, 4].map(|bits| Quantiser {
        grid: Grid::Ggml(bits),
        grouping: Grouping::Of(32),
    })
}

/// The error of a scheme, over the spread of the values. These are for values with somewhat heavy tails.
fn error(quantiser: Quantiser) -> f64 {
    // How many standard deviations the largest magnitude of a group is.
    let reach = match quantiser.grouping {
        Grouping::Of(length) => 0.3 + 0.62 * (length as f64).ln(),
        Grouping::Row | Grouping::Unscaled => 4.4,
        Grouping::Tensor => 25.0,
    };
    let uniform = |steps: f64| reach / steps / 12f64.sqrt();
    let levels = |bits: u8| f64::from(1u32 << (bits - 1));
    match quantiser.grid {
        Grid::Symmetric(bits) => uniform(levels(bits) - 1.0),
        Grid::Ggml(bits) => uniform(levels(bits)),
        Grid::ZeroPoint(bits) | Grid::Offset(bits) => 0.85 * uniform(levels(bits) - 0.5),
        Grid::E4m3 => 0.026,
        Grid::E5m2 => 0.052,
        Grid::Mxfp4 | Grid::NormalFloat => 0.1,
        Grid::Half(_) => 0.002,
    }
}

/// Those of `all` that would move the values about `ratio` times as far as `yardstick` did, the nearest first.
pub fn of_like_size(mut all: Vec<Quantiser>, yardstick: Quantiser, ratio: f64) -> Vec<Quantiser> {
    let distance =
        |quantiser: &Quantiser| (error(*quantiser) / (error(yardstick) * ratio)).ln().abs();
    all.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    all.retain(|quantiser| distance(quantiser) <= NEAR.ln());
    all
}

/// The schemes that round almost as this one does.
pub fn relatives(quantiser: Quantiser) -> Vec<Quantiser> {
    let grids = match quantiser.grid {
        Grid::ZeroPoint(bits) | Grid::Offset(bits) => {
            vec![Grid::ZeroPoint(bits), Grid::Offset(bits)]
        }
        _ => Vec::new(),
    };
    let mut all: Vec<_> = grids
        .into_iter()
        .map(|grid| Quantiser { grid, ..quantiser })
        .collect();
    if let Grouping::Of(length @ 16..) = quantiser.grouping {
        let lengths = [length / 2, length * 3 / 2, length * 2];
        all.extend(lengths.map(|length| Quantiser {
            grouping: Grouping::Of(length),
            ..quantiser
        }));
    }
    all
}

/// "int8, row by row", and the same as a JSON object.
pub fn describe(quantiser: Quantiser) -> (String, Value) {
    let (bits, format) = match quantiser.grid {
        Grid::Symmetric(bits) => (bits, format!("int{bits}")),
        Grid::ZeroPoint(bits) => (bits, format!("int{bits} with zero points")),
        Grid::Offset(bits) => (bits, format!("int{bits} with offsets")),
        Grid::Ggml(bits) => (bits, format!("Q{bits}_0")),
        Grid::E4m3 => (8, "FP8 E4M3".to_owned()),
        Grid::E5m2 => (8, "FP8 E5M2".to_owned()),
        Grid::Mxfp4 => (4, "MXFP4".to_owned()),
        Grid::NormalFloat => (4, "NF4".to_owned()),
        Grid::Half(dtype) => (16, format!("{dtype:?}")),
    };
    let (group, scales) = match quantiser.grouping {
        Grouping::Unscaled => (Value::Null, "unscaled".to_owned()),
        Grouping::Of(length) => (length.into(), format!("in groups of {length}")),
        Grouping::Row => ("row".into(), "row by row".to_owned()),
        Grouping::Tensor => ("tensor".into(), "with one scale a matrix".to_owned()),
    };
    (
        format!("{format}, {scales}"),
        json!({"bits": bits, "format": format, "group": group}),
    )
}
