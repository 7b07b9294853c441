//! The bytes of a readouts blob.
//!
//! After the magic line and a count, each sequence is a JSON object of its small fields, a byte that says which columns
//! follow, and those columns. Every length and number is little-endian.

use std::io::{self, Read, Write};

use ledger_schemas::{Alternatives, Score, Scores, Sequence};

const MAGIC: &[u8] = b"ledger-readouts-v1\n";
const PROMPT_IDS: u8 = 1;
const TOKEN_IDS: u8 = 2;
const LOGPROBS: u8 = 4;
const ALTERNATIVES: u8 = 8;

pub(crate) fn encode(sequences: &[Sequence], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&(sequences.len() as u64).to_le_bytes())?;
    let mut bytes = Vec::new();
    for sequence in sequences {
        let mut rest = sequence.clone();
        let (prompt, tokens) = (rest.prompt_token_ids.take(), rest.token_ids.take());
        let (logprobs, alternatives) = (rest.logprobs.take(), rest.top_logprobs.take());
        put_bytes(&mut bytes, &serde_json::to_vec(&rest)?);
        let bit = |present: bool, bit: u8| if present { bit } else { 0 };
        bytes.push(
            bit(prompt.is_some(), PROMPT_IDS)
                | bit(tokens.is_some(), TOKEN_IDS)
                | bit(logprobs.is_some(), LOGPROBS)
                | bit(alternatives.is_some(), ALTERNATIVES),
        );
        prompt
            .iter()
            .chain(&tokens)
            .for_each(|ids| put_words(&mut bytes, ids));
        logprobs
            .iter()
            .for_each(|scores| put_scores(&mut bytes, scores));
        if let Some((ends, keys, scores, texts)) = alternatives.as_ref().map(Alternatives::columns)
        {
            put_words(&mut bytes, ends);
            put_words(&mut bytes, keys);
            put_scores(&mut bytes, scores);
            put_bytes(&mut bytes, &serde_json::to_vec(texts)?);
        }
        out.write_all(&bytes)?;
        bytes.clear();
    }
    Ok(())
}

fn put_length(out: &mut Vec<u8>, bytes: usize) {
    out.extend((bytes as u64).to_le_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.extend(bytes);
}

fn put_words(out: &mut Vec<u8>, words: &[u32]) {
    put_length(out, words.len() * 4);
    words.iter().for_each(|word| out.extend(word.to_le_bytes()));
}

fn put_scores(out: &mut Vec<u8>, scores: &Scores) {
    let width = if scores.is_narrow() { 4 } else { 8 };
    out.push(width);
    put_length(out, scores.len() * usize::from(width));
    if scores.is_narrow() {
        scores
            .iter()
            .filter_map(Score::to_narrow_bits)
            .for_each(|bits| out.extend(bits.to_le_bytes()));
    } else {
        scores
            .iter()
            .for_each(|score| out.extend(score.to_bits().to_le_bytes()));
    }
}

pub(crate) fn decode(input: &mut dyn Read) -> io::Result<Vec<Sequence>> {
    let mut decoder = Decoder {
        input,
        buffer: Vec::new(),
    };
    if decoder.array::<{ MAGIC.len() }>()? != MAGIC {
        return Err(invalid(
            "it is not a readouts blob of a version that this release knows",
        ));
    }
    let count = u64::from_le_bytes(decoder.array()?);
    (0..count).map(|_| decoder.sequence()).collect()
}

struct Decoder<'a> {
    input: &'a mut dyn Read,
    buffer: Vec<u8>,
}

impl Decoder<'_> {
    fn sequence(&mut self) -> io::Result<Sequence> {
        let mut sequence: Sequence = serde_json::from_slice(self.bytes()?)?;
        let [columns] = self.array()?;
        if columns >= ALTERNATIVES << 1 {
            return Err(invalid(
                "a sequence has a column that this release does not know",
            ));
        }
        sequence.prompt_token_ids = (columns & PROMPT_IDS != 0)
            .then(|| self.words())
            .transpose()?;
        sequence.token_ids = (columns & TOKEN_IDS != 0)
            .then(|| self.words())
            .transpose()?;
        sequence.logprobs = (columns & LOGPROBS != 0)
            .then(|| self.scores())
            .transpose()?;
        sequence.top_logprobs = (columns & ALTERNATIVES != 0)
            .then(|| self.alternatives())
            .transpose()?;
        Ok(sequence)
    }

    fn alternatives(&mut self) -> io::Result<Alternatives> {
        let (ends, keys, scores) = (self.words()?, self.words()?, self.scores()?);
        let texts = serde_json::from_slice(self.bytes()?)?;
        Alternatives::from_columns(ends, keys, scores, texts)
            .ok_or_else(|| invalid("the columns of top_logprobs disagree"))
    }

    fn scores(&mut self) -> io::Result<Scores> {
        match self.array()? {
            [4] => Ok(self
                .items()?
                .map(u32::from_le_bytes)
                .map(Score::from_narrow_bits)
                .collect()),
            [8] => Ok(self
                .items()?
                .map(u64::from_le_bytes)
                .map(Score::from_bits)
                .collect()),
            [width] => Err(invalid(format!("a score cannot be {width} bytes wide"))),
        }
    }

    fn words(&mut self) -> io::Result<Vec<u32>> {
        Ok(self.items()?.map(u32::from_le_bytes).collect())
    }

    fn items<const N: usize>(&mut self) -> io::Result<impl Iterator<Item = [u8; N]>> {
        match self.bytes()?.as_chunks() {
            (items, []) => Ok(items.iter().copied()),
            _ => Err(invalid("a column ends inside a value")),
        }
    }

    /// Grows the buffer only as bytes arrive, so a false length cannot exhaust memory.
    fn bytes(&mut self) -> io::Result<&[u8]> {
        let length = u64::from_le_bytes(self.array()?);
        self.buffer.clear();
        if (&mut self.input)
            .take(length)
            .read_to_end(&mut self.buffer)? as u64
            != length
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(&self.buffer)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

fn invalid(fault: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault.into())
}
