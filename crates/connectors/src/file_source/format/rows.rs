//! Splits delimited text into rows of cells.
//!
//! The `csv` crate accepts any text: a quote that is never closed swallows the rows after it. So each row
//! is checked against the text that it came from.

use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::error::{FileError, excerpt};
use super::text::{TextReader, is_filler, lines};

/// The characters that separate and quote cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CsvSyntax {
    pub(crate) delimiter: u8,
    pub(crate) quote: Option<u8>,
}

impl CsvSyntax {
    pub(crate) fn reader<R: std::io::Read>(self, text: R) -> csv::Reader<R> {
        ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .quoting(self.quote.is_some())
            .quote(self.quote.unwrap_or(b'"'))
            .from_reader(text)
    }
}

/// Reads rows, and refuses those with broken quotes.
pub(crate) struct RowReader {
    reader: csv::Reader<TextReader>,
    quote: Option<char>,
    /// Where in the text the reader began.
    start: u64,
}

impl RowReader {
    pub(crate) fn new(text: TextReader, syntax: CsvSyntax) -> Self {
        Self { start: text.offset(), quote: syntax.quote.map(char::from), reader: syntax.reader(text) }
    }

    /// Fills `row` with the next row that is not blank, and returns the line where it begins.
    pub(crate) fn read(&mut self, row: &mut StringRecord) -> Result<Option<u64>, FileError> {
        loop {
            let mut cells = std::mem::take(row).into_byte_record();
            if !self.read_cells(&mut cells)? {
                return Ok(None);
            }
            let end = self.start + self.reader.position().byte();
            let text = self.reader.get_mut();
            let line = text.line();
            let taken = text.take_to(end)?;
            let written = taken.trim_start_matches(['\n', '\u{feff}']);
            let line = line + lines(&taken.as_bytes()[..taken.len() - written.len()]);
            *row = StringRecord::from_byte_record_lossy(cells);
            if let Some(quote) = self.quote.filter(|&quote| written.contains(quote)) {
                check_quotes(written, row, quote).map_err(|(before, cause)| {
                    FileError::at(line + lines(&written.as_bytes()[..before]), cause)
                })?;
            }
            if !row.iter().all(is_blank) {
                return Ok(Some(line));
            }
        }
    }

    fn read_cells(&mut self, cells: &mut ByteRecord) -> Result<bool, FileError> {
        self.reader.read_byte_record(cells).map_err(|error| {
            match self.reader.get_ref().convert_error(error.into()) {
                FileError::Content { line, cause } if self.quote.is_some() => {
                    FileError::at(line, format!("{cause}, or has a quote that is not closed"))
                }
                error => error,
            }
        })
    }
}

pub(crate) fn is_blank(cell: &str) -> bool {
    cell.chars().all(is_filler)
}

/// A cell that begins with a quote must end with one, and double those within. An error comes with its
/// byte offset in `written`.
fn check_quotes(written: &str, row: &StringRecord, quote: char) -> Result<(), (usize, String)> {
    let mut place = 0;
    for cell in row {
        let rest = written.get(place..).unwrap_or_default();
        let Some(inner) = rest.strip_prefix(quote) else {
            place += cell.len() + 1;
            continue;
        };
        let after = cell.split(quote).enumerate().try_fold(inner, |inner, (index, piece)| {
            let inner = if index == 0 { inner } else { inner.strip_prefix(quote)?.strip_prefix(quote)? };
            inner.strip_prefix(piece)
        });
        let Some(after) = after.and_then(|after| after.strip_prefix(quote)) else {
            let value = excerpt(inner.lines().next().unwrap_or_default());
            let advice = "close it at the value's end, and write a quote within a value twice";
            return Err((place, format!("the quote before {value} is not closed; {advice}")));
        };
        place = written.len() - after.len() + 1;
    }
    Ok(())
}
