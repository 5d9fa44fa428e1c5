//! The formats `csv` and `flat`: one JSON object for each row.

use std::collections::BTreeSet;
use std::io::BufRead;

use csv::StringRecord;

use super::error::{FileError, excerpt};
use super::header::{Layout, NAME_THE_COLUMNS, SAMPLE_BYTES, Sample, USUAL_DELIMITERS, values};
use super::options::{TableOptions, TotalRows};
use super::rows::{CsvSyntax, RowReader, is_blank};
use super::text::{TextReader, is_filler};
use super::{Record, interface};

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

const TOTALS: [&str; 5] = ["Total", "Totals", "Subtotal", "Grand Total", "Sum"];

/// Reads the rows below a table's header as JSON objects.
pub(crate) struct TableReader {
    rows: RowReader,
    row: StringRecord,
    layout: Layout,
    /// The properties from a flat file's first line.
    interface: Vec<(&'static str, String)>,
    header: Header,
    quote: Option<char>,
    total_rows: TotalRows,
}

/// The row that names a table's columns.
struct Header {
    line: u64,
    /// A column without a name has an empty string.
    names: Vec<String>,
    /// Each name as JSON, with its colon.
    keys: Vec<Vec<u8>>,
    /// A space follows each delimiter, as when people type a table.
    is_spaced: bool,
}

impl TableReader {
    pub(crate) fn open(mut text: TextReader, options: &TableOptions) -> Result<Self, FileError> {
        let stated = take_sep_line(&mut text)?.or(options.delimiter);
        let first_line = text.line();
        let start = text.peek(SAMPLE_BYTES)?;
        let found = Sample { text: start, first_line, is_whole_file: start.len() < SAMPLE_BYTES }
            .layout(options, stated);
        let layout = match found {
            Ok(layout) => layout,
            // If the file is not valid text, that error is the more useful one.
            Err(error) => return Err(take_line(&mut text).err().unwrap_or(error)),
        };
        let mut rows = RowReader::new(text, CsvSyntax { delimiter: layout.delimiter, quote: options.quote });
        let (mut row, mut line, mut interface) = (StringRecord::new(), 1, Vec::new());
        for index in 0..=layout.rows_above {
            let missing = || FileError::at(line, "the file is empty, or has no header of column names");
            line = rows.read(&mut row)?.ok_or_else(missing)?;
            if layout.interface_row == Some(index) {
                interface = interface::read(&row).map_err(|cause| FileError::at(line, cause))?;
            }
        }
        let header = Header::new(&row, line, options).map_err(|cause| FileError::at(line, cause))?;
        Ok(Self {
            rows,
            row,
            layout,
            interface,
            header,
            quote: options.quote.map(char::from),
            total_rows: options.total_rows,
        })
    }

