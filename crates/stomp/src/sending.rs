//! SEND.

use belfry_codec::stomp::{Command, Frame};
use belfry_dialect::stomp::{Intake, QueueHeaders, Sending};
use belfry_message::{Address, Draft};
use belfry_session::{ConfirmId, Pattern, SendOptions};
use bytes::Bytes;

use crate::conversation::Conversation;
use crate::declaring::declarations;
use crate::destination::{self, Part, PrivateName, Routing};
use crate::refusal::Refusal;
use crate::unsupported;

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
    /// The parts that no send makes, and that may have been deleted since the last.
    must_exist: Vec<Part>,
    /// What its queues were last declared with.
    declared: QueueHeaders,
}

impl Conversation {
    pub(crate) fn send(&mut self, frame: &Frame, confirm_id: Option<ConfirmId>) -> Result<(), Refusal> {
        let mut sender = std::mem::take(&mut self.sender);
        let result = self.send_with(&mut sender, frame, confirm_id);
        self.sender = sender;
        result
    }

    fn send_with(
        &mut self,
        sender: &mut Sender,
        frame: &Frame,
        confirm_id: Option<ConfirmId>,
    ) -> Result<(), Refusal> {
        let sending = sender.intake.read(frame.headers());
        let transaction = self.transaction(sending.transaction)?;
        let draft = self.prepare(frame, sending, &mut sender.target);
        let draft = draft.inspect_err(|refusal| self.mark_rollback_only(transaction, refusal))?;
        let options = SendOptions { confirm_id, transaction, ..SendOptions::default() };
        self.session.send(&sender.target.addresses, draft, options)?;
        Ok(())
    }

    fn prepare(
        &mut self,
        frame: &Frame,
        mut sending: Sending<'_>,
        target: &mut Target,
    ) -> Result<Draft, Refusal> {
        self.aim(&sending, target)?;
        // On the way to a topic or to `/amq/queue/`, such headers are the application's own.
        let declares = sending.may_describe_queue()
            && !matches!(target.must_exist[..], [Part::Existing(_)])
            && target.addresses.iter().any(|address| matches!(address, Address::Queue(_)));
        if declares {
            unsupported::check_send(frame)?;
            sending.remove_queue_headers();
        }
        let draft = self.draft(sending, frame.body.clone())?;
        if declares {
            self.declare(QueueHeaders::read(frame.headers())?, target)?;
        }
        Ok(draft)
    }

    /// Clients repeat the headers on every SEND, and a declaration would end the batch each time.
    fn declare(&mut self, headers: QueueHeaders, target: &mut Target) -> Result<(), Refusal> {
        let is_gone =
            |address: &Address| matches!(address, Address::Queue(name) if self.session.lacks_queue(name));
        if headers != target.declared || target.addresses.iter().any(is_gone) {
            target.addresses.iter().try_for_each(|address| self.session.check_destination(address))?;
            for queue in declarations(&target.addresses, &headers)? {
                self.session.declare_queue(queue)?;
            }
            target.declared = headers;
        }
        Ok(())
    }

    fn aim(&mut self, sending: &Sending<'_>, target: &mut Target) -> Result<(), Refusal> {
        let header = sending.destination.ok_or(Refusal::MissingHeader(Command::Send, "destination"))?;
        let routing = sending.destination_type.map(Routing::parse).transpose()?;
        if header.line() != target.line || routing != target.routing {
            // The options are for consumers. Programs use one destination in both directions.
            let (parts, _) = destination::parse(&header.value(), routing)?;
            let mut addresses = self.addresses(&parts)?;
            // An exchange's key is only a key, even on `amq.topic`.
            if let [address] = &mut addresses[..]
                && !header.value().starts_with("/exchange/")
                && let Some((_, queue)) = destination::qualified_queue(address)?
            {
                *address = Address::Queue(queue);
            }
            let must_exist = parts.into_iter().filter_map(not_made_by_send).collect();
            let (line, declared) = (header.line().to_vec(), QueueHeaders::default());
            *target = Target { line, routing, addresses, must_exist, declared };
        }
        target.must_exist.iter().try_for_each(|part| part.check_exists(&self.session))
    }

    fn draft(&mut self, sending: Sending<'_>, body: Bytes) -> Result<Draft, Refusal> {
        let private =
            sending.reply_to.map(|header| PrivateName::parse(&header.value())).transpose()?.flatten();
        let reply_to = private.map(|name| self.reply_address(&name)).transpose()?;
        Ok(sending.into_draft(body, reply_to.as_ref())?)
    }
}

/// The part, if it names a queue that a SEND must not make.
fn not_made_by_send(part: Part) -> Option<Part> {
    match part {
        Part::Address(Address::Queue(name)) if Pattern::new(name.clone()).has_wildcards() => {
            Some(Part::Wildcard(name))
        }
        Part::Address(_) | Part::Private(_) => None,
        part => Some(part),
    }
}
