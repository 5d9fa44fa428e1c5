//! The file formats and their settings.

use serde::Deserialize;

/// How a file is split into messages.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Format {
    /// The whole file is one message.
    Whole { content_type: Option<String> },
    /// Each element named `split` is a message.
    Xml { split: String },
    /// Each row is a message: the formats `csv` and `flat`.
    Table(TableOptions),
    /// Each line is a message.
    Jsonl,
}

impl Format {
    pub(crate) fn content_type(&self) -> &str {
        match self {
            Self::Whole { content_type } => content_type.as_deref().unwrap_or("application/octet-stream"),
            Self::Xml { .. } => "application/xml",
            Self::Table(_) | Self::Jsonl => "application/json",
        }
    }
}

/// The settings for the formats `csv` and `flat`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableOptions {
    /// A line above the header names the system, service, action and language.
    pub(crate) is_flat: bool,
    /// `None` detects it from the file.
    pub(crate) delimiter: Option<u8>,
    pub(crate) quote: Option<u8>,
    pub(crate) required_columns: Vec<String>,
    pub(crate) total_rows: TotalRows,
}

/// The key `total_rows`: what to do with a row that looks like a spreadsheet's total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TotalRows {
    Refuse,
    Skip,
    Send,
}
