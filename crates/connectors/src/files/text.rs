//! A file's text for a parser: UTF-8 with LF line ends, of which one record at most is in memory.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::charset::{Charset, Declaration};
use super::fault::FileFault;

const CHUNK_BYTES: usize = 64 << 10;

const ZIP: &[u8] = b"PK\x03\x04";
const OLD_OFFICE: &[u8] = b"\xd0\xcf\x11\xe0";

/// The largest record, and the key that says so.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub(super) bytes: usize,
    pub(super) key: &'static str,
}

impl Limit {
    pub(super) fn passed(self, line: u64) -> FileFault {
        let Self { bytes, key } = self;
        FileFault::at(line, format!("the record is larger than the limit of {bytes} bytes ({key})"))
    }
}

/// A parser reads from it, and then [takes](Self::take_to) what it has understood.
pub(super) struct Text {
    source: Box<dyn Read + Send>,
    charset: Charset,
    declaration: Declaration,
    limit: Limit,
    buffer: Vec<u8>,
    /// Places in `buffer`: the parser has been given all before `served`.
    taken: usize,
    served: usize,
    /// Where `taken` is in the text.
    offset: u64,
    line: u64,
    after_carriage_return: bool,
    is_past_limit: bool,
}

impl Text {
    /// A byte-order mark beats `charset`.
    pub(super) fn new(
        mut file: impl BufRead + Send + 'static,
        charset: Charset,
        limit: Limit,
    ) -> Result<Self, FileFault> {
        let start = file.fill_buf()?;
        if start.starts_with(ZIP) || start.starts_with(OLD_OFFICE) {
            let cause = "this is a spreadsheet (.xlsx, .xls, .ods) or a ZIP archive, not text; \
                         export or unpack it, since renaming is not enough";
            return Err(FileFault::at(1, cause));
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
            declaration: Declaration::Trusted,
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

    /// The charset is only the file's own claim, which [`Self::check_declaration`] judges at its end.
    pub(super) fn with_doubt(self) -> Self {
        let is_doubted = self.charset.encoding().is_single_byte();
        Self { declaration: if is_doubted { Declaration::Doubted(None) } else { self.declaration }, ..self }
    }

    pub(super) fn check_declaration(&self) -> Result<(), FileFault> {
        let Declaration::Doubted(Some(line)) = self.declaration else { return Ok(()) };
        let cause = format!(
            "the file declares {}, but its text looks like UTF-8; mend the declaration, or set encoding to \
             say which it is",
            self.charset.name()
        );
        Err(FileFault::at(line, cause))
    }

    /// That of the first character which has not been taken.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn limit(&self) -> Limit {
        self.limit
    }

    /// What comes next: at least `bytes`, unless the file ends first.
    pub(super) fn peek(&mut self, bytes: usize) -> io::Result<&[u8]> {
        while self.buffer.len() - self.served < bytes && self.fetch()? {}
        Ok(&self.buffer[self.served..])
    }

    /// All that the parser has read.
    pub(super) fn take_served(&mut self) -> Result<&str, FileFault> {
        self.take_to(self.offset + (self.served - self.taken) as u64)
    }

    /// The text before `offset`, for a parser that reads ahead.
    pub(super) fn take_to(&mut self, offset: u64) -> Result<&str, FileFault> {
        let bytes = &self.buffer[self.taken..][..(offset - self.offset) as usize];
        let first_line = self.line;
        (self.taken, self.offset, self.line) = (self.taken + bytes.len(), offset, first_line + lines(bytes));
        let fault = |at: usize, cause: String| FileFault::at(first_line + lines(&bytes[..at]), cause);
        let miscoded = |at: usize| {
            let advice = match self.charset {
                Charset::Ascii => r#"mend the file's declaration, or set encoding, such as "utf-8""#,
                Charset::Other(_) => r#"save the file as UTF-8, or set encoding, such as "windows-1252""#,
            };
            fault(at, format!("the text is not valid {}; {advice}", self.charset.name()))
        };
        let text = std::str::from_utf8(bytes).map_err(|error| miscoded(error.valid_up_to()))?;
        if let Some(at) = text.find('\0') {
            let cause = "there is a NUL character: the file is not text, or is UTF-16 without a byte-order \
                         mark, which needs encoding = \"utf-16le\" or \"utf-16be\"";
            return Err(fault(at, cause.to_owned()));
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
        self.declaration.see(text, self.charset.encoding(), |at| first_line + lines(&bytes[..at]));
        Ok(text)
    }

    /// What a parser's failure to read means.
    pub(super) fn explain(&self, error: io::Error) -> FileFault {
        let blank_lines = self.buffer[self.taken..].iter().take_while(|&&byte| byte == b'\n').count();
        if self.is_past_limit { self.limit.passed(self.line + blank_lines as u64) } else { error.into() }
    }

    /// Says whether the file had more.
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

impl BufRead for Text {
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

impl Read for Text {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(into)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

pub(super) fn lines(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// White space, and the marks that joining files or an old editor leave: a byte-order mark and Ctrl-Z.
pub(super) fn is_filler(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{1a}')
}
