//! The fields of a source or a target that say what kind of node it is, and how long it lasts.

use belfry_codec::amqp10::{Described, Descriptor, Durability, EmptyList, Fields, Source, Symbol};
use belfry_dialect::amqp10::NodeKind;

use crate::fault::{Condition, Fault};

/// The descriptor codes of the two lifetime policies that Belfry accepts.
const DELETE_ON_CLOSE: u64 = 0x2b;
const DELETE_ON_NO_LINKS: u64 = 0x2c;

pub(crate) fn has_symbol(symbols: &[Symbol], wanted: &str) -> bool {
    symbols.iter().any(|symbol| *symbol == wanted)
}

pub(crate) fn kind(capabilities: &[Symbol]) -> Option<NodeKind> {
    capabilities.iter().find_map(|capability| NodeKind::of_capability(&capability.0))
}

/// Removes the capabilities that Belfry lacks, because its attach reply promises all that it lists.
pub(crate) fn keep_known_capabilities(capabilities: &mut Vec<Symbol>) {
    capabilities.retain(|Symbol(name)| {
        NodeKind::of_capability(name).is_some() || name == "shared" || name == "global"
    });
}

/// Whether a subscription should outlive its link. A queue always does.
pub(crate) fn is_durable(source: &Source, has_topic: bool) -> Result<bool, Fault> {
    let never_expires = match source.expiry_policy.as_ref().map(|policy| policy.0.as_str()) {
        None | Some("link-detach" | "session-end" | "connection-close") => false,
        Some("never") => true,
        Some(other) => {
            return Err(Condition::InvalidField.because(format_args!("'{other}' is not an expiry-policy")));
        }
    };
    let is_durable = never_expires || source.durable != Durability::None;
    if has_topic && !is_durable && source.timeout.is_some_and(|seconds| seconds > 0) {
        let text = "a subscription cannot be kept for a timeout: make the source durable, or its timeout 0";
        return Err(Condition::NotImplemented.because(text));
    }
    Ok(is_durable)
}

/// Whether the distribution mode is `copy`, which on a queue means browsing.
pub(crate) fn wants_copies(source: &Source) -> Result<bool, Fault> {
    match source.distribution_mode.as_ref().map(|mode| mode.0.as_str()) {
        None | Some("move") => Ok(false),
        Some("copy") => Ok(true),
        Some(other) => Err(Condition::NotImplemented
            .because(format_args!("the distribution-mode '{other}' is neither move nor copy"))),
    }
}

/// Checks the requested properties and returns those for the reply. A dynamic node is deleted with its link,
/// so a lifetime policy that would keep its messages is refused.
pub(crate) fn dynamic_node_properties(asked: &Fields) -> Result<Fields, Fault> {
    for (name, value) in asked.iter() {
        let refusal = match name {
            "lifetime-policy"
                if matches!(
                    value.descriptor(),
                    Some(Descriptor::Code(DELETE_ON_CLOSE | DELETE_ON_NO_LINKS))
                ) =>
            {
                continue;
            }
            "lifetime-policy" => {
                "a dynamic node is deleted with its link, so its lifetime-policy cannot keep messages"
                    .to_owned()
            }
            "supported-dist-modes" => continue,
            _ => format!("the dynamic node property '{name}' is not supported"),
        };
        return Err(Condition::NotImplemented.because(refusal));
    }
    Ok(Fields::default().with("lifetime-policy", &Described(DELETE_ON_CLOSE, EmptyList)))
}
