//! A flat file's first line, which names its system, service, action and language.

use csv::StringRecord;

use super::error::excerpt;
use super::header::USUAL_DELIMITERS;
use super::rows::is_blank;
use super::text::is_filler;

/// The properties that a flat file's first line gives.
const INTERFACE: [&str; 4] = ["system", "service", "action", "language"];

const ACTIONS: [&str; 9] =
    ["", "Add", "AddChange", "Change", "Create", "Delete", "Replace", "Sync", "Update"];

const MAX_INTERFACE_BYTES: usize = 256;

type Properties = Vec<(&'static str, String)>;

pub(crate) fn read(row: &StringRecord) -> Result<Properties, String> {
    read_one_cell(row.iter()).map_or_else(|| read_cells(row.iter()), Ok)
}

/// Reads a first line that is all in one cell, as a spreadsheet saves it if it was typed there.
pub(crate) fn read_one_cell<'a>(mut cells: impl Iterator<Item = &'a str>) -> Option<Properties> {
    let line = cells.next().filter(|_| cells.all(is_blank))?;
    USUAL_DELIMITERS.iter().find_map(|&delimiter| read_cells(line.split(char::from(delimiter))).ok())
}

fn read_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Result<Properties, String> {
    let cells: Vec<_> = cells.map(|cell| cell.trim_matches(is_filler)).collect();
    match cells[..] {
        [system, service, action, _, ref rest @ ..]
            if !system.is_empty()
                && !service.is_empty()
                && ACTIONS.iter().any(|known| known.eq_ignore_ascii_case(action))
                && rest.iter().all(|cell| cell.is_empty())
                && cells.concat().len() <= MAX_INTERFACE_BYTES =>
        {
            let named = INTERFACE.into_iter().zip(cells.iter().map(|&cell| cell.to_owned()));
            Ok(named.filter(|(_, value)| !value.is_empty()).collect())
        }
        _ => Err(format!(
            "a flat file begins with its system, service, action and language, such as \
             \"EXTSYS1,MXASSETInterface,AddChange,EN\", not with {}",
            excerpt(&cells.join(","))
        )),
    }
}
