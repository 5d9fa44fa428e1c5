//! The frames that a subscription gets: MESSAGE, the end of a browse, and the ERROR if the broker ends it.

use belfry_codec::stomp::{Command, FRAME_END, HeadWriter, Version};
use belfry_dialect::stomp::write_message;
use belfry_session::{ConsumerId, Delivery};
use belfry_transport::Output;

use crate::open_connection::OpenConnection;
use crate::replies::write_error;
use crate::subscribe_headers::AckMode;

/// The `message-id` of the frame that ends a browse.
pub(crate) const END_OF_BROWSE: &str = "0";

impl OpenConnection {
    pub(crate) fn deliver(&mut self, delivery: &Delivery, out: &mut Output) {
        let subscription =
            self.subscriptions.get(delivery.id.consumer).expect("only a subscription gets deliveries");
        let mut head = HeadWriter::new(out, Command::Message, self.version);
        if let Some(id) = &subscription.id {
            head.field("subscription", &[id]);
        }
        let awaits_ack = subscription.ack != AckMode::Auto;
        if awaits_ack && self.version == Version::V1_2 {
            head.numbers("ack", [("", delivery.id.consumer.0), ("-", delivery.id.number)]);
        }
        let body =
            write_message(&mut head, &delivery.message, delivery.attempt, &self.temporaries, |senders_id| {
                awaits_ack.then(|| self.message_ids.add(delivery, senders_id, &self.session))?
            });
        out.put_body(&body);
        out.extend_from_slice(FRAME_END);
        self.has_unwritten_auto_ack |= !awaits_ack;
    }

    pub(crate) fn end_browse(&self, consumer: ConsumerId, out: &mut Output) {
        let Some(subscription) = self.subscriptions.get(consumer) else { return };
        let mut head = HeadWriter::new(out, Command::Message, self.version);
        if let Some(id) = &subscription.id {
            head.field("subscription", &[id]);
        }
        if subscription.ack != AckMode::Auto && self.version == Version::V1_2 {
            head.field("ack", &[END_OF_BROWSE]);
        }
        head.field("destination", &[&subscription.destination]).field("message-id", &[END_OF_BROWSE]);
        head.field("browser", &["end"]).end_frame();
    }

    /// The subscription keeps its id until the client unsubscribes, so that doing so is no error.
    pub(crate) fn report_consumer_ended(
        &self,
        consumer: ConsumerId,
        reason: &belfry_session::Refusal,
        out: &mut Output,
    ) {
        let Some(subscription) = self.subscriptions.get(consumer) else { return };
        let message = format!("the subscription to {} has ended: {reason}", subscription.destination);
        write_error(&message, self.version, out, |head| {
            _ = head.field("subscription", &[subscription.key()])
        });
    }
}
