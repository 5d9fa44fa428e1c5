use belfry_codec::amqp091::{FRAME_END, body_frames, put_content_header};
use belfry_dialect::Attempt;
use belfry_dialect::amqp091::Rendered;
use belfry_message::Message;
use belfry_node::Limits;
use belfry_session::{ConsumerId, Session};
use belfry_transport::Output;
use bytes::BufMut;
use rustc_hash::FxHashMap;

use crate::answers::Answers;
use crate::consuming::{Consumer, Get};
use crate::handshake::Terms;

/// What a connection's channels share.
pub(crate) struct Client {
    pub(crate) session: Session,
    pub(crate) terms: Terms,
    pub(crate) limits: Limits,
    pub(crate) answers: Answers,
    pub(crate) consumers: FxHashMap<ConsumerId, Consumer>,
    /// No frame is read while a get is under way.
    pub(crate) get: Option<Get>,
    /// How many of the journal's writes, one after the other, the next get must wait for.
    pub(crate) writes_before_get: u8,
    /// The announced sizes of the messages that have not arrived whole.
    pub(crate) half_received_bytes: usize,
}

impl Client {
    pub(crate) fn new(session: Session, terms: Terms, limits: Limits) -> Self {
        let (answers, consumers) = Default::default();
        Self {
            session,
            terms,
            limits,
            answers,
            consumers,
            get: None,
            writes_before_get: 0,
            half_received_bytes: 0,
        }
    }

    /// Writes the frames that follow a deliver, a get-ok or a return.
    pub(crate) fn put_content(&self, out: &mut Output, channel: u16, message: &Message, attempt: Attempt) {
        let Rendered { properties, body } = Rendered::of(message, attempt);
        put_content_header(out, channel, body.len(), &properties);
        for (prefix, part) in body_frames(&body, channel, self.terms.frame_max) {
            out.extend_from_slice(&prefix);
            out.put_slice_of(&body, &part);
            out.put_u8(FRAME_END);
        }
    }
}
