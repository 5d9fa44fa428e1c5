//! Writing frames that the client can take.

use belfry_codec::amqp10::{DeliveryState, Disposition, Encode, Error, Role, write_frame};
use belfry_transport::Output;

use crate::fault::{Breach, Condition, Fault, shortened};

/// What a frame needs beside an error's description.
const ERROR_FRAME_OVERHEAD: usize = 256;

pub(crate) struct Wire {
    pub max_frame_size: u32,
    /// Consecutive deliveries of one channel that are accepted, and will be in one disposition.
    accepted: Option<Run>,
}

struct Run {
    channel: u16,
    first: u32,
    last: u32,
}

impl Wire {
    pub(crate) fn new(max_frame_size: u32) -> Self {
        Self { max_frame_size, accepted: None }
    }

    /// For a frame that holds no text of the client's, and so fits the smallest frame size.
    pub(crate) fn put(&mut self, channel: u16, performative: &impl Encode, out: &mut Output) {
        self.flush(out);
        write_frame(channel, performative, out);
    }

    pub(crate) fn put_if_it_fits(
        &mut self,
        channel: u16,
        performative: &impl Encode,
        out: &mut Output,
    ) -> Result<(), Breach> {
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
            // Not every client follows a range across the wrap.
            (DeliveryState::Accepted(_), Some(run))
                if run.channel == channel && run.last.checked_add(1) == Some(id) =>
            {
                run.last = id;
            }
            (DeliveryState::Accepted(_), _) => {
                self.flush(out);
                self.accepted = Some(Run { channel, first: id, last: id });
            }
            _ => self.put(channel, &settlement(Role::Receiver, id, id, Some(state)), out),
        }
    }

    pub(crate) fn flush(&mut self, out: &mut Output) {
        if let Some(Run { channel, first, last }) = self.accepted.take() {
            write_frame(
                channel,
                &settlement(Role::Receiver, first, last, Some(DeliveryState::ACCEPTED)),
                out,
            );
        }
    }

    /// The description is cut to what a frame can hold.
    pub(crate) fn error(&self, fault: Fault) -> Option<Box<Error>> {
        let room = self.max_frame_size as usize - ERROR_FRAME_OVERHEAD;
        let description = Some(shortened(fault.description, room));
        Some(Box::new(Error { condition: fault.condition.symbol().into(), description, info: fault.info }))
    }
}

pub(crate) fn settlement(role: Role, first: u32, last: u32, state: Option<DeliveryState>) -> Disposition {
    Disposition { role, first, last: (last != first).then_some(last), settled: true, state, batchable: false }
}
