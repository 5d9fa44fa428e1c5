//! Frames of STOMP 1.0, 1.1 and 1.2.
//!
//! The versions differ in how they escape headers, and this module hides that. [`Headers`] are always
//! escaped as in 1.2, whatever the peer wrote, and [`HeadWriter`] escapes them for the peer's version.

mod decode;
mod escape;
mod frame;
mod scan;
#[cfg(test)]
mod tests;
mod write;

pub use decode::{DecodeError, Fault, FrameDecoder, Limits};
pub use frame::{Command, Frame, Header, Headers, Version};
pub use write::{FRAME_END, HeadWriter, write_stored_header};
