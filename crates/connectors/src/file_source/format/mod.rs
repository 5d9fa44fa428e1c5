//! Parsers that split a file into records. They know nothing of folders or queues.
//!
//! `text` decodes a file. `table` reads CSV with the help of `header` and `rows`, and `xml` reads XML.

mod charset;
mod error;
mod header;
mod interface;
mod options;
mod rows;
mod table;
mod text;
mod well_formed;
pub(super) mod xml;

pub(super) use self::charset::Charset;
pub use self::error::FileError;
pub(super) use self::error::excerpt;
pub(super) use self::options::{Format, TableOptions, TotalRows};
pub(super) use self::table::TableReader;
pub(super) use self::text::{RecordLimit, TextReader, is_filler};
pub(super) use self::well_formed::is_name;
pub(super) use self::xml::XmlSplitter;

/// The line where a record begins, and its message body.
pub(super) type Record = (u64, Vec<u8>);
