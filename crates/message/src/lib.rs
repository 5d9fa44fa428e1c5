//! The message: a small envelope that the broker acts on, and the content as it arrived.
//!
//! No type here is a disk format. The journal converts them to records of its own, in its `format` module.

mod address;
mod destination;
mod draft;
mod id;
mod message;
mod overlay;
pub mod spelling;
mod time;
mod value;

pub use address::{Address, AddressError, MAX_NAME_BYTES, Name, TOPIC_EXCHANGE};
pub use destination::{ConsumerOptions, Destination, DestinationError, MAX_COMPOSITE_PARTS};
pub use draft::{ControlHeaders, Draft, Expiry};
pub use id::{Fingerprint, MessageId};
pub use message::{Content, DEFAULT_PRIORITY, Dialect, Envelope, Message};
pub use overlay::{Edits, Overlay};
pub use time::{Now, Timestamp};
pub use value::{Properties, Value};
