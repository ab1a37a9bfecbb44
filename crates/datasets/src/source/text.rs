//! A file's text, decoded one window at a time, so that memory does not grow with its size.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::path::Path;

use crate::error::Error;
use crate::limits;
use crate::parsed_file::ParseError;
use crate::source::content::Content;

const READ_BYTES: usize = 4 << 20;
/// Text kept after a window's span, for the row that starts at its end.
const LOOKAHEAD_BYTES: usize = limits::LINE_BYTES + (128 << 10);

/// One file of a corpus, decoded as UTF-8 or, after a byte-order mark, as UTF-16.
pub struct TextFile<'a> {
    /// For messages.
    pub path: &'a Path,
    /// The first window, which is the whole text of most files.
    pub head: String,
    /// `None` if `head` is the whole text.
    content: Option<&'a Content>,
}

/// A part of the text. Rows that start in `span` end within `text`.
pub(crate) struct Window<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
    preceding_line_count: usize,
}

/// The offset of a line that exceeds [`limits::LINE_BYTES`].
pub(crate) struct LongLine(usize);

impl<'a> TextFile<'a> {
    pub(crate) fn open(path: &'a Path, content: &'a Content) -> Result<Self, ParseError> {
        let mut stream = TextStream::open(path, content)?;
        let decoded = stream.decode_next();
        decoded.map_err(Error::map_read(path))?;
        let prefix = &stream.text.as_bytes()[..stream.text.len().min(256)];
        if memchr::memchr_iter(0, prefix).count() * 4 > prefix.len() {
            let problem = "it has NUL bytes, as a binary file or UTF-16 without a byte-order mark \
                           does; save it as UTF-8 text";
            return Err(ParseError::Unrecognized(problem.into()));
        }
        let content = (!stream.is_finished).then_some(content);
        let head = stream.text;
        Ok(Self {
            path,
            head,
            content,
        })
    }

    /// An error of [`TextFile::open_reader`]'s stream, with the file's path.
    pub fn wrap_io_error(&self, error: io::Error) -> ParseError {
        Error::map_read(self.path)(error).into()
    }

    pub(crate) fn replace_text(&mut self, text: String) {
        (self.head, self.content) = (text, None);
    }

    /// The whole text as UTF-8, from its start.
    pub fn open_reader(&self) -> Result<Box<dyn BufRead + '_>, ParseError> {
        Ok(match self.content {
            Some(content) => Box::new(TextStream::open(self.path, content)?),
            None => Box::new(self.head.as_bytes()),
        })
    }

    /// Visits the text from offset `start`. `visit` returns the offset at which it stopped.
    pub(crate) fn visit_windows(
        &self,
        mut start: usize,
        visit: &mut dyn FnMut(&Window) -> Result<usize, ParseError>,
    ) -> Result<(), ParseError> {
        let mut preceding_line_count = 0;
        let Some(content) = self.content else {
            let (text, span) = (&self.head, start..self.head.len());
            let window = Window {
                text,
                span,
                preceding_line_count,
            };
            return visit(&window).map(drop);
        };
        let mut stream = TextStream::open(self.path, content)?;
        while !stream.is_finished {
            let decoded = stream.decode_next();
            decoded.map_err(|error| self.wrap_io_error(error))?;
            let text = &stream.text;
            let lookahead = LOOKAHEAD_BYTES * usize::from(!stream.is_finished);
            let span = start..text.len().saturating_sub(lookahead).max(start);
            let end = visit(&Window {
                text,
                span,
                preceding_line_count,
            })?;
            preceding_line_count += count_line_breaks(&text[..end]);
            stream.text.drain(..end);
            start = 0;
        }
        Ok(())
    }
}

impl Window<'_> {
    pub fn get_line_number(&self, offset: usize) -> usize {
        1 + self.preceding_line_count + count_line_breaks(&self.text[..offset])
    }

    pub fn reject_long_line(&self, LongLine(offset): LongLine) -> ParseError {
        let (line, limit) = (self.get_line_number(offset), limits::LINE_BYTES >> 20);
        ParseError::Fatal(format!(
            "line {line} is over the limit of {limit} MiB for one line"
        ))
    }
}

/// The line that starts at `start`, without its terminator, and the offset of the next line.
#[inline]
pub(crate) fn find_line(text: &str, start: usize) -> Result<(Range<usize>, usize), LongLine> {
    let rest = &text.as_bytes()[start..];
    let searched = &rest[..rest.len().min(limits::LINE_BYTES + 1)];
    let mut length = memchr::memchr(b'\n', searched).unwrap_or(searched.len());
    if length > limits::LINE_BYTES {
        return Err(LongLine(start));
    }
    let next = text.len().min(start + length + 1);
    while length > 0 && rest[length - 1] == b'\r' {
        length -= 1;
    }
    Ok((start..start + length, next))
}

fn count_line_breaks(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

struct TextStream<'a> {
    reader: Box<dyn Read + 'a>,
    decoder: encoding_rs::Decoder,
    bytes: Vec<u8>,
    total_bytes: u64,
    text: String,
    /// How much of `text` was taken through [`BufRead`].
    consumed_bytes: usize,
    /// Whether lines end in a carriage return alone. Set by the first window.
    has_cr_terminators: Option<bool>,
    is_finished: bool,
}

impl<'a> TextStream<'a> {
    fn open(path: &Path, content: &'a Content) -> Result<Self, ParseError> {
        let (reader, size) = content.open_reader(path)?;
        Ok(Self {
            reader,
            // A byte-order mark switches the decoder to UTF-16.
            decoder: encoding_rs::UTF_8.new_decoder(),
            bytes: Vec::with_capacity(size.min(READ_BYTES as u64) as usize + 1),
            total_bytes: 0,
            text: String::new(),
            consumed_bytes: 0,
            has_cr_terminators: None,
            is_finished: false,
        })
    }

    /// Appends the next [`READ_BYTES`] of the file to `text`.
    fn decode_next(&mut self) -> io::Result<()> {
        self.bytes.clear();
        let mut limited = self.reader.by_ref().take(READ_BYTES as u64);
        self.is_finished = limited.read_to_end(&mut self.bytes)? < READ_BYTES;
        self.total_bytes += self.bytes.len() as u64;
        if self.total_bytes > limits::FILE_BYTES {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                limits::describe_file_limit(),
            ));
        }
        let mut rest = &self.bytes[..];
        loop {
            self.text.reserve(rest.len() + 8);
            let (result, read_count, _) =
                (self.decoder).decode_to_string(rest, &mut self.text, self.is_finished);
            rest = &rest[read_count..];
            if result == encoding_rs::CoderResult::InputEmpty {
                break;
            }
        }
        if *(self.has_cr_terminators).get_or_insert_with(|| !self.text.contains('\n')) {
            self.text = self.text.replace('\r', "\n");
        }
        Ok(())
    }
}

impl Read for TextStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read_count = self.fill_buf()?.read(buffer)?;
        self.consume(read_count);
        Ok(read_count)
    }
}

impl BufRead for TextStream<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed_bytes == self.text.len() && !self.is_finished {
            self.text.clear();
            self.consumed_bytes = 0;
            self.decode_next()?;
        }
        Ok(&self.text.as_bytes()[self.consumed_bytes..])
    }

    fn consume(&mut self, byte_count: usize) {
        self.consumed_bytes += byte_count;
    }
}
