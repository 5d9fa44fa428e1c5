//! A WebSocket as a stream of STOMP's bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::extract::ws::{Message, WebSocket};
use belfry_codec::stomp::{FRAME_END, Headers};
use belfry_transport::Meter;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use memchr::{memchr, memmem};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Reads pay no heed to where messages begin. Writes put each frame in a message of its own, which
/// is what clients in browsers expect.
pub(super) struct Stream {
    socket: WebSocket,
    meter: Meter,
    unread: Bytes,
    unsent: Frames,
}

impl Stream {
    pub(super) fn new(socket: WebSocket, meter: Meter) -> Self {
        meter.await_login();
        Self { socket, meter, unread: Bytes::new(), unsent: Frames::default() }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.socket.poll_ready_unpin(context)).map_err(io::Error::other)?;
            let Some(frame) = self.unsent.pop() else { return Poll::Ready(Ok(())) };
            let message = frame.clone().try_into().map_or(Message::Binary(frame), Message::Text);
            self.socket.start_send_unpin(message).map_err(io::Error::other)?;
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(context)).transpose().map_err(io::Error::other)? {
                Some(Message::Text(text)) => self.unread = text.into(),
                Some(Message::Binary(bytes)) => self.unread = bytes,
                // These may come between the parts of a message, which must stay counted.
                Some(Message::Ping(_) | Message::Pong(_)) => continue,
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
            }
            self.meter.reset();
        }
        let count = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread.copy_to_bytes(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // The first thing that a client is told is that it has logged in, or the last.
        self.meter.share();
        ready!(self.poll_send(context))?;
        self.unsent.bytes.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        self.socket.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        self.socket.poll_close_unpin(context).map_err(io::Error::other)
    }
}

/// What we have written, to be cut into frames again.
#[derive(Default)]
struct Frames {
    bytes: BytesMut,
}

impl Frames {
    /// The next whole frame or heart-beat.
    fn pop(&mut self) -> Option<Bytes> {
        let length = if *self.bytes.first()? == b'\n' { 1 } else { self.frame_length()? };
        if length == self.bytes.len() {
            // The buffer goes with the last frame, so that one large message does not set its size for good.
            return Some(std::mem::take(&mut self.bytes).freeze());
        }
        (length < self.bytes.len()).then(|| self.bytes.split_to(length).freeze())
    }

    fn frame_length(&self) -> Option<usize> {
        let body_start = memmem::find(&self.bytes, b"\n\n")? + 2;
        let headers = Headers::stored(&self.bytes[memchr(b'\n', &self.bytes)? + 1..body_start - 1]);
        let body_length = match headers.get("content-length") {
            Some(length) => length.parse().ok()?,
            None => memchr(0, &self.bytes[body_start..])?,
        };
        Some(body_start + body_length + FRAME_END.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_cut_into_frames_however_it_is_written() {
        let expected = [
            "RECEIPT\nreceipt-id:1\n\n\0\n",
            "\n",
            "MESSAGE\ncontent-length:4\n\n\0\n\n\0\0\n",
            "ERROR\n\na\n\n\0\n",
        ];
        let wire = expected.concat();
        for size in 1..=wire.len() {
            let (mut frames, mut cut) = (Frames::default(), Vec::new());
            for write in wire.as_bytes().chunks(size) {
                frames.bytes.extend_from_slice(write);
                cut.extend(std::iter::from_fn(|| frames.pop()));
            }
            assert_eq!(cut, expected);
        }
    }
}
