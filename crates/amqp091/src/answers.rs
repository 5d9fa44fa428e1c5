//! What is owed to the client once the session has done its part.

use belfry_codec::amqp091::{Method, MethodId};
use belfry_session::{ConfirmId, PendingConfirms};
use bytes::BytesMut;

/// The session answers tickets in the order given, so each answer is for the oldest here.
#[derive(Default)]
pub(crate) struct Answers {
    owed: PendingConfirms<(u16, Answer)>,
    /// Confirms that have come one after another, and go out as one frame.
    gathered: Option<Confirms>,
}

pub(crate) enum Answer {
    /// A publish, with its number if the channel is in confirm mode.
    Published(Option<u64>),
    /// The reply to a method, encoded.
    Reply(MethodId, Box<[u8]>),
    /// The request that waits may go ahead.
    Turn,
    Nothing,
}

struct Confirms {
    channel: u16,
    last: u64,
    multiple: bool,
}

impl Answer {
    pub(crate) fn reply(request: MethodId, write: impl FnOnce(&mut BytesMut)) -> Self {
        let mut frame = BytesMut::new();
        write(&mut frame);
        Self::Reply(request, frame[..].into())
    }
}

impl Answers {
    /// The ticket for the next [`Self::owe`], for a request that may yet be refused.
    pub(crate) fn next_confirm_id(&self) -> ConfirmId {
        self.owed.next_id()
    }

    pub(crate) fn owe(&mut self, channel: u16, answer: Answer) -> ConfirmId {
        self.owed.push((channel, answer))
    }

    pub(crate) fn take(&mut self, confirm_id: ConfirmId) -> (u16, Answer) {
        self.owed.pop(confirm_id)
    }

    /// Whether the next answer is the reply to a request on this channel. A request that changes
    /// something waits for all earlier answers, so its reply is the next until it has gone out.
    pub(crate) fn is_replying_on(&self, channel: u16) -> bool {
        matches!(self.owed.oldest(), Some((owed_to, Answer::Reply(..))) if *owed_to == channel)
    }

    /// Nothing may follow a channel's close.
    pub(crate) fn forget(&mut self, channel: u16) {
        for (_, answer) in self.owed.iter_mut().filter(|(owed_to, _)| *owed_to == channel) {
            *answer = Answer::Nothing;
        }
    }

    pub(crate) fn confirm(&mut self, out: &mut BytesMut, channel: u16, number: u64) {
        match &mut self.gathered {
            Some(confirms) if confirms.channel == channel => {
                (confirms.last, confirms.multiple) = (number, true)
            }
            _ => {
                self.put_confirms(out);
                self.gathered = Some(Confirms { channel, last: number, multiple: false });
            }
        }
    }

    pub(crate) fn put_confirms(&mut self, out: &mut BytesMut) {
        if let Some(Confirms { channel, last, multiple }) = self.gathered.take() {
            Method::BasicAck { tag: last, multiple }.put(out, channel);
        }
    }
}
