use belfry_message::{Address, Name, Properties, Value};

/// The queue that a name means, which may have any of the prefixes that all protocols share.
pub(crate) fn plain_queue(name: &str) -> Name {
    match Address::parse_prefixed(name) {
        Ok(Some(Address::Queue(plain))) => plain,
        _ => name.into(),
    }
}

pub(crate) fn field<'a>(table: &'a Properties, name: &str) -> Option<&'a Value> {
    table.iter().find_map(|(given, value)| (given == name).then_some(value))
}
