//! The flags that choose some of a queue's messages.

use belfry_api_model::State;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::args::names::parse_selector;

/// Narrows a command to the messages in one state, or to those that match a selector.
#[derive(Args)]
pub(crate) struct MessageFilter {
    /// Only messages in this state
    #[arg(long, value_parser = state_parser())]
    pub(crate) state: Option<State>,
    /// Only messages that match, such as "region = 'EU' AND JMSPriority > 4"
    #[arg(short, long, value_parser = parse_selector)]
    pub(crate) selector: Option<String>,
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(["scheduled", "ready", "in-flight", "retrying", "held", "done"])
        .try_map(|name| serde_json::from_value(name.into()))
}
