//! An operator who does random things to the queue `tended` and its dead letters.

use std::sync::mpsc::{Receiver, Sender, channel};

use belfry_message::Message;
use belfry_vhost::operator::{MessageFilter, MessageKey, MessageScan, MessageState, ScanAction, ScanPage};
use fastrand::Rng;

use super::world::World;

const QUEUES: [&str; 2] = ["tended", "DLQ.tended"];

/// A message and its queue.
type Seen = (&'static str, MessageKey);

/// The simulated operator.
pub(super) struct Operator {
    seen: (Sender<Seen>, Receiver<Seen>),
}

impl Default for Operator {
    fn default() -> Self {
        Self { seen: channel() }
    }
}

fn page(state: Option<MessageState>, limit: usize) -> MessageFilter {
    MessageFilter::Page { state, selector: None, from: None, limit }
}

impl Operator {
    pub(super) fn act(&self, world: &World, rng: &mut Rng) {
        let size = rng.choice([8, 70_000]).unwrap();
        let resize = move |message: &Message| {
            let (mut edited, mut body) = (message.clone(), message.content.body.to_vec());
            body.resize(size, 0);
            edited.content.body = body.into();
            Ok(edited)
        };
        let mut queue = rng.choice(QUEUES).unwrap();
        let (which, action) = match rng.u32(..20) {
            0 => return world.vhost.operator().purge_any_queue(queue, world.now, Box::new(drop)),
            1 => {
                return world.vhost.operator().set_paused(
                    queue,
                    rng.u32(..3) == 0,
                    world.now,
                    Box::new(drop),
                );
            }
            2..4 => (page(None, 1), ScanAction::Delete),
            4..10 => (page(None, rng.usize(1..4)), ScanAction::Hold),
            10..13 => (
                page(rng.choice([None, Some(MessageState::Held), Some(MessageState::Retrying)]).unwrap(), 2),
                ScanAction::Retry,
            ),
            _ => match self.seen.1.try_recv() {
                Ok((seen_in, key)) => {
                    queue = seen_in;
                    (MessageFilter::One(key), ScanAction::Edit(Box::new(resize)))
                }
                Err(_) => (page(None, 3), ScanAction::Read),
            },
        };
        let (seen, visit) = (self.seen.0.clone(), MessageScan { which, action, who: "operator".into() });
        let set_connector_state = move |visited: Result<ScanPage, _>| {
            visited
                .into_iter()
                .flat_map(|visited| visited.messages)
                .for_each(|message| seen.send((queue, message.key)).unwrap());
        };
        world.vhost.operator().scan_messages(queue, visit, world.now, Box::new(set_connector_state));
    }

    pub(super) fn let_everything_go(world: &World) {
        for queue in QUEUES {
            world.vhost.operator().set_paused(queue, false, world.now, Box::new(drop));
            let visit = MessageScan {
                which: page(Some(MessageState::Held), 1000),
                action: ScanAction::Retry,
                who: "operator".into(),
            };
            world.vhost.operator().scan_messages(queue, visit, world.now, Box::new(drop));
        }
    }
}
