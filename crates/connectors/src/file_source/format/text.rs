//! Decodes a file for a parser: UTF-8 with LF line ends, with about one record in memory at a time.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::charset::{Charset, CharsetCheck};
use super::error::FileError;

const CHUNK_BYTES: usize = 64 << 10;

const ZIP: &[u8] = b"PK\x03\x04";
const OLD_OFFICE: &[u8] = b"\xd0\xcf\x11\xe0";

/// The maximum size of a record, and the configuration key that sets it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordLimit {
    pub(crate) bytes: usize,
    pub(crate) key: &'static str,
}

impl RecordLimit {
    /// The error for a record that exceeds the limit.
    pub(crate) fn exceeded(self, line: u64) -> FileError {
        let Self { bytes, key } = self;
        FileError::at(line, format!("the record is larger than the limit of {bytes} bytes ({key})"))
    }
}

/// A file's decoded text. A parser reads from it, and then [takes](Self::take_to) the part that it has
/// parsed, which validates that part and frees its memory.
pub(crate) struct TextReader {
    source: Box<dyn Read + Send>,
    charset: Charset,
    declaration: CharsetCheck,
    limit: RecordLimit,
    buffer: Vec<u8>,
    /// The end of what has been taken, as an index in `buffer`.
    taken: usize,
    /// The end of what the parser has read, as an index in `buffer`.
    served: usize,
    /// The offset of `taken` in the whole text.
    offset: u64,
    line: u64,
    after_carriage_return: bool,
    is_past_limit: bool,
}

impl TextReader {
    /// A byte-order mark overrides `charset`.
    pub(crate) fn new(
        mut file: impl BufRead + Send + 'static,
        charset: Charset,
        limit: RecordLimit,
    ) -> Result<Self, FileError> {
        let start = file.fill_buf()?;
        if start.starts_with(ZIP) || start.starts_with(OLD_OFFICE) {
            let cause = "this is a spreadsheet (.xlsx, .xls, .ods) or a ZIP archive, not text; \
                         export or unpack it, since renaming is not enough";
            return Err(FileError::at(1, cause));
        }
        let charset = Encoding::for_bom(start).map_or(charset, |(marked, _)| Charset::Other(marked));
        let source = DecodeReaderBytesBuilder::new()
            .encoding(Some(charset.encoding()).filter(|&encoding| encoding != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        Ok(Self {
            source: Box::new(source),
            charset,
            declaration: CharsetCheck::Trusted,
            limit,
            buffer: Vec::new(),
            taken: 0,
            served: 0,
            offset: 0,
            line: 1,
            after_carriage_return: false,
            is_past_limit: false,
        })
    }

    /// Marks the charset as only the file's own claim, for [`Self::check_declaration`] to verify at its
    /// end.
    pub(crate) fn with_charset_check(self) -> Self {
        let is_doubted = self.charset.encoding().is_single_byte();
        Self { declaration: if is_doubted { CharsetCheck::Doubted(None) } else { self.declaration }, ..self }
    }

    pub(crate) fn check_declaration(&self) -> Result<(), FileError> {
        let CharsetCheck::Doubted(Some(line)) = self.declaration else { return Ok(()) };
        let cause = format!(
            "the file declares {}, but its text looks like UTF-8; mend the declaration, or set encoding to \
             say which it is",
            self.charset.name()
        );
        Err(FileError::at(line, cause))
    }

    /// The line of the first character that has not been taken.
    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn limit(&self) -> RecordLimit {
        self.limit
    }

    /// What comes next: at least `bytes`, unless the file ends first.
    pub(crate) fn peek(&mut self, bytes: usize) -> io::Result<&[u8]> {
        while self.buffer.len() - self.served < bytes && self.fetch()? {}
        Ok(&self.buffer[self.served..])
    }

    /// Takes all that the parser has read.
    pub(crate) fn take_served(&mut self) -> Result<&str, FileError> {
        self.take_to(self.offset + (self.served - self.taken) as u64)
    }

    /// Takes the text before `offset`, for a parser that reads ahead.
    pub(crate) fn take_to(&mut self, offset: u64) -> Result<&str, FileError> {
        let bytes = &self.buffer[self.taken..][..(offset - self.offset) as usize];
        let first_line = self.line;
        (self.taken, self.offset, self.line) = (self.taken + bytes.len(), offset, first_line + lines(bytes));
        let error = |at: usize, cause: String| FileError::at(first_line + lines(&bytes[..at]), cause);
        let miscoded = |at: usize| {
            let advice = match self.charset {
                Charset::Ascii => r#"mend the file's declaration, or set encoding, such as "utf-8""#,
                Charset::Other(_) => r#"save the file as UTF-8, or set encoding, such as "windows-1252""#,
            };
            error(at, format!("the text is not valid {}; {advice}", self.charset.name()))
        };
        let text = std::str::from_utf8(bytes).map_err(|error| miscoded(error.valid_up_to()))?;
        if let Some(at) = text.find('\0') {
            let cause = "there is a NUL character: the file is not text, or is UTF-16 without a byte-order \
                         mark, which needs encoding = \"utf-16le\" or \"utf-16be\"";
            return Err(error(at, cause.to_owned()));
        }
        let invalid = match self.charset {
            Charset::Ascii => text.find(|symbol: char| !symbol.is_ascii()),
            Charset::Other(encoding) if encoding == UTF_8 => None,
            // The decoder puts this in the place of what it cannot read.
            Charset::Other(_) => text.find(char::REPLACEMENT_CHARACTER),
        };
        if let Some(at) = invalid {
            return Err(miscoded(at));
        }
        self.declaration.examine(text, self.charset.encoding(), |at| first_line + lines(&bytes[..at]));
        Ok(text)
    }

    /// Converts a parser's I/O error, which may mean that the record is too large.
    pub(crate) fn convert_error(&self, error: io::Error) -> FileError {
        let blank_lines = self.buffer[self.taken..].iter().take_while(|&&byte| byte == b'\n').count();
        if self.is_past_limit { self.limit.exceeded(self.line + blank_lines as u64) } else { error.into() }
    }

    /// Decodes another chunk into the buffer. Returns false at the end of the file.
    fn fetch(&mut self) -> io::Result<bool> {
        self.buffer.drain(..self.taken);
        self.served -= std::mem::take(&mut self.taken);
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        self.source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
        for piece in chunk.split_inclusive(|&byte| byte == b'\r') {
            let rest = piece.strip_prefix(b"\n").filter(|_| self.after_carriage_return).unwrap_or(piece);
            self.buffer.extend_from_slice(rest);
            self.after_carriage_return = rest.ends_with(b"\r");
            if let Some(last @ b'\r') = self.buffer.last_mut() {
                *last = b'\n';
            }
        }
        Ok(!chunk.is_empty())
    }
}

impl BufRead for TextReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        // This only bounds memory. The size of the message is checked exactly.
        if self.served == self.buffer.len() && self.served - self.taken > self.limit.bytes + CHUNK_BYTES {
            self.is_past_limit = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.peek(1)
    }

    fn consume(&mut self, bytes: usize) {
        self.served += bytes;
    }
}

impl Read for TextReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(into)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

/// Counts line breaks.
pub(crate) fn lines(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// White space, and the marks that joining files or an old editor leave: a byte-order mark and Ctrl-Z.
pub(crate) fn is_filler(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{1a}')
}
