//! An operator who does random things to the queue `tended` and its dead letters.

use std::sync::mpsc::{Receiver, Sender, channel};

use belfry_broker::{Action, MessageKey, MessageState, Visit, Visited, Which};
use belfry_message::Message;
use fastrand::Rng;

use super::world::World;

const QUEUES: [&str; 2] = ["tended", "DLQ.tended"];

/// A message and its queue.
type Seen = (&'static str, MessageKey);

pub(super) struct Operator {
    seen: (Sender<Seen>, Receiver<Seen>),
}

impl Default for Operator {
    fn default() -> Self {
        Self { seen: channel() }
    }
}

fn page(state: Option<MessageState>, limit: usize) -> Which {
    Which::Page { state, selector: None, from: None, limit }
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
            0 => return world.broker.purge_any_queue(queue, world.now, Box::new(drop)),
            1 => return world.broker.set_paused(queue, rng.u32(..3) == 0, world.now, Box::new(drop)),
            2..4 => (page(None, 1), Action::Delete),
            4..10 => (page(None, rng.usize(1..4)), Action::Hold),
            10..13 => (
                page(rng.choice([None, Some(MessageState::Held), Some(MessageState::Retrying)]).unwrap(), 2),
                Action::Retry,
            ),
            _ => match self.seen.1.try_recv() {
                Ok((seen_in, key)) => {
                    queue = seen_in;
                    (Which::One(key), Action::Edit(Box::new(resize)))
                }
                Err(_) => (page(None, 3), Action::Look),
            },
        };
        let (seen, visit) = (self.seen.0.clone(), Visit { which, action, who: "operator".into() });
        let remember = move |visited: Result<Visited, _>| {
            visited
                .into_iter()
                .flat_map(|visited| visited.messages)
                .for_each(|message| seen.send((queue, message.key)).unwrap());
        };
        world.broker.visit_messages(queue, visit, world.now, Box::new(remember));
    }

    pub(super) fn let_everything_go(world: &World) {
        for queue in QUEUES {
            world.broker.set_paused(queue, false, world.now, Box::new(drop));
            let visit = Visit {
                which: page(Some(MessageState::Held), 1000),
                action: Action::Retry,
                who: "operator".into(),
            };
            world.broker.visit_messages(queue, visit, world.now, Box::new(drop));
        }
    }
}
