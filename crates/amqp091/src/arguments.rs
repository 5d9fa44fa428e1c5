//! Reading queue names and table fields from a method's arguments.

use belfry_message::{Address, Name, Properties, Value};

/// Removes a prefix such as `/queue/` or `queue://`, which every protocol accepts before a queue name.
pub(crate) fn unprefixed_queue_name(name: &str) -> Name {
    match Address::parse_prefixed(name) {
        Ok(Some(Address::Queue(plain))) => plain,
        _ => name.into(),
    }
}

pub(crate) fn field<'a>(table: &'a Properties, name: &str) -> Option<&'a Value> {
    table.iter().find_map(|(given, value)| (given == name).then_some(value))
}
