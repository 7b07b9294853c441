//! The other tokens that a readout scores at each position.

use std::collections::HashMap;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Score, Scores};

/// A token, by id or, where the producer gives no ids, by text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Token<'a> {
    /// Its id in the vocabulary.
    Id(u32),
    /// Its text. Two ids can share one text.
    Text(&'a str),
}

/// A list of (token, logprob) for each position, in the producer's order, held as flat columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Alternatives {
    /// Where each position's entries end in `keys` and `scores`.
    ends: Vec<u32>,
    /// Token ids; or indexes into `texts`, if that is not empty.
    keys: Vec<u32>,
    scores: Scores,
    texts: Vec<String>,
}

impl Alternatives {
    /// From the token ids and scores of each position.
    pub fn from_ids<S: Into<Score>>(
        positions: impl IntoIterator<Item = impl IntoIterator<Item = (u32, S)>>,
    ) -> Self {
        let mut all = Self::default();
        for position in positions {
            position
                .into_iter()
                .for_each(|(id, score)| all.push(id, score.into()));
            all.end_position();
        }
        all.shrink_to_fit();
        all
    }

    /// From the token texts and scores of each position.
    pub fn from_texts(
        positions: impl IntoIterator<Item = impl IntoIterator<Item = (String, Score)>>,
    ) -> Self {
        let mut all = Self::default();
        let mut keys: HashMap<String, u32> = HashMap::new();
        for position in positions {
            for (text, score) in position {
                let key = *keys.entry(text).or_insert_with_key(|text| {
                    all.texts.push(text.clone());
                    all.texts.len() as u32 - 1
                });
                all.push(key, score);
            }
            all.end_position();
        }
        all.shrink_to_fit();
        all
    }

    /// From stored columns, or `None` if they disagree with each other.
    pub fn from_columns(
        ends: Vec<u32>,
        keys: Vec<u32>,
        scores: Scores,
        texts: Vec<String>,
    ) -> Option<Self> {
        let agree = ends.is_sorted()
            && ends.last().map_or(0, |&end| end as usize) == keys.len()
            && keys.len() == scores.len()
            && (texts.is_empty() || keys.iter().all(|&key| (key as usize) < texts.len()));
        agree.then_some(Self {
            ends,
            keys,
            scores,
            texts,
        })
    }

    /// The arguments of [`Self::from_columns`].
    pub fn columns(&self) -> (&[u32], &[u32], &Scores, &[String]) {
        (&self.ends, &self.keys, &self.scores, &self.texts)
    }

    /// Adds a token, by id, to the position being built.
    #[inline]
    pub fn push(&mut self, id: u32, score: Score) {
        self.keys.push(id);
        self.scores.push(score);
    }

    /// Closes the position being built, which may be empty.
    #[inline]
    pub fn end_position(&mut self) {
        self.ends.push(self.keys.len() as u32);
    }

    /// Keeps only the first `positions`.
    pub fn truncate(&mut self, positions: usize) {
        self.ends.truncate(positions);
        let entries = self.ends.last().map_or(0, |&end| end as usize);
        self.keys.truncate(entries);
        self.scores = self.scores.iter().take(entries).collect();
    }

    /// Gives back unused capacity.
    pub fn shrink_to_fit(&mut self) {
        self.ends.shrink_to_fit();
        self.keys.shrink_to_fit();
        self.scores.shrink_to_fit();
    }

    /// The number of positions.
    pub fn positions(&self) -> usize {
        self.ends.len()
    }

    /// The entries at `position`; none if it is past the end.
    #[inline]
    pub fn at(&self, position: usize) -> impl ExactSizeIterator<Item = (Token<'_>, Score)> + Clone {
        self.range(position).map(|index| {
            let key = self.keys[index];
            let token = self
                .texts
                .get(key as usize)
                .map_or(Token::Id(key), |text| Token::Text(text));
            (token, self.scores.get(index).unwrap_or(Score::ABSENT))
        })
    }

    #[inline]
    fn range(&self, position: usize) -> Range<usize> {
        let Some(&end) = self.ends.get(position) else {
            return 0..0;
        };
        position
            .checked_sub(1)
            .map_or(0, |before| self.ends[before] as usize)..end as usize
    }
}

impl Serialize for Alternatives {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            (0..self.positions()).map(|position| self.at(position).collect::<Vec<_>>()),
        )
    }
}

impl<'de> Deserialize<'de> for Alternatives {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "a list of [token, logprob] pairs for each position"
        )]
        enum Rows {
            Ids(Vec<Vec<(u32, Score)>>),
            Texts(Vec<Vec<(String, Score)>>),
        }
        Ok(match Rows::deserialize(deserializer)? {
            Rows::Ids(rows) => Self::from_ids(rows),
            Rows::Texts(rows) => Self::from_texts(rows),
        })
    }
}
