//! ActiveMQ's syntax for destinations: `a,b` is a composite, and `a?consumer.exclusive=true` has options.

use std::str::FromStr;

use crate::Prefix;

/// Bounds the work of one frame: each part is a copy of the message, or a consumer.
const MAX_COMPOSITE_PARTS: usize = 256;

const KNOWN_OPTIONS: &str = "consumer.exclusive, consumer.priority, consumer.prefetchSize, consumer.selector, \
                             consumer.noLocal, consumer.browser and consumer.dispatchAsync";

/// A destination as a client wrote it, with its options split off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination<'a> {
    names: &'a str,
    is_composite: bool,
    /// A sender may give them too, without effect, because programs send to and consume from one name.
    pub options: ConsumerOptions,
}

/// What the `consumer.*` options ask for. `None` is an option that was not given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumerOptions {
    pub exclusive: Option<bool>,
    pub priority: Option<i32>,
    pub prefetch: Option<u32>,
    pub selector: Option<String>,
    pub no_local: Option<bool>,
    pub browser: Option<bool>,
}

/// Why a composite or an option was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DestinationError {
    #[error("a composite destination may have at most {MAX_COMPOSITE_PARTS} parts")]
    TooManyParts,
    #[error("the destination option '{0}' is not supported; the options are {KNOWN_OPTIONS}")]
    UnknownOption(String),
    #[error("the destination option '{0}' is given twice")]
    RepeatedOption(String),
    #[error("the destination option '{name}' must be {expected}, not '{value}'")]
    BadValue { name: String, value: String, expected: &'static str },
}

impl<'a> Destination<'a> {
    /// A `?` begins options only if a `=` follows, so `what?` is a plain name.
    pub fn parse(text: &'a str) -> Result<Self, DestinationError> {
        if Self::is_plain(text) {
            return Ok(Self { names: text, is_composite: false, options: ConsumerOptions::default() });
        }
        let (names, query) = split_query(text).unwrap_or((text, ""));
        if names.split(',').nth(MAX_COMPOSITE_PARTS).is_some() {
            return Err(DestinationError::TooManyParts);
        }
        Ok(Self { names, is_composite: names.contains(','), options: ConsumerOptions::parse(query)? })
    }

    /// Whether the text is one address without options.
    pub fn is_plain(text: &str) -> bool {
        (!text.contains(',') && split_query(text).is_none())
            || Prefix::of(text).is_some_and(Prefix::takes_literal_name)
    }

    /// The text of each address, with its prefix if it has one. Repeats are not removed.
    pub fn parts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_composite = self.is_composite;
        let most = if is_composite { MAX_COMPOSITE_PARTS } else { 1 };
        self.names.splitn(most, ',').map(move |part| if is_composite { part.trim() } else { part })
    }
}

fn split_query(text: &str) -> Option<(&str, &str)> {
    text.split_once('?').filter(|(_, query)| query.contains('='))
}

impl ConsumerOptions {
    fn parse(query: &str) -> Result<Self, DestinationError> {
        let mut options = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let option = OptionText { name: &name, value: &value };
            let is_repeated = match option.name {
                "consumer.exclusive" => options.exclusive.replace(option.flag()?).is_some(),
                "consumer.priority" => options.priority.replace(option.parse("a whole number")?).is_some(),
                "consumer.prefetchSize" => {
                    options.prefetch.replace(option.parse("a number of messages")?).is_some()
                }
                "consumer.selector" => options.selector.replace(option.value.to_owned()).is_some(),
                "consumer.noLocal" => options.no_local.replace(option.flag()?).is_some(),
                "consumer.browser" => options.browser.replace(option.flag()?).is_some(),
                // It chooses one of ActiveMQ's threads. A consumer gets the same messages either way.
                "consumer.dispatchAsync" => option.flag().map(|_| false)?,
                // These values switch off features that Belfry does not have.
                "consumer.retroactive" if !option.flag()? => false,
                "consumer.maximumPendingMessageLimit" if option.value == "0" => false,
                _ => return Err(DestinationError::UnknownOption(name.into_owned())),
            };
            if is_repeated {
                return Err(DestinationError::RepeatedOption(name.into_owned()));
            }
        }
        Ok(options)
    }
}

/// One `name=value` option, not yet parsed.
#[derive(Clone, Copy)]
struct OptionText<'a> {
    name: &'a str,
    value: &'a str,
}

impl OptionText<'_> {
    fn flag(self) -> Result<bool, DestinationError> {
        self.parse("true or false")
    }

    fn parse<T: FromStr>(self, expected: &'static str) -> Result<T, DestinationError> {
        self.value.to_ascii_lowercase().parse().map_err(|_| DestinationError::BadValue {
            name: self.name.to_owned(),
            value: self.value.to_owned(),
            expected,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> Vec<&str> {
        Destination::parse(text).unwrap().parts().collect()
    }

    #[test]
    fn a_composite_has_parts_and_one_set_of_options() {
        let text = "a, topic://b?consumer.exclusive=TRUE&consumer.selector=size+IN+(1,2)%20OR%20x%3D1";
        assert_eq!(parts(text), ["a", "topic://b"]);
        let selector = Some("size IN (1,2) OR x=1".to_owned());
        let expected = ConsumerOptions { exclusive: Some(true), selector, ..ConsumerOptions::default() };
        assert_eq!(Destination::parse(text).unwrap().options, expected);
    }

    #[test]
    fn other_names_are_taken_as_they_are() {
        for text in ["a", " a ", "what?", "/amq/queue/a,b?c=d", "/exchange/x/a,b"] {
            assert_eq!(parts(text), [text]);
        }
    }

    #[test]
    fn what_cannot_be_obeyed_is_refused_by_name() {
        let refusal = |text: &str| Destination::parse(text).unwrap_err().to_string();
        assert!(refusal("a?consumer.retroactive=true").contains("'consumer.retroactive' is not supported"));
        assert!(refusal("a?consumer.exclusive=yes").contains("true or false, not 'yes'"));
        assert!(refusal("a?consumer.priority=1&consumer.priority=2").contains("twice"));
        assert!(refusal(&["a"; MAX_COMPOSITE_PARTS + 1].join(",")).contains("256 parts"));
        assert_eq!(parts(&["a"; MAX_COMPOSITE_PARTS].join(",")).len(), MAX_COMPOSITE_PARTS);
    }
}
