//! Checkpoints in one or several safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use candle_core::safetensors::SliceSafetensors;
use ledger_kernels::Dtype;

use super::{Checkpoint, Entry, Kind, map, release, short_name};
use crate::config::Config;
use crate::error::{At, EngineError, Result};

/// The weights, where they are in one file.
pub const SINGLE: &str = "model.safetensors";
/// The list of the files, where there are several.
pub const INDEX: &str = "model.safetensors.index.json";

/// The names of the files in `folder` that hold its model's weights. As in transformers, a single file comes first.
pub fn weight_files(folder: &Path) -> Result<Vec<String>> {
    if folder.join(SINGLE).exists() {
        return Ok(vec![SINGLE.to_owned()]);
    }
    if !folder.join(INDEX).exists() {
        return Err(EngineError::file(
            folder,
            format!("there is no {SINGLE} or {INDEX}; other formats are not read"),
        ));
    }
    let index = Config::read(&folder.join(INDEX))?;
    let names: BTreeSet<_> = index
        .need::<BTreeMap<String, String>>("weight_map")?
        .into_values()
        .collect();
    match names.iter().find(|name| {
        Path::new(name)
            .file_name()
            .is_none_or(|last| last != name.as_str())
    }) {
        Some(name) => {
            Err(index.invalid(format!("{name:?} is not the name of a file in this folder")))
        }
        None => Ok(names.into_iter().collect()),
    }
}

impl Checkpoint {
    pub fn safetensors(folder: &Path, names: &[String]) -> Result<Self> {
        let mut checkpoint = Self::new(folder);
        for (file, path) in names.iter().map(|name| folder.join(name)).enumerate() {
            let map = map(&path)?;
            let tensors = SliceSafetensors::new(&map)
                .map_err(|error| format!("not a whole safetensors file: {error}"));
            for (name, view) in tensors.at(&path)?.tensors() {
                let kind = match format!("{:?}", view.dtype()).as_str() {
                    "F32" => Kind::Float(Dtype::F32),
                    "F16" => Kind::Float(Dtype::F16),
                    "BF16" => Kind::Float(Dtype::Bf16),
                    other => Kind::Other(other.to_owned()),
                };
                let start = view.data().as_ptr().addr() - map.as_ptr().addr();
                let (short, bytes) = (short_name(&name), start..start + view.data().len());
                let entry = Entry {
                    name,
                    file,
                    bytes,
                    shape: view.shape().to_vec(),
                    kind,
                    interleaved: None,
                };
                if let Some(duplicate) = checkpoint.entries.insert(short, entry) {
                    return Err(EngineError::file(
                        &path,
                        format!("{} is stored twice", duplicate.name),
                    ));
                }
            }
            release(&map, &(0..map.len()));
            checkpoint.files.push((path, map));
        }
        Ok(checkpoint)
    }
}
