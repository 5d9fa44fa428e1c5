//! A connection's write buffer.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::{Deref, DerefMut};

use bytes::{Buf, Bytes, BytesMut};

/// A shorter body is cheaper to copy than to write as a slice of its own.
const SHARE_FROM_BYTES: usize = 16 * 1024;

/// What waits to be written. It dereferences to the buffer at its end, which frames are put in.
#[derive(Default)]
pub struct Output {
    /// Shared bodies and the frames before them, which are written before `tail`.
    sealed: VecDeque<Bytes>,
    sealed_bytes: usize,
    tail: BytesMut,
}

impl Output {
    /// Appends a body. A large one is shared and not copied, however many consumers get it.
    #[inline]
    pub fn put_body(&mut self, body: &Bytes) {
        self.put_slice_of(body, body);
    }

    /// Appends one frame's part of a body. A small part of a large body is shared too.
    pub fn put_slice_of(&mut self, body: &Bytes, slice: &[u8]) {
        if body.len() < SHARE_FROM_BYTES {
            return self.tail.extend_from_slice(slice);
        }
        for part in [self.tail.split().freeze(), body.slice_ref(slice)] {
            self.sealed_bytes += part.len();
            self.sealed.extend((!part.is_empty()).then_some(part));
        }
    }

    /// The bytes that wait to be written. `len` counts only the buffer at the end.
    pub fn waiting(&self) -> usize {
        self.sealed_bytes + self.tail.len()
    }

    /// Whether enough is waiting that the protocol should hold further deliveries back.
    pub fn is_full(&self) -> bool {
        self.waiting() >= 256 * 1024
    }

    /// Takes everything, for a test that has no socket.
    pub fn take(&mut self) -> Bytes {
        let waiting = self.waiting();
        Unwritten(self).copy_to_bytes(waiting)
    }
}

impl Deref for Output {
    type Target = BytesMut;

    fn deref(&self) -> &BytesMut {
        &self.tail
    }
}

impl DerefMut for Output {
    fn deref_mut(&mut self) -> &mut BytesMut {
        &mut self.tail
    }
}

/// The socket's view of an [`Output`].
pub(crate) struct Unwritten<'a>(pub(crate) &'a mut Output);

impl Buf for Unwritten<'_> {
    fn remaining(&self) -> usize {
        self.0.waiting()
    }

    fn chunk(&self) -> &[u8] {
        self.0.sealed.front().map_or(&self.0.tail, |part| part)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let parts =
            self.0.sealed.iter().map(|part| &**part).chain([&*self.0.tail]).filter(|part| !part.is_empty());
        slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    fn advance(&mut self, mut count: usize) {
        let Output { sealed, sealed_bytes, tail } = self.0;
        while count > 0
            && let Some(part) = sealed.front_mut()
        {
            let step = count.min(part.len());
            part.advance(step);
            (count, *sealed_bytes) = (count - step, *sealed_bytes - step);
            if part.is_empty() {
                sealed.pop_front();
            }
        }
        tail.advance(count);
    }
}
