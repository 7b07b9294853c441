//! Text as people save it: with a byte-order mark, as UTF-16, with any line end, or compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ledger_schemas::{Progress, Silent};

use crate::error::{Problem, ReadError};

/// The most that is held at once: one line, or one document that spans lines.
pub const SIZE_LIMIT: usize = 512 << 20;
/// How much of a file decides what it is.
const HEAD: u64 = 4096;
const BUFFER: usize = 256 << 10;

/// The whole of a file as UTF-8, with `\n` for every line end.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    let read = || {
        let mut bytes = Vec::new();
        read_rest(&mut open(path, &Silent)?, &mut bytes)?;
        Ok(bytes)
    };
    into_text(
        read().map_err(|problem: Problem| problem.in_file(path))?,
        path,
    )
}

/// The first line of a file that is not blank, if it can be read.
pub fn first_line(path: &Path) -> Option<String> {
    let (mut reader, mut line) = (open(path, &Silent).ok()?, Vec::new());
    while read_line(&mut reader, &mut line).ok()? {
        if !line.trim_ascii().is_empty() {
            return String::from_utf8(line).ok();
        }
    }
    None
}

pub(crate) fn into_text(bytes: Vec<u8>, path: &Path) -> Result<String, ReadError> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Problem::NotUtf8.at(path, 1 + memchr::memchr_iter(b'\n', valid).count())
    })?;
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text
    })
}

/// Opens a file as a stream of UTF-8. `progress` hears of each byte taken from the disk.
pub(crate) fn open<'a>(
    path: &Path,
    progress: &'a dyn Progress,
) -> Result<Box<dyn BufRead + 'a>, Problem> {
    decode(decompress(Box::new(Counted {
        inner: File::open(path)?,
        progress,
    }))?)
}

/// A stream whose first bytes can be looked at without being lost.
pub(crate) type Peeked<'a> = io::Chain<Cursor<Vec<u8>>, Box<dyn Read + 'a>>;

fn peek<'a>(mut reader: Box<dyn Read + 'a>) -> io::Result<Peeked<'a>> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok(Cursor::new(head).chain(reader))
}

/// The first bytes of `stream`.
pub(crate) fn head<'s>(stream: &'s Peeked<'_>) -> &'s [u8] {
    stream.get_ref().0.get_ref()
}

pub(crate) fn decompress<'a>(reader: Box<dyn Read + 'a>) -> io::Result<Peeked<'a>> {
    let stream = peek(reader)?;
    match head(&stream) {
        [0x1f, 0x8b, ..] => peek(Box::new(Named(
            "gzip",
            flate2::read::MultiGzDecoder::new(stream),
        ))),
        // The second form is a skippable frame, with which `pzstd` begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            peek(Box::new(Named("zstd", zstd::Decoder::new(stream)?)))
        }
        _ => Ok(stream),
    }
}

/// The stream as UTF-8 with no byte-order mark. Bytes that are not valid UTF-8 are left for the parser to place.
pub(crate) fn decode<'a>(stream: Peeked<'a>) -> Result<Box<dyn BufRead + 'a>, Problem> {
    let unmarked = match head(&stream) {
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => Some(encoding_rs::UTF_16LE),
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => Some(encoding_rs::UTF_16BE),
        _ => None,
    };
    let decoded = DecodeReaderBytesBuilder::new()
        .encoding(unmarked)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(stream);
    let text = peek(Box::new(decoded))?;
    if is_binary(head(&text)) {
        return Err(Problem::Binary);
    }
    Ok(Box::new(BufReader::with_capacity(BUFFER, text)))
}

/// Text has next to no control characters; a stray one is left to the parser, which can say where it is.
fn is_binary(head: &[u8]) -> bool {
    let controls = head
        .iter()
        .filter(|&&byte| byte < 0x20 && !matches!(byte, b'\t'..=b'\r' | 0x1b))
        .count();
    controls * 50 > head.len()
}

/// Replaces `line` by the next line, without its end. False at the end of the file.
pub(crate) fn read_line(reader: &mut dyn BufRead, line: &mut Vec<u8>) -> Result<bool, Problem> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let has_more = read_to_line_end(reader, line)?;
    // Files that were joined with `cat` keep their marks.
    if line.starts_with(BYTE_ORDER_MARK) {
        line.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(has_more)
}

fn read_to_line_end(reader: &mut dyn BufRead, line: &mut Vec<u8>) -> Result<bool, Problem> {
    line.clear();
    loop {
        let buffer = reader.fill_buf()?;
        let Some(end) = memchr::memchr2(b'\n', b'\r', buffer) else {
            let length = buffer.len();
            if length == 0 {
                return Ok(!line.is_empty());
            }
            if line.len() + length > SIZE_LIMIT {
                return Err(Problem::TooLarge(SIZE_LIMIT));
            }
            line.extend_from_slice(buffer);
            reader.consume(length);
            continue;
        };
        let carriage_return = buffer[end] == b'\r';
        line.extend_from_slice(&buffer[..end]);
        reader.consume(end + 1);
        if carriage_return && reader.fill_buf()?.first() == Some(&b'\n') {
            reader.consume(1);
        }
        return Ok(true);
    }
}

/// Appends what is left of `reader`, up to [`SIZE_LIMIT`].
pub(crate) fn read_rest(reader: &mut dyn Read, bytes: &mut Vec<u8>) -> Result<(), Problem> {
    reader
        .take(SIZE_LIMIT.saturating_sub(bytes.len()) as u64 + 1)
        .read_to_end(bytes)?;
    if bytes.len() > SIZE_LIMIT {
        Err(Problem::TooLarge(SIZE_LIMIT))
    } else {
        Ok(())
    }
}

/// Reports what is read through it.
pub(crate) struct Counted<'a> {
    pub inner: File,
    pub progress: &'a dyn Progress,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner
            .read(buffer)
            .inspect(|&count| self.progress.advance(count as u64))
    }
}

/// Says in its errors which decompressor failed, since theirs alone read like "incomplete frame".
struct Named<R>(&'static str, R);

impl<R: Read> Read for Named<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explain = |error| {
            io::Error::other(format!(
                "the {} data is cut short or damaged ({error})",
                self.0
            ))
        };
        self.1.read(buffer).map_err(explain)
    }
}
