//! Delimited text as rows of cells.
//!
//! The `csv` crate finds some reading of any text: a quote that is never closed swallows the rows
//! after it. So each row is checked against the text that it came from.

use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::fault::{FileFault, excerpt};
use super::text::{Text, is_filler, lines};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Punctuation {
    pub(super) delimiter: u8,
    pub(super) quote: Option<u8>,
}

impl Punctuation {
    pub(super) fn reader<R: std::io::Read>(self, text: R) -> csv::Reader<R> {
        ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .quoting(self.quote.is_some())
            .quote(self.quote.unwrap_or(b'"'))
            .from_reader(text)
    }
}

pub(super) struct Rows {
    reader: csv::Reader<Text>,
    quote: Option<char>,
    /// Where in the text the reader began.
    start: u64,
}

impl Rows {
    pub(super) fn new(text: Text, punctuation: Punctuation) -> Self {
        Self {
            start: text.offset(),
            quote: punctuation.quote.map(char::from),
            reader: punctuation.reader(text),
        }
    }

    /// Fills `row` with the next that is not blank, and gives the line where that begins.
    pub(super) fn read(&mut self, row: &mut StringRecord) -> Result<Option<u64>, FileFault> {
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
                    FileFault::at(line + lines(&written.as_bytes()[..before]), cause)
                })?;
            }
            if !row.iter().all(is_blank) {
                return Ok(Some(line));
            }
        }
    }

    fn read_cells(&mut self, cells: &mut ByteRecord) -> Result<bool, FileFault> {
        self.reader.read_byte_record(cells).map_err(|error| {
            match self.reader.get_ref().explain(error.into()) {
                FileFault::Content { line, cause } if self.quote.is_some() => {
                    FileFault::at(line, format!("{cause}, or has a quote that is not closed"))
                }
                fault => fault,
            }
        })
    }
}

pub(super) fn is_blank(cell: &str) -> bool {
    cell.chars().all(is_filler)
}

/// A cell that begins with a quote must end with one, and double those within. A fault comes with
/// its place in `written`.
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
