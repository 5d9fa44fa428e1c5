use std::io;

/// How much of a file's text a fault repeats.
const EXCERPT_CHARACTERS: usize = 60;

/// Why a file gives no more messages.
#[derive(Debug, thiserror::Error)]
pub enum FileFault {
    #[error("line {line}: {cause}")]
    Content { line: u64, cause: String },
    /// It may be the disk's fault rather than the file's.
    #[error("the file cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

impl FileFault {
    pub(super) fn at(line: u64, cause: impl Into<String>) -> Self {
        Self::Content { line, cause: cause.into() }
    }
}

/// The start of some text, in quotes and without control characters.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
