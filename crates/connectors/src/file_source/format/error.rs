//! Errors in a file's content.

use std::io;

/// How much of a file's text an error quotes.
const EXCERPT_CHARACTERS: usize = 60;

/// Why a file cannot be turned into messages.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("line {line}: {cause}")]
    Content { line: u64, cause: String },
    /// The cause may be the disk rather than the file.
    #[error("the file cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

impl FileError {
    pub(crate) fn at(line: u64, cause: impl Into<String>) -> Self {
        Self::Content { line, cause: cause.into() }
    }
}

/// The start of some text, in quotes and without control characters.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
