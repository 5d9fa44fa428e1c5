//! SEND.

use belfry_codec::stomp::{Command, Frame};
use belfry_dialect::stomp::{Intake, Sending};
use belfry_message::{Address, Draft};
use belfry_session::{SendOptions, Ticket};
use bytes::Bytes;

use crate::conversation::Conversation;
use crate::destination::{self, PrivateName, Routing};
use crate::refusal::Refusal;

/// What one SEND leaves for the next.
#[derive(Default)]
pub(crate) struct Sender {
    intake: Intake,
    target: Target,
}

/// The last destination, which is nearly always the next one too.
#[derive(Default)]
struct Target {
    line: Vec<u8>,
    routing: Option<Routing>,
    addresses: Vec<Address>,
}

impl Conversation {
    pub(crate) fn send(&mut self, frame: &Frame, ticket: Option<Ticket>) -> Result<(), Refusal> {
        let mut sender = std::mem::take(&mut self.sender);
        let result = self.send_with(&mut sender, frame, ticket);
        self.sender = sender;
        result
    }

    fn send_with(
        &mut self,
        sender: &mut Sender,
        frame: &Frame,
        ticket: Option<Ticket>,
    ) -> Result<(), Refusal> {
        let sending = sender.intake.read(frame.headers());
        let transaction = self.transaction(sending.transaction)?;
        let draft =
            self.aim(&sending, &mut sender.target).and_then(|()| self.draft(sending, frame.body.clone()));
        let draft = draft.inspect_err(|refusal| self.doom(transaction, refusal))?;
        let options = SendOptions { ticket, transaction, ..SendOptions::default() };
        self.session.send(&sender.target.addresses, draft, options)?;
        Ok(())
    }

    fn aim(&mut self, sending: &Sending<'_>, target: &mut Target) -> Result<(), Refusal> {
        let header = sending.destination.ok_or(Refusal::MissingHeader(Command::Send, "destination"))?;
        let routing = sending.destination_type.map(Routing::parse).transpose()?;
        if header.line() != target.line || routing != target.routing {
            let mut addresses = self.addresses(destination::parse(&header.value(), routing)?)?;
            // An exchange's key is only a key, even on `amq.topic`.
            if let [address] = &mut addresses[..]
                && !header.value().starts_with("/exchange/")
                && let Some((_, queue)) = destination::qualified_queue(address)?
            {
                *address = Address::Queue(queue);
            }
            *target = Target { line: header.line().to_vec(), routing, addresses };
        }
        Ok(())
    }

    fn draft(&mut self, sending: Sending<'_>, body: Bytes) -> Result<Draft, Refusal> {
        let private =
            sending.reply_to.map(|header| PrivateName::parse(&header.value())).transpose()?.flatten();
        let reply_to = private.map(|name| self.reply_address(&name)).transpose()?;
        Ok(sending.into_draft(body, reply_to.as_ref())?)
    }
}
