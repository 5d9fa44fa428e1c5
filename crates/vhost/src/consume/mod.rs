//! Attaching consumers to queues, and settling their deliveries.

mod deliveries;
mod subscriptions;

pub use self::subscriptions::Source;
use crate::host::view;

view! {
    /// Attaches consumers to a virtual host's queues, and settles their deliveries.
    Dispatcher, dispatcher
}
