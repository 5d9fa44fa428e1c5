//! Checks the names and selectors in a request for likely mistakes.

use belfry_message::{Address, Destination, Name};

use super::error::{ApiError, ApiResult};

/// Refuses an address such as `/queue/orders` in a path, which would create a queue of that literal name.
pub(super) fn bare_name(name: &str) -> ApiResult<Name> {
    match Address::parse_prefixed(name).map_err(ApiError::invalid)? {
        None => Address::check_name(name).map_err(ApiError::invalid),
        Some(address) => Err(ApiError::invalid(format_args!(
            "'{name}' is an address: give the name alone, as in '{}'",
            address.name()
        ))),
    }
}

/// The addresses of a send: one name, or each part of a composite. Destination options are dropped.
pub(super) fn destinations(text: &str, kind: fn(Name) -> Address) -> ApiResult<Vec<Address>> {
    let mut addresses = Vec::new();
    for part in Destination::parse(text).map_err(ApiError::invalid)?.parts() {
        let address = kind(bare_name(part)?);
        if matches!(&address, Address::Queue(name) if name.starts_with('/')) {
            return Err(ApiError::invalid(format_args!(
                "'{part}' looks like a misspelt prefix, and a send makes no queue with a leading slash in \
                 its name: create it first, and send to it alone"
            )));
        }
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

/// To JMS an empty selector matches all, but here it is more likely a variable that was not set.
pub(super) fn check_selector(selector: Option<&str>) -> ApiResult<()> {
    if selector.is_some_and(|selector| selector.trim().is_empty()) {
        return Err(ApiError::invalid("the selector is empty: leave it out to mean every message"));
    }
    Ok(())
}
