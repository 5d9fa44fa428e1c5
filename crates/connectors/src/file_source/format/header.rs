//! Detects a table's header row and delimiter from its first rows. An ambiguous file is refused.

use super::error::{FileError, excerpt};
use super::interface;
use super::options::TableOptions;
use super::rows::{CsvSyntax, is_blank};
use super::text::{is_filler, lines};

pub(crate) const SAMPLE_BYTES: usize = 256 << 10;

/// The header is among this many rows, not counting blank ones, and is compared with as many again.
const SAMPLE_ROWS: usize = 20;

pub(crate) const USUAL_DELIMITERS: &[u8] = b",;\t|";

/// How XML, HTML and JSON files begin.
const NOT_TABLES: [&[u8]; 4] = [b"<", b"{", b"[{", b"[\n"];

pub(crate) const NAME_THE_COLUMNS: &str = "set required_columns to say which line is the header";

/// Where a table's header is, and how its rows are split.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) delimiter: u8,
    /// The number of rows above the header, not counting blank ones.
    pub(crate) rows_above: usize,
    /// Which of those rows is a flat file's first line.
    pub(crate) interface_row: Option<usize>,
    /// The number of cells that every sampled row has. It differs from the header's where only one
    /// of the two ends with a delimiter.
    pub(crate) usual_width: Option<usize>,
}

/// The start of a file, from which the layout is detected.
pub(crate) struct Sample<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) first_line: u64,
    pub(crate) is_whole_file: bool,
}

/// One possible layout: the sample as one delimiter splits it.
struct Candidate {
    delimiter: u8,
    rows: Vec<Row>,
    /// The index of the row after a flat file's first line, or else 0. Rows from here to the header are a
    /// title.
    top: usize,
    /// The index of the header row.
    header: usize,
}

/// One row of the sample that is not blank.
struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Sample<'_> {
    /// `stated` is the delimiter of the configuration or of a `sep=` line.
    pub(crate) fn layout(&self, options: &TableOptions, stated: Option<u8>) -> Result<Layout, FileError> {
        let start = self.text.trim_ascii_start();
        if options.required_columns.is_empty() && NOT_TABLES.iter().any(|other| start.starts_with(other)) {
            return Err(FileError::at(
                self.first_line,
                "the file begins like XML, HTML or JSON, not like a table",
            ));
        }
        let preferred = stated.unwrap_or(b',');
        let others = USUAL_DELIMITERS.iter().copied().filter(|&other| other != preferred);
        let delimiters = [preferred].into_iter().chain(others.filter(|&other| Some(other) != options.quote));
        let mut candidates: Vec<_> =
            delimiters.filter_map(|delimiter| self.read(delimiter, options)).collect();
        if let Some(stated) = stated {
            match candidates.first() {
                Some(other) if other.delimiter != stated => {
                    return Err(wrong_delimiter(other.header(), other.delimiter, stated));
                }
                _ => candidates.truncate(1),
            }
        }
        candidates.sort_by_key(Candidate::rank);
        match &candidates[..] {
            [] => self.one_column(preferred, options),
            [best, next, ..] if best.rank() == next.rank() && best.header().cells != next.header().cells => {
                let [best_mark, next_mark] = [best, next].map(|candidate| char::from(candidate.delimiter));
                let cause =
                    format!("both {best_mark:?} and {next_mark:?} could separate the columns; set delimiter");
                Err(FileError::at(best.header().line, cause))
            }
            [best, ..] => {
                if options.required_columns.is_empty() {
                    best.check_title()?;
                }
                Ok(best.layout())
            }
        }
    }

    fn read(&self, delimiter: u8, options: &TableOptions) -> Option<Candidate> {
        let rows = self.rows(CsvSyntax { delimiter, quote: options.quote });
        let find = |from: usize, is_it: &dyn Fn(&Row) -> bool| {
            (from..rows.len().min(SAMPLE_ROWS)).find(|&index| is_it(&rows[index]))
        };
        let top = if options.is_flat { find(0, &|row| row.could_be_interface(delimiter))? + 1 } else { 0 };
        let header = match &options.required_columns[..] {
            [] => find(top, &Row::has_several_values),
            required => find(top, &|row| row.has_all(required)),
        };
        let header = header.or((options.is_flat && top < rows.len()).then_some(top))?;
        Some(Candidate { delimiter, rows, top, header })
    }

    fn rows(&self, syntax: CsvSyntax) -> Vec<Row> {
        let (mut reader, mut rows) = (syntax.reader(self.text), Vec::new());
        let (mut cells, mut line, mut counted) = (csv::ByteRecord::new(), self.first_line, 0);
        while rows.len() < 2 * SAMPLE_ROWS {
            let after_last = reader.position().byte() as usize;
            let has_row = reader.read_byte_record(&mut cells).is_ok_and(|has_row| has_row);
            let is_cut_off = !self.is_whole_file && reader.position().byte() as usize == self.text.len();
            if !has_row || (is_cut_off && !rows.is_empty()) {
                break;
            }
            let start =
                after_last + self.text[after_last..].iter().take_while(|&&byte| byte == b'\n').count();
            line += lines(&self.text[counted..start]);
            counted = start;
            let cells: Vec<_> = cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
            if !cells.iter().all(|cell| is_blank(cell)) {
                rows.push(Row { line, cells });
            }
        }
        rows
    }

    /// The fallback when no delimiter gives a header: a table of one column, or an error.
    fn one_column(&self, delimiter: u8, options: &TableOptions) -> Result<Layout, FileError> {
        let rows = self.rows(CsvSyntax { delimiter, quote: options.quote });
        match &rows[..] {
            _ if options.is_flat => {
                let cause =
                    "a flat file needs a line of system, service, action and language, and a header below it";
                Err(FileError::at(rows.first().map_or(1, |first| first.line), cause))
            }
            [first, ..] if !options.required_columns.is_empty() => {
                let required = options.required_columns.join(", ");
                let cause =
                    format!("none of the first {SAMPLE_ROWS} rows has the required_columns {required}");
                Err(FileError::at(first.line, cause))
            }
            [first, second, ..] if second.line > first.line + 1 || first.cells[0].starts_with(['#', '`']) => {
                Err(first.ambiguous_title())
            }
            _ => Ok(Layout { delimiter, rows_above: 0, interface_row: None, usual_width: None }),
        }
    }
}

