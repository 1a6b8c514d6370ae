//! Chunk files, NERV's own model format: for each object a size line, a line with a Lua table, and its payload.
//!
//! The size counts the whole chunk, with its own line. The format has no version number. A matrix is its shape and then
//! its rows, with `inf`, `-inf`, `nan` and `-nan` for what is not finite.
//!
//! Reading accepts CRLF with the sizes as they were for LF, a byte order mark, blank lines around chunks and a missing
//! last newline. It refuses a wrong size, gzip and any other cut. Before memory is taken, a chunk's size is checked
//! against what the file has left, and a matrix's shape against what the chunk has left.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

use super::model::{Entry, Header};
use super::payload::{Part, Payload};
use super::{Input, literal, quote, read_bytes, text};

const DIGITS: usize = 13;
/// `[`, the digits, `]` and a newline.
const SIZE_LINE: u64 = DIGITS as u64 + 3;

/// Where a payload lies in the file.
pub struct ByteRange {
    start: u64,
    bytes: u64,
    crlf: bool,
}

impl ByteRange {
    pub fn read(&self, input: &mut impl Input) -> Result<Payload> {
        input.seek(SeekFrom::Start(self.start))?;
        let mut text = read_bytes(input, self.bytes)?;
        if self.crlf {
            text.dedup_by(|next, kept| {
                let pair = (*kept, *next) == (b'\r', b'\n');
                *kept = if pair { b'\n' } else { *kept };
                pair
            });
        }
        Ok(Payload::new(vec![Part::Text(text)]))
    }
}

/// Finds every chunk, and checks that together they make up the file. Reads no payload. `input` becomes its text,
/// in which the extents lie.
pub fn index(input: &mut Box<dyn Input>) -> Result<Vec<(Entry, ByteRange)>> {
    text::decode_in_place(input)?;
    let length = input.seek(SeekFrom::End(0))?;
    input.rewind()?;
    let mut scanner = Scanner { input: BufReader::new(input), position: 0, length };
    let mut chunks: Vec<(Entry, ByteRange)> = Vec::new();
    while scanner.skip_blanks()? {
        let start = scanner.position;
        let (size, crlf) = scanner.size_line().with_context(|| match chunks.last() {
            Some((last, _)) => format!("byte {start}, where the size of {} says that it ends", last.place),
            None => format!("byte {start}"),
        })?;
        chunks.push(scanner.chunk(start, size, crlf)?);
    }
    Ok(chunks)
}

struct Scanner<R> {
    input: BufReader<R>,
    position: u64,
    length: u64,
}

impl<R: Input> Scanner<R> {
    fn consume(&mut self, count: usize) {
        self.input.consume(count);
        self.position += count as u64;
    }

    /// Returns whether anything follows.
    fn skip_blanks(&mut self) -> Result<bool> {
        loop {
            let ahead = self.input.fill_buf()?;
            let blanks = ahead.len() - ahead.trim_ascii_start().len();
            if blanks == 0 {
                return Ok(!ahead.is_empty());
            }
            self.consume(blanks);
        }
    }

    fn line(&mut self, most: u64) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.position += self.input.by_ref().take(most).read_until(b'\n', &mut line)? as u64;
        Ok(line)
    }

    /// The size, and whether the chunk's line ends were turned into CRLF.
    fn size_line(&mut self) -> Result<(u64, bool)> {
        let line = self.line(SIZE_LINE + 1)?;
        if let Some((digits, end)) = line.strip_prefix(b"[").and_then(|rest| rest.split_at_checked(DIGITS))
            && digits.iter().all(u8::is_ascii_digit)
            && let b"]\n" | b"]\r\n" = end
        {
            return Ok((str::from_utf8(digits)?.parse()?, end.len() == 3));
        }
        let hint = match line[..] {
            [0x1f, 0x8b, ..] => "; the file is gzipped, so unpack it first",
            [.., b']', b'\r', _] => "; its lines end in CR, so convert them to LF",
            _ => "",
        };
        bail!("expected a chunk's size as [{DIGITS} digits] on a line, found {}{hint}", quote(&line))
    }

    fn chunk(&mut self, start: u64, size: u64, crlf: bool) -> Result<(Entry, ByteRange)> {
        let line = self.line(literal::MAX_BYTES as u64 + 2)?;
        let header = Header::parse(line.trim_ascii_end()).with_context(|| format!("the chunk at byte {start}"))?;
        let place = format!("chunk {} at byte {start}", header.name());
        let head = SIZE_LINE + line.len() as u64 - u64::from(crlf && line.ends_with(b"\r\n"));
        ensure!(size >= head, "{place}: its size is {size} bytes, but its first two lines alone have {head}");
        let first = self.position;
        let found = head + if crlf { self.skip_crlf(size - head)? } else { self.skip(size - head)? };
        let whole = found == size || found + 1 == size && self.ends_in_space()?;
        ensure!(whole, "{place}: the file ends after {found} of its {size} bytes");
        Ok((Entry { header, place }, ByteRange { start: first, bytes: self.position - first, crlf }))
    }

    /// Returns how many of the bytes there were.
    fn skip(&mut self, count: u64) -> Result<u64> {
        let count = count.min(self.length.saturating_sub(self.position));
        self.input.seek_relative(count as i64)?;
        self.position += count;
        Ok(count)
    }

    /// Like `skip`, but CRLF counts as the one byte that it was when the size was written.
    fn skip_crlf(&mut self, count: u64) -> Result<u64> {
        let mut found = 0;
        while found < count {
            let ahead = self.input.fill_buf()?;
            let ahead = &ahead[..ahead.len().min((count - found) as usize)];
            let carriage_return = memchr::memchr(b'\r', ahead);
            let taken = carriage_return.map_or(ahead.len(), |at| at + 1);
            if taken == 0 {
                break;
            }
            self.consume(taken);
            found += taken as u64;
            if carriage_return.is_some() && self.input.fill_buf()?.starts_with(b"\n") {
                self.consume(1);
            }
        }
        Ok(found)
    }

    /// A file that lost only its last newline still has the space that ends its last number.
    fn ends_in_space(&mut self) -> Result<bool> {
        let mut last = [0];
        self.input.seek_relative(-1)?;
        self.input.read_exact(&mut last)?;
        Ok(last == *b" ")
    }
}

/// Starts a chunk at the end of `file`, and returns where. The payload follows, and then [`end`].
pub fn begin(mut file: &File, header: &[u8]) -> Result<u64> {
    let start = file.stream_position()?;
    file.write_all(&[size_line(0).as_bytes(), header, b"\n"].concat())?;
    Ok(start)
}

pub fn end(mut file: &File, start: u64) -> io::Result<()> {
    file.write_all_at(size_line(file.stream_position()? - start).as_bytes(), start)
}

/// Takes back the chunk that began at `start`.
pub fn cancel(mut file: &File, start: u64) -> io::Result<()> {
    file.set_len(start)?;
    file.seek(SeekFrom::Start(start)).map(drop)
}

fn size_line(size: u64) -> String {
    format!("[{size:0DIGITS$}]\n")
}
