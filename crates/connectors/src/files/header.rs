//! Finds a table's header and delimiter in its first rows. Where two readings are possible, it
//! takes neither.

use super::fault::{FileFault, excerpt};
use super::interface;
use super::rows::{Punctuation, is_blank};
use super::settings::TableOptions;
use super::text::{is_filler, lines};

pub(super) const SAMPLE_BYTES: usize = 256 << 10;

/// The header is among this many rows, not counting blank ones, and is compared with as many again.
const SAMPLE_ROWS: usize = 20;

pub(super) const USUAL_DELIMITERS: &[u8] = b",;\t|";

const NOT_TABLES: [&[u8]; 4] = [b"<", b"{", b"[{", b"[\n"];

pub(super) const NAME_THE_COLUMNS: &str = "set required_columns to say which line is the header";

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) delimiter: u8,
    /// Not counting blank ones.
    pub(super) rows_above: usize,
    /// Which of those is a flat file's first line.
    pub(super) interface_row: Option<usize>,
    /// The number of cells that every sampled row has. It differs from the header's where only one
    /// of the two ends with a delimiter.
    pub(super) usual_width: Option<usize>,
}

/// The start of a table.
pub(super) struct Sample<'a> {
    pub(super) text: &'a [u8],
    pub(super) first_line: u64,
    pub(super) is_whole_file: bool,
}

/// The sample as one delimiter splits it.
struct Reading {
    delimiter: u8,
    rows: Vec<Row>,
    /// The row after a flat file's first line, or else 0. Those from here to the header are a title.
    top: usize,
    header: usize,
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Sample<'_> {
    /// `stated` is the delimiter of the configuration or of a `sep=` line.
    pub(super) fn layout(&self, options: &TableOptions, stated: Option<u8>) -> Result<Layout, FileFault> {
        let start = self.text.trim_ascii_start();
        if options.required_columns.is_empty() && NOT_TABLES.iter().any(|other| start.starts_with(other)) {
            return Err(FileFault::at(
                self.first_line,
                "the file begins like XML, HTML or JSON, not like a table",
            ));
        }
        let preferred = stated.unwrap_or(b',');
        let others = USUAL_DELIMITERS.iter().copied().filter(|&other| other != preferred);
        let delimiters = [preferred].into_iter().chain(others.filter(|&other| Some(other) != options.quote));
        let mut readings: Vec<_> = delimiters.filter_map(|delimiter| self.read(delimiter, options)).collect();
        if let Some(stated) = stated {
            match readings.first() {
                Some(other) if other.delimiter != stated => {
                    return Err(wrong_delimiter(other.header(), other.delimiter, stated));
                }
                _ => readings.truncate(1),
            }
        }
        readings.sort_by_key(Reading::rank);
        match &readings[..] {
            [] => self.one_column(preferred, options),
            [best, next, ..] if best.rank() == next.rank() && best.header().cells != next.header().cells => {
                let [best_mark, next_mark] = [best, next].map(|reading| char::from(reading.delimiter));
                let cause =
                    format!("both {best_mark:?} and {next_mark:?} could separate the columns; set delimiter");
                Err(FileFault::at(best.header().line, cause))
            }
            [best, ..] => {
                if options.required_columns.is_empty() {
                    best.check_title()?;
                }
                Ok(best.layout())
            }
        }
    }

    fn read(&self, delimiter: u8, options: &TableOptions) -> Option<Reading> {
        let rows = self.rows(Punctuation { delimiter, quote: options.quote });
        let find = |from: usize, is_it: &dyn Fn(&Row) -> bool| {
            (from..rows.len().min(SAMPLE_ROWS)).find(|&index| is_it(&rows[index]))
        };
        let top = if options.is_flat { find(0, &|row| row.could_be_interface(delimiter))? + 1 } else { 0 };
        let header = match &options.required_columns[..] {
            [] => find(top, &Row::has_several_values),
            required => find(top, &|row| row.has_all(required)),
        };
        let header = header.or((options.is_flat && top < rows.len()).then_some(top))?;
        Some(Reading { delimiter, rows, top, header })
    }

    fn rows(&self, punctuation: Punctuation) -> Vec<Row> {
        let (mut reader, mut rows) = (punctuation.reader(self.text), Vec::new());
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

    /// No delimiter gives a header.
    fn one_column(&self, delimiter: u8, options: &TableOptions) -> Result<Layout, FileFault> {
        let rows = self.rows(Punctuation { delimiter, quote: options.quote });
        match &rows[..] {
            _ if options.is_flat => {
                let cause =
                    "a flat file needs a line of system, service, action and language, and a header below it";
                Err(FileFault::at(rows.first().map_or(1, |first| first.line), cause))
            }
            [first, ..] if !options.required_columns.is_empty() => {
                let required = options.required_columns.join(", ");
                let cause =
                    format!("none of the first {SAMPLE_ROWS} rows has the required_columns {required}");
                Err(FileFault::at(first.line, cause))
            }
            [first, second, ..] if second.line > first.line + 1 || first.cells[0].starts_with(['#', '`']) => {
                Err(first.doubt())
            }
            _ => Ok(Layout { delimiter, rows_above: 0, interface_row: None, usual_width: None }),
        }
    }
}

impl Reading {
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

    /// The lowest is the best.
    fn rank(&self) -> (bool, u64, bool) {
        let first_fits = self.data().first().map_or(self.header == self.top, |row| self.fits(row));
        (!first_fits, self.header().line, !self.data().iter().all(|row| self.fits(row)))
    }

    /// The lines above the header may instead be the first of a table that has one column.
    fn check_title(&self) -> Result<(), FileFault> {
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
                Err(FileFault::at(row.line, cause))
            }
            None if is_clear => Ok(()),
            None => Err(above[0].doubt()),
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

    /// One cell counts only if it shows that `delimiter` is the file's: by its quotes, or by blank cells.
    fn could_be_interface(&self, delimiter: u8) -> bool {
        self.has_several_values()
            || (self.cells.len() > 1 || self.contains(delimiter))
                && interface::read_one_cell(self.cells.iter().map(String::as_str)).is_some()
    }

    /// Without the blank cells at its end.
    fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)
    }

    fn contains(&self, mark: u8) -> bool {
        self.cells.iter().any(|cell| cell.contains(char::from(mark)))
    }

    fn has_all(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.cells.iter().any(|cell| cell.trim_matches(is_filler) == name))
    }

    fn doubt(&self) -> FileFault {
        let text = excerpt(&self.cells.concat());
        FileFault::at(
            self.line,
            format!("{text} could be a title or the only column's name; {NAME_THE_COLUMNS}"),
        )
    }
}

fn wrong_delimiter(header: &Row, found: u8, used: u8) -> FileFault {
    let [found, used] = [found, used].map(char::from);
    let cause = format!(
        "the columns seem to be separated by {found:?}, not {used:?}; set delimiter, or {NAME_THE_COLUMNS}"
    );
    FileFault::at(header.line, cause)
}

pub(super) fn values(count: usize) -> String {
    format!("{count} value{}", if count == 1 { "" } else { "s" })
}