    /// The properties from a flat file's first line, with the system first. Empty for `csv`.
    pub(crate) fn interface(&self) -> &[(&'static str, String)] {
        &self.interface
    }

    pub(crate) fn layout(&self) -> String {
        let (line, delimiter) = (self.header.line, char::from(self.layout.delimiter));
        format!("the header is on line {line}, and the delimiter is {delimiter:?}")
    }

    pub(crate) fn next_record(&mut self) -> Result<Option<Record>, FileError> {
        while let Some(line) = self.rows.read(&mut self.row)? {
            let object = match self.total_rows {
                TotalRows::Skip if is_total(&self.row) => continue,
                TotalRows::Refuse if is_total(&self.row) => {
                    Err(r#"the row looks like a total; remove it, or set total_rows to "skip" or "send""#
                        .to_owned())
                }
                _ => self.object(),
            };
            return object.map(|json| Some((line, json))).map_err(|cause| FileError::at(line, cause));
        }
        Ok(None)
    }

    /// The current row as a JSON object.
    fn object(&self) -> Result<Vec<u8>, String> {
        let Self { row, header, .. } = self;
        let has_extra_values = row.iter().skip(header.names.len()).any(|cell| !is_blank(cell));
        let lacks_values = header.names.iter().skip(row.len()).any(|name| !name.is_empty());
        let is_odd = row.len() != header.names.len() && Some(row.len()) != self.layout.usual_width;
        if has_extra_values || lacks_values || is_odd {
            return Err(self.ragged());
        }
        if row.len() > 1
            && row.iter().zip(&header.names).all(|(cell, name)| cell.trim_matches(is_filler) == name)
        {
            return Err(format!(
                "the header of line {} is repeated; give each table a file of its own",
                header.line
            ));
        }
        let mut json = Vec::with_capacity(2 * row.as_slice().len() + 16 * row.len());
        for (column, (mut cell, key)) in row.iter().zip(&header.keys).enumerate() {
            if header.names[column].is_empty() {
                if is_blank(cell) {
                    continue;
                }
                let (value, column, line) = (excerpt(cell), column + 1, header.line);
                return Err(format!(
                    "{value} is in column {column}, which has no name in the header on line {line}; name it, \
                     or if that line is a title, {NAME_THE_COLUMNS}"
                ));
            }
            if header.is_spaced
                && let Some(rest) = cell.strip_prefix(' ')
            {
                cell = rest.trim_start_matches(' ');
                refuse_late_quote(cell, self.quote)?;
            }
            json.push(if json.is_empty() { b'{' } else { b',' });
            json.extend_from_slice(key);
            serde_json::to_writer(&mut json, cell).expect("it writes to memory");
        }
        json.push(b'}');
        Ok(json)
    }

    /// The error for a row with too many or too few values.
    fn ragged(&self) -> String {
        let (found, expected, line) = (self.row.len(), self.header.names.len(), self.header.line);
        let delimiter = char::from(self.layout.delimiter);
        let advice = match found > expected {
            true => format!(
                "quote each value that contains {delimiter:?}, or if line {line} is a title, {NAME_THE_COLUMNS}"
            ),
            false => "the row may be cut off, or not part of the table".to_owned(),
        };
        format!("the row has {} where the header on line {line} has {expected}; {advice}", values(found))
    }
}

impl Header {
    fn new(row: &StringRecord, line: u64, options: &TableOptions) -> Result<Self, String> {
        if row.len() > MAX_COLUMNS {
            return Err(format!("the header has more than {MAX_COLUMNS} columns"));
        }
        let names: Vec<String> = row.iter().map(|name| name.trim_matches(is_filler).to_owned()).collect();
        let (mut seen, has_required_columns) = (BTreeSet::new(), !options.required_columns.is_empty());
        for (name, cell) in names.iter().zip(row).filter(|(name, _)| !name.is_empty()) {
            if !has_required_columns && is_numeric(name) {
                let name = excerpt(name);
                return Err(format!(
                    "{name} looks like data, not a column's name; add a header, or {NAME_THE_COLUMNS}"
                ));
            }
            if cell.starts_with(' ') {
                refuse_late_quote(name, options.quote.map(char::from))?;
            }
            if !seen.insert(name) {
                return Err(format!("two columns are named {}; each needs its own name", excerpt(name)));
            }
        }
        if let [only] = Vec::from_iter(&seen)[..]
            && !has_required_columns
            && only.bytes().any(|byte| USUAL_DELIMITERS.contains(&byte))
        {
            let advice = "use one delimiter throughout, and quote values rather than whole lines";
            return Err(format!(
                "the header {} is a single column; {advice}, or {NAME_THE_COLUMNS}",
                excerpt(only)
            ));
        }
        if let Some(missing) = options.required_columns.iter().find(|name| !seen.contains(name)) {
            return Err(format!("the header lacks {missing:?}, which is one of required_columns"));
        }
        let key = |name: &String| format!("{}:", serde_json::Value::from(name.as_str())).into_bytes();
        let is_spaced = row.len() > 1 && row.iter().skip(1).all(|cell| cell.starts_with(' '));
        Ok(Self { line, keys: names.iter().map(key).collect(), names, is_spaced })
    }
}

/// Whether the cell looks like a number or a date.
fn is_numeric(cell: &str) -> bool {
    cell.contains(char::is_numeric) && !cell.contains(char::is_alphabetic)
}

/// Whether the row has a label such as "Total", and then only numbers.
fn is_total(row: &StringRecord) -> bool {
    let mut cells = row.iter().filter(|cell| !is_blank(cell)).peekable();
    let label = cells.next().unwrap_or_default().trim().trim_end_matches(':');
    TOTALS.iter().any(|total| total.eq_ignore_ascii_case(label))
        && cells.peek().is_some()
        && cells.all(is_numeric)
}

/// Refuses a quote that follows a space. The parser would treat it as text, and split the value at each
/// delimiter.
fn refuse_late_quote(trimmed: &str, quote: Option<char>) -> Result<(), String> {
    match quote.is_some_and(|quote| trimmed.starts_with(quote)) {
        true => Err(format!("a space comes before the quote of {}; remove it", excerpt(trimmed))),
        false => Ok(()),
    }
}

/// Consumes a first line such as `sep=;`, which is how Excel names the delimiter.
fn take_sep_line(text: &mut TextReader) -> Result<Option<u8>, FileError> {
    let line = text.peek(16)?.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    match line.split_at_checked(4) {
        Some((word, &[delimiter, ref padding @ ..]))
            if word.eq_ignore_ascii_case(b"sep=")
                && padding.iter().all(|&byte| byte == delimiter || byte == b' ') =>
        {
            take_line(text).map(|()| Some(delimiter))
        }
        _ => Ok(None),
    }
}

fn take_line(text: &mut TextReader) -> Result<(), FileError> {
    text.skip_until(b'\n').map_err(|error| text.convert_error(error))?;
    text.take_served().map(drop)
}
