//! The filters of a source.

use belfry_codec::amqp10::{Decode, Descriptor, Fields};

use crate::fault::{Condition, Fault};

/// The two filters that Belfry supports: a JMS selector and no-local.
#[derive(Default)]
pub(crate) struct Filters {
    pub selector: Option<String>,
    pub no_local: bool,
}

impl Filters {
    /// An unknown filter is refused: few clients would notice if it were only left out of the reply.
    pub(crate) fn read(fields: &Fields) -> Result<Self, Fault> {
        let mut filters = Self::default();
        for (name, filter) in fields.iter().filter(|(_, filter)| !filter.is_null()) {
            match filter.descriptor() {
                Some(Descriptor::Code(Descriptor::SELECTOR_FILTER)) => {
                    let selector = String::decode(filter)
                        .map_err(|_| Condition::InvalidField.because("a selector must be a string"))?;
                    filters.add_selector(selector)?;
                }
                Some(Descriptor::Code(Descriptor::NO_LOCAL_FILTER)) => filters.no_local = true,
                _ => {
                    return Err(Condition::NotImplemented.because(format_args!(
                        "the filter '{name}' is not supported: its value must be described as \
                         apache.org:selector-filter:string or apache.org:no-local-filter:list"
                    )));
                }
            }
        }
        Ok(filters)
    }

    pub(crate) fn add_selector(&mut self, selector: String) -> Result<(), Fault> {
        match self.selector.replace(selector) {
            Some(_) => Err(Condition::InvalidField.because("a source may have only one selector")),
            None => Ok(()),
        }
    }
}
