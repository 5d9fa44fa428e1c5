use belfry_dialect::View;
use belfry_message::{Properties, Value};

use crate::Refusal;

/// What a binding to a headers exchange asks of a message.
#[derive(Default)]
pub(crate) struct HeaderMatch {
    any: bool,
    wanted: Properties,
}

impl HeaderMatch {
    pub(crate) fn parse(arguments: &Properties) -> Result<Self, Refusal> {
        let mode = arguments.iter().find(|(name, _)| name == "x-match").map(|(_, value)| value.to_string());
        let (any, with_x) = match mode.as_deref().unwrap_or("all") {
            "all" => (false, false),
            "any" => (true, false),
            "all-with-x" => (false, true),
            "any-with-x" => (true, true),
            other => {
                return Err(Refusal::invalid(format_args!(
                    "invalid x-match '{other}': expected all, any, all-with-x or any-with-x"
                )));
            }
        };
        let counts = |name: &str| name != "x-match" && (with_x || !name.starts_with("x-"));
        Ok(Self { any, wanted: arguments.iter().filter(|(name, _)| counts(name)).cloned().collect() })
    }

    pub(super) fn matches(&self, view: &View) -> bool {
        // A void value asks only that the header be there.
        let holds = |(name, wanted): &(String, Value)| {
            view.property(name).is_some_and(|value| *wanted == Value::Null || wanted.is_equivalent(value))
        };
        if self.any { self.wanted.iter().any(holds) } else { self.wanted.iter().all(holds) }
    }
}
