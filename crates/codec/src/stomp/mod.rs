//! Frames of STOMP 1.0, 1.1 and 1.2.
//!
//! The versions differ in how they escape headers. That stops here: [`Headers`] are always in
//! 1.2's spelling, whatever the peer wrote, and [`HeadWriter`] writes the peer's.

mod decode;
mod escape;
mod frame;
#[cfg(test)]
mod tests;
mod write;

pub use decode::{DecodeError, Fault, FrameDecoder, Limits};
pub use frame::{Command, Frame, Header, Headers, Version};
pub use write::{FRAME_END, HeadWriter, write_stored_header};