impl Candidate {
    fn header(&self) -> &Row {
        &self.rows[self.header]
    }

    fn data(&self) -> &[Row] {
        let below = &self.rows[self.header + 1..];
        &below[..below.len().min(SAMPLE_ROWS)]
    }

    fn fits(&self, row: &Row) -> bool {
        let named = self.header().used_width();
        row.used_width() <= named && named <= row.cells.len()
    }

    /// Orders the candidates. The lowest is the best.
    fn rank(&self) -> (bool, u64, bool) {
        let first_fits = self.data().first().map_or(self.header == self.top, |row| self.fits(row));
        (!first_fits, self.header().line, !self.data().iter().all(|row| self.fits(row)))
    }

    /// Fails if the lines above the header could instead be the start of a table with one column.
    fn check_title(&self) -> Result<(), FileError> {
        let above = &self.rows[self.top..self.header];
        let Some(title) = above.last() else { return Ok(()) };
        let mut others = USUAL_DELIMITERS.iter().copied().filter(|&other| other != self.delimiter);
        if let Some(other) = others.find(|&other| title.contains(other) && self.header().contains(other)) {
            let first = above.iter().find(|row| row.contains(other)).unwrap_or(title);
            return Err(wrong_delimiter(first, other, self.delimiter));
        }
        let is_padded = above.iter().all(|row| row.cells.len() > 1);
        let is_set_apart = self.header().line > title.line + 1 + lines(title.cells.concat().as_bytes());
        let is_prose = self.header().cells.iter().any(|name| name.starts_with(' '));
        // A comma in a column's values would have been quoted. Other delimiters need not be.
        let could_be_a_name = self.delimiter != b',' && !above[0].cells.concat().trim().contains(' ');
        let is_clear = is_set_apart || !(is_prose || could_be_a_name || self.data().is_empty());
        match self.data().iter().find(|row| !self.fits(row)) {
            _ if is_padded => Ok(()),
            Some(row) => {
                let (header, width) = (self.header().line, self.header().cells.len());
                let cause = format!(
                    "the row has {} where line {header} has {width}, so it is not clear that line {header} is \
                     a header below a title; mend the row, or {NAME_THE_COLUMNS}",
                    values(row.cells.len())
                );
                Err(FileError::at(row.line, cause))
            }
            None if is_clear => Ok(()),
            None => Err(above[0].ambiguous_title()),
        }
    }

    fn layout(&self) -> Layout {
        let first = self.data().first().map(|row| row.cells.len());
        let usual_width = first.filter(|&width| self.data().iter().all(|row| row.cells.len() == width));
        Layout {
            delimiter: self.delimiter,
            rows_above: self.header,
            interface_row: self.top.checked_sub(1),
            usual_width,
        }
    }
}

impl Row {
    fn has_several_values(&self) -> bool {
        self.cells.iter().filter(|cell| !is_blank(cell)).nth(1).is_some()
    }

    /// Whether this could be a flat file's first line. A single cell counts only if quotes or blank cells
    /// show that `delimiter` is the file's.
    fn could_be_interface(&self, delimiter: u8) -> bool {
        self.has_several_values()
            || (self.cells.len() > 1 || self.contains(delimiter))
                && interface::read_one_cell(self.cells.iter().map(String::as_str)).is_some()
    }

    /// The number of cells, without the blank ones at the end.
    fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)
    }

    fn contains(&self, delimiter: u8) -> bool {
        self.cells.iter().any(|cell| cell.contains(char::from(delimiter)))
    }

    fn has_all(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.cells.iter().any(|cell| cell.trim_matches(is_filler) == name))
    }

    /// The error for a row that could be either a title or a header.
    fn ambiguous_title(&self) -> FileError {
        let text = excerpt(&self.cells.concat());
        FileError::at(
            self.line,
            format!("{text} could be a title or the only column's name; {NAME_THE_COLUMNS}"),
        )
    }
}

fn wrong_delimiter(header: &Row, found: u8, used: u8) -> FileError {
    let [found, used] = [found, used].map(char::from);
    let cause = format!(
        "the columns seem to be separated by {found:?}, not {used:?}; set delimiter, or {NAME_THE_COLUMNS}"
    );
    FileError::at(header.line, cause)
}

/// "1 value", "2 values" and so on.
pub(crate) fn values(count: usize) -> String {
    format!("{count} value{}", if count == 1 { "" } else { "s" })
}
