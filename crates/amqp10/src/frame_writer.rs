//! Writing frames within the client's frame size, and batching `accepted` dispositions.

use belfry_codec::amqp10::{DeliveryState, Disposition, Encode, Error, Role, write_frame};
use belfry_transport::Output;

use crate::fault::{Condition, Fault, ScopedFault, truncated};

/// The bytes that a frame needs in addition to an error's description.
const ERROR_FRAME_OVERHEAD: usize = 256;

/// Writes every frame of a connection except transfers.
pub(crate) struct FrameWriter {
    pub max_frame_size: u32,
    /// Consecutive deliveries of one channel that are accepted, and will be in one disposition.
    accepted: Option<AcceptedRange>,
}

/// A range of accepted delivery ids on one channel.
struct AcceptedRange {
    channel: u16,
    first: u32,
    last: u32,
}

impl FrameWriter {
    pub(crate) fn new(max_frame_size: u32) -> Self {
        Self { max_frame_size, accepted: None }
    }

    /// Writes a frame that holds no text of the client's, and so fits the smallest frame size.
    pub(crate) fn put(&mut self, channel: u16, performative: &impl Encode, out: &mut Output) {
        self.flush(out);
        write_frame(channel, performative, out);
    }

    /// Writes a frame that repeats the client's text. If it is too large, the connection ends.
    pub(crate) fn put_if_it_fits(
        &mut self,
        channel: u16,
        performative: &impl Encode,
        out: &mut Output,
    ) -> Result<(), ScopedFault> {
        self.flush(out);
        let start = out.len();
        write_frame(channel, performative, out);
        let size = out.len() - start;
        if size <= self.max_frame_size as usize {
            return Ok(());
        }
        out.truncate(start);
        let text = format_args!(
            "an answer needs a frame of {size} bytes, and the client takes {}",
            self.max_frame_size
        );
        Err(Condition::FrameSizeTooSmall.because(text).ends_connection())
    }

    /// Settles one of the client's deliveries.
    pub(crate) fn settle(&mut self, channel: u16, id: u32, state: DeliveryState, out: &mut Output) {
        match (&state, &mut self.accepted) {
            // A range stops where the ids wrap around, because some clients mishandle that.
            (DeliveryState::Accepted(_), Some(range))
                if range.channel == channel && range.last.checked_add(1) == Some(id) =>
            {
                range.last = id;
            }
            (DeliveryState::Accepted(_), _) => {
                self.flush(out);
                self.accepted = Some(AcceptedRange { channel, first: id, last: id });
            }
            _ => self.put(channel, &settled_disposition(Role::Receiver, id, id, Some(state)), out),
        }
    }

    /// Writes the batched `accepted` disposition, if there is one.
    pub(crate) fn flush(&mut self, out: &mut Output) {
        if let Some(AcceptedRange { channel, first, last }) = self.accepted.take() {
            write_frame(
                channel,
                &settled_disposition(Role::Receiver, first, last, Some(DeliveryState::ACCEPTED)),
                out,
            );
        }
    }

    /// Converts a fault to an AMQP error, with its description cut to fit a frame.
    pub(crate) fn error(&self, fault: Fault) -> Option<Box<Error>> {
        let room = self.max_frame_size as usize - ERROR_FRAME_OVERHEAD;
        let description = Some(truncated(fault.description, room));
        Some(Box::new(Error { condition: fault.condition.symbol().into(), description, info: fault.info }))
    }
}

pub(crate) fn settled_disposition(
    role: Role,
    first: u32,
    last: u32,
    state: Option<DeliveryState>,
) -> Disposition {
    Disposition { role, first, last: (last != first).then_some(last), settled: true, state, batchable: false }
}
