//! One value of a readout, and a compact column of them.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Every NaN is stored as this one, since processors disagree on a NaN's sign and payload.
const NAN_BITS: u64 = 0x7ff8_0000_0000_0000;
const NARROW_NAN_BITS: u32 = 0x7fc0_0000;
/// A second NaN marks `null`, so that a column needs no mask.
const ABSENT_BITS: u64 = 0x7ffc_0000_0000_0000;
const NARROW_ABSENT_BITS: u32 = 0x7fe0_0000;

/// A logprob or other score. Equality is of bits: NaN equals NaN, and `-0.0` differs from `0.0`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Score(u64);

/// What a [`Score`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScoreKind {
    /// An ordinary number.
    Finite,
    /// Not a number.
    NaN,
    /// Plus or minus infinity.
    Infinite,
    /// A server's stand-in for a value that it does not give: `-9999`, or the least `f32`.
    Censored,
    /// `null`.
    Absent,
}

impl Score {
    /// The score that was `null`.
    pub const ABSENT: Self = Self(ABSENT_BITS);

    /// Keeps the exact bits of any value but NaN.
    #[inline]
    pub fn new(value: f64) -> Self {
        Self(if value.is_nan() {
            NAN_BITS
        } else {
            value.to_bits()
        })
    }

    /// The stored bits.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Self::to_bits`].
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        if bits == ABSENT_BITS {
            Self::ABSENT
        } else {
            Self::new(f64::from_bits(bits))
        }
    }

    /// The stored bits of a narrow column, if nothing is lost by narrowing.
    #[inline]
    pub fn to_narrow_bits(self) -> Option<u32> {
        match self.0 {
            NAN_BITS => Some(NARROW_NAN_BITS),
            ABSENT_BITS => Some(NARROW_ABSENT_BITS),
            bits => {
                let narrow = self.value() as f32;
                (f64::from(narrow).to_bits() == bits).then_some(narrow.to_bits())
            }
        }
    }

    /// The inverse of [`Self::to_narrow_bits`].
    #[inline]
    pub fn from_narrow_bits(bits: u32) -> Self {
        if bits == NARROW_ABSENT_BITS {
            Self::ABSENT
        } else {
            f32::from_bits(bits).into()
        }
    }

    /// The value as a float; NaN if absent.
    #[inline]
    pub fn value(self) -> f64 {
        f64::from_bits(self.0)
    }

    /// The value, if it is an ordinary number.
    #[inline]
    pub fn finite(self) -> Option<f64> {
        (self.kind() == ScoreKind::Finite).then_some(self.value())
    }

    /// What this score is.
    #[inline]
    pub fn kind(self) -> ScoreKind {
        let value = self.value();
        if self == Self::ABSENT {
            ScoreKind::Absent
        } else if value.is_nan() {
            ScoreKind::NaN
        } else if value.is_infinite() {
            ScoreKind::Infinite
        } else if value == -9999.0 || value as f32 <= f32::MIN {
            ScoreKind::Censored
        } else {
            ScoreKind::Finite
        }
    }
}

/// The word that stands for `value` in strict JSON, if it is not finite.
pub(crate) fn spelling(value: f64) -> Option<&'static str> {
    match value {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => value.is_nan().then_some("NaN"),
    }
}

impl From<f64> for Score {
    #[inline]
    fn from(value: f64) -> Self {
        Self::new(value)
    }
}

impl From<f32> for Score {
    #[inline]
    fn from(value: f32) -> Self {
        Self::new(value.into())
    }
}

impl std::fmt::Debug for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if *self == Self::ABSENT {
            f.write_str("null")
        } else {
            self.value().fmt(f)
        }
    }
}

impl Serialize for Score {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match spelling(self.value()) {
            _ if *self == Self::ABSENT => serializer.serialize_none(),
            Some(word) => serializer.serialize_str(word),
            None => serializer.serialize_f64(self.value()),
        }
    }
}

impl<'de> Deserialize<'de> for Score {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        if value.is_null() {
            return Ok(Self::ABSENT);
        }
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        number
            .map(Self::new)
            .ok_or_else(|| serde::de::Error::custom(format!("{value} is not a score")))
    }
}

impl JsonSchema for Score {
    fn schema_name() -> Cow<'static, str> {
        "Score".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": ["number", "null"] }, { "enum": ["NaN", "Infinity", "-Infinity"] }] })
    }
}

/// A column of scores. It takes four bytes a value until one of them needs eight.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scores {
    narrow: Vec<u32>,
    /// Holds every value as soon as it holds any; `narrow` is then empty.
    wide: Vec<Score>,
}

impl Scores {
    /// Appends a value.
    #[inline]
    pub fn push(&mut self, score: Score) {
        if self.wide.is_empty() {
            if let Some(bits) = score.to_narrow_bits() {
                return self.narrow.push(bits);
            }
            self.wide = std::mem::take(&mut self.narrow)
                .into_iter()
                .map(Score::from_narrow_bits)
                .collect();
        }
        self.wide.push(score);
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        self.narrow.len() + self.wide.len()
    }

    /// Whether there is no value.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether every value is exactly an `f32`.
    pub fn is_narrow(&self) -> bool {
        self.wide.is_empty()
    }

    /// The value at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Score> {
        self.narrow
            .get(index)
            .map(|&bits| Score::from_narrow_bits(bits))
            .or_else(|| self.wide.get(index).copied())
    }

    /// The values in order.
    pub fn iter(&self) -> impl Iterator<Item = Score> + Clone + '_ {
        self.narrow
            .iter()
            .map(|&bits| Score::from_narrow_bits(bits))
            .chain(self.wide.iter().copied())
    }

    /// Gives back unused capacity.
    pub fn shrink_to_fit(&mut self) {
        self.narrow.shrink_to_fit();
        self.wide.shrink_to_fit();
    }
}

impl<T: Into<Score>> FromIterator<T> for Scores {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let values = values.into_iter();
        let mut column = Self {
            narrow: Vec::with_capacity(values.size_hint().0),
            wide: Vec::new(),
        };
        values.for_each(|value| column.push(value.into()));
        column
    }
}

impl Serialize for Scores {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Scores {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<Score>::deserialize(deserializer)?
            .into_iter()
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_keeps_every_bit_when_it_widens() {
        let values = [
            Score::new(-0.0),
            Score::ABSENT,
            Score::new(f64::NAN),
            (-1.5f32).into(),
            Score::new(-0.1),
        ];
        for count in 0..=values.len() {
            let column: Scores = values[..count].iter().copied().collect();
            assert_eq!(column.iter().collect::<Vec<_>>(), values[..count]);
            assert_eq!(column.is_narrow(), count < values.len());
        }
    }

    #[test]
    fn every_kind_survives_json() {
        let text = r#"[-0.25,"NaN","-Infinity",-9999.0,-3.4028235e+38,null]"#;
        let column: Scores = serde_json::from_str(text).unwrap();
        use ScoreKind::*;
        let kinds: Vec<_> = column.iter().map(Score::kind).collect();
        assert_eq!(kinds, [Finite, NaN, Infinite, Censored, Censored, Absent]);
        assert_eq!(serde_json::to_string(&column).unwrap(), text);
    }
}
