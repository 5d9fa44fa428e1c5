//! JMS message selectors: parsed once, evaluated often.
//!
//! Start at [`Selector`]. Its text goes through `token` and `parser` to an `expression`, and `evaluate` applies
//! that to each message.

mod evaluate;
mod expression;
mod like;
mod parser;
#[cfg(test)]
mod tests;
mod token;

use belfry_message::Value;

use crate::evaluate::Evaluator;
use crate::expression::Expression;

const MAX_SELECTOR_BYTES: usize = 32 * 1024;

/// A condition on a message's header fields and properties.
#[derive(Clone, Debug)]
pub struct Selector {
    source: String,
    condition: Expression,
}

/// Why a selector was refused, and where in its text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the selector is not valid at position {position}: {reason}")]
pub struct SelectorError {
    /// In characters, from 1.
    position: usize,
    reason: String,
}

/// A [`SelectorError`] whose position is still a byte offset.
struct ParseError {
    offset: usize,
    reason: String,
}

impl ParseError {
    fn new(offset: usize, reason: impl Into<String>) -> Self {
        Self { offset, reason: reason.into() }
    }
}

impl Selector {
    /// A blank selector is no selector.
    pub fn parse(source: &str) -> Result<Option<Self>, SelectorError> {
        let parsed = if source.len() > MAX_SELECTOR_BYTES {
            let reason = format!("it is longer than the limit of {MAX_SELECTOR_BYTES} bytes");
            Err(ParseError::new(MAX_SELECTOR_BYTES, reason))
        } else {
            parser::parse(source)
        };
        match parsed {
            Ok(condition) => Ok(condition.map(|condition| Self { source: source.to_owned(), condition })),
            Err(ParseError { offset, reason }) => {
                let before = source.char_indices().take_while(|&(start, _)| start < offset).count();
                Err(SelectorError { position: before + 1, reason })
            }
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the selector selects the message whose values `field` gives. False and unknown do not select.
    ///
    /// `text_is_untyped` is for a protocol that has only text. There, text counts as a number or a boolean
    /// wherever the selector uses it as one.
    pub fn matches(&self, field: impl Fn(&str) -> Option<Value>, text_is_untyped: bool) -> bool {
        Evaluator { field: &field, text_is_untyped }.truth(&self.condition) == Some(true)
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
