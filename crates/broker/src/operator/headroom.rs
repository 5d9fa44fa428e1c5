//! The room for what an operator adds. An operator never pushes other messages out, whatever the
//! queue does to senders, and never takes the disk past its watermark.

use belfry_message::Message;

use crate::arrivals::Placement;
use crate::queue::Room;
use crate::{Action, Broker, QueueRef, Refusal, RefusalKind, Shortage};

/// What one visit may add. It is measured beforehand, because a visit holds its own queue's lock
/// and so can ask no other.
pub(crate) struct Headroom {
    lacks_disk: bool,
    target: Option<TargetRoom>,
}

struct TargetRoom {
    queue: QueueRef,
    messages: u64,
    body_bytes: u64,
}

impl Headroom {
    pub(crate) fn check_disk(&self) -> Result<(), Refusal> {
        if self.lacks_disk {
            let text = format_args!("{}: only deleting and purging go on", Shortage::Disk.reason());
            return Err(Refusal::new(RefusalKind::Full, text));
        }
        Ok(())
    }

    /// Counts one message against the queue of a move, and gives that queue.
    pub(crate) fn take(&mut self, message: &Message) -> Result<QueueRef, Refusal> {
        let room = self.target.as_mut().expect("a move's queue is found before its visit");
        let bytes = message.content.body.len() as u64;
        if room.messages == 0 || room.body_bytes < bytes {
            return Err(full(&room.queue));
        }
        room.messages -= 1;
        room.body_bytes -= bytes;
        Ok(room.queue.clone())
    }
}

impl Broker {
    pub(super) fn headroom_for(&self, action: &Action) -> Result<Headroom, Refusal> {
        let mut target = None;
        if let Action::Move(name) = action {
            let queue = self.move_target(name)?;
            let (messages, body_bytes) = queue.lock().room();
            target = Some(TargetRoom { queue, messages, body_bytes });
        }
        Ok(Headroom { lacks_disk: self.config.resources.lacks_disk(), target })
    }

    /// A move makes no queue, because a misspelt name would hide the messages from their consumers.
    pub fn check_move_target(&self, name: &str) -> Result<(), Refusal> {
        self.move_target(name).map(drop)
    }

    fn move_target(&self, name: &str) -> Result<QueueRef, Refusal> {
        self.queue_named(name).ok_or_else(|| {
            let text = format_args!("no {} to move to: create it first", self.describe("queue", name));
            Refusal::new(RefusalKind::NotFound, text)
        })
    }
}

/// The check that counts, made as the move is written: senders may have filled the queue since.
pub(super) fn set_room_aside(placement: &mut Placement) -> Result<(), Refusal> {
    let mut state = placement.queue.lock();
    if let Room::Lacking(_) = state.room_for(placement.message.content.body.len() as u64) {
        return Err(full(&placement.queue));
    }
    state.promise(&placement.message);
    placement.promised = true;
    Ok(())
}

fn full(queue: &QueueRef) -> Refusal {
    Refusal::new(RefusalKind::Full, format_args!("queue '{}' is full", queue.name()))
}
