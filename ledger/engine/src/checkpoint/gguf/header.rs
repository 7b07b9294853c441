//! The header of a GGUF file: its keys, and where its tensors lie.
//!
//! candle has a reader, but it fails on any file with a tensor type that it does not know.

use serde_json::{Map, Value, json};

/// llama.cpp reads no array of arrays, so this is generous.
const DEEPEST_ARRAY: usize = 4;
const MOST_DIMENSIONS: u32 = 4;
const DEFAULT_ALIGNMENT: u64 = 32;
/// The type of a value that is an array.
const ARRAY: u32 = 9;

type Result<T> = std::result::Result<T, String>;

pub struct Header {
    pub keys: Map<String, Value>,
    pub tensors: Vec<TensorInfo>,
    /// Where the tensors' data starts.
    pub data: usize,
}

pub struct TensorInfo {
    pub name: String,
    /// With the rows' length last, as in transformers.
    pub shape: Vec<usize>,
    pub type_id: u32,
    /// From the start of the data.
    pub offset: usize,
}

/// What is left of the file. Every count is only believed as far as there are bytes for it.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self
            .0
            .split_first_chunk()
            .ok_or("it ends within its header")?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize> {
        usize::try_from(u64::from_le_bytes(self.bytes()?)).map_err(|error| error.to_string())
    }

    fn text(&mut self) -> Result<String> {
        let len = self.size()?;
        let bytes = self.0.split_off(..len).ok_or("it ends within its header")?;
        // Some writers end a string with NUL.
        Ok(String::from_utf8_lossy(bytes)
            .trim_end_matches('\0')
            .to_owned())
    }

    fn value(&mut self, type_id: u32, depth: usize) -> Result<Value> {
        Ok(match type_id {
            0 => json!(u8::from_le_bytes(self.bytes()?)),
            1 => json!(i8::from_le_bytes(self.bytes()?)),
            2 => json!(u16::from_le_bytes(self.bytes()?)),
            3 => json!(i16::from_le_bytes(self.bytes()?)),
            4 => json!(self.u32()?),
            5 => json!(i32::from_le_bytes(self.bytes()?)),
            6 => json!(f32::from_le_bytes(self.bytes()?)),
            7 => json!(self.bytes()? != [0]),
            8 => Value::String(self.text()?),
            ARRAY if depth < DEEPEST_ARRAY => {
                let (item_type, count) = (self.u32()?, self.size()?);
                if count > self.0.len() {
                    return Err(format!("an array of {count} items does not fit in it"));
                }
                (0..count)
                    .map(|_| self.value(item_type, depth + 1))
                    .collect::<Result<_>>()?
            }
            ARRAY => {
                return Err(format!(
                    "its arrays are nested more than {DEEPEST_ARRAY} deep"
                ));
            }
            10 => json!(u64::from_le_bytes(self.bytes()?)),
            11 => json!(i64::from_le_bytes(self.bytes()?)),
            12 => json!(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(format!("a key has the unknown type {type_id}")),
        })
    }

    /// Goes past a value. Of an array, only one item is in memory at a time.
    fn skip(&mut self, type_id: u32) -> Result<()> {
        let (item_type, count) = match type_id {
            ARRAY => (self.u32()?, self.size()?),
            _ => (type_id, 1),
        };
        (0..count).try_for_each(|_| self.value(item_type, 1).map(drop))
    }

    fn tensor(&mut self) -> Result<TensorInfo> {
        let (name, dimensions) = (self.text()?, self.u32()?);
        if dimensions > MOST_DIMENSIONS {
            return Err(format!("{name} has {dimensions} dimensions"));
        }
        let mut shape = (0..dimensions)
            .map(|_| self.size())
            .collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok(TensorInfo {
            name,
            shape,
            type_id: self.u32()?,
            offset: self.size()?,
        })
    }
}

impl Header {
    /// The keys that `is_wanted` refuses are read past, and not kept.
    pub fn read(file: &[u8], is_wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut reader = Reader(file);
        if &reader.bytes()? != b"GGUF" {
            return Err("it does not start with GGUF".to_owned());
        }
        let version = reader.u32()?;
        if !(2..=3).contains(&version) {
            return Err(format!(
                "its version is {version}, not 2 or 3 in little-endian order"
            ));
        }
        let (tensor_count, key_count) = (reader.size()?, reader.size()?);
        let mut keys = Map::new();
        for _ in 0..key_count {
            let (key, type_id) = (reader.text()?, reader.u32()?);
            if is_wanted(&key) {
                keys.insert(key, reader.value(type_id, 0)?);
            } else {
                reader.skip(type_id)?;
            }
        }
        let tensors = (0..tensor_count)
            .map(|_| reader.tensor())
            .collect::<Result<_>>()?;
        let alignment = keys
            .get("general.alignment")
            .and_then(Value::as_u64)
            .unwrap_or(DEFAULT_ALIGNMENT);
        let data = (file.len() - reader.0.len()).checked_next_multiple_of(alignment as usize);
        let data = data.ok_or_else(|| format!("its alignment is {alignment}"))?;
        Ok(Self {
            keys,
            tensors,
            data,
        })
    }
}
