//! A connection from its first byte to its last: framing, the handshake and the farewell.

use std::sync::atomic::{AtomicU64, Ordering};

use belfry_codec::stomp::{Command, Fault, Frame, FrameDecoder, HeadWriter, Limits, Version};
use belfry_message::Now;
use belfry_node::{ContestedId, Credentials, Node};
use belfry_session::{Access, Client, Event, RefusalKind, Session};
use belfry_transport::{CloseCause, Closed, Heartbeats, Output, Protocol};
use bytes::BytesMut;
use tokio_util::codec::Decoder;

use crate::conversation::Conversation;
use crate::handshake::{Handshake, HeartBeats};
use crate::refusal::{Refusal, check_length};
use crate::replies::write_error;

static SESSIONS: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Connection<'a> {
    node: &'a Node,
    decoder: FrameDecoder,
    version: Version,
    heart_beats: HeartBeats,
    /// A CONNECT whose login is being checked.
    pending: Option<Frame>,
    /// Once the driver has taken it, the CONNECT is tried once more.
    contested_id: Option<ContestedId>,
    may_retry: bool,
    conversation: Option<Conversation>,
    /// The `receipt` of the frame that ended the connection.
    fatal_receipt: Option<String>,
}

impl<'a> Connection<'a> {
    pub(crate) fn new(node: &'a Node) -> Self {
        let limits = Limits {
            header_bytes: node.limits.max_header_size,
            headers: node.limits.max_headers,
            body_bytes: node.limits.max_message_size,
        };
        Self {
            node,
            decoder: FrameDecoder::new(limits),
            version: Version::V1_0,
            heart_beats: HeartBeats::default(),
            pending: None,
            contested_id: None,
            may_retry: true,
            conversation: None,
            fatal_receipt: None,
        }
    }

    fn connect(&mut self, frame: &Frame, access: Access, out: &mut Output, now: Now) -> Result<(), Refusal> {
        let Handshake { version, heart_beats, host, client_id } = Handshake::read(frame)?;
        let host = host.map(|host| check_length("host", host)).transpose()?;
        let vhost = self.node.resolve_vhost(host.as_deref().unwrap_or_default(), &access)?;
        let id = client_id.map(|id| check_length("client-id", id)).transpose()?;
        let client = Client { id: id.map(Into::into), alone: true, access };
        let wanted = ContestedId::wanted_by(&client, vhost);
        let session = match self.node.open_session(vhost, client, now) {
            Err(refusal) if refusal.kind == RefusalKind::InUse && self.may_retry => {
                (self.contested_id, self.pending, self.may_retry) = (wanted, Some(frame.clone()), false);
                return Ok(());
            }
            opened => opened?,
        };
        (self.version, self.heart_beats) = (version, heart_beats);
        self.decoder.set_version(version);
        self.conversation = Some(Conversation::new(session, version));

        let mut head = HeadWriter::new(out, Command::Connected, version);
        head.field("version", &[version.as_str()]).field("server", &[&self.node.identity.to_string()]);
        head.field("heart-beat", &[&heart_beats.answer()]);
        head.field(
            "session",
            &[&format!("{}-{}", now.wall.as_millis(), SESSIONS.fetch_add(1, Ordering::Relaxed))],
        );
        head.end_frame();
        if let Some(receipt) = frame.header("receipt") {
            HeadWriter::new(out, Command::Receipt, version).field("receipt-id", &[&receipt]).end_frame();
        }
        Ok(())
    }

    fn turn_away(&mut self, frame: &Frame, refusal: &Refusal) -> Closed {
        self.fatal_receipt = frame.header("receipt").map(Into::into);
        Closed::Fault(refusal.to_string())
    }
}

impl Protocol for Connection<'_> {
    const NAME: &'static str = "stomp";

    fn session(&mut self) -> Option<&mut Session> {
        self.conversation.as_mut().map(|conversation| &mut conversation.session)
    }

    fn receive(&mut self, input: &mut BytesMut, _: &mut Output, _: Now) -> Result<bool, Closed> {
        if self.is_waiting() {
            return Ok(false);
        }
        self.conversation.iter_mut().for_each(Conversation::resume);
        let decoded = self.decoder.decode(input).map_err(|error| {
            self.fatal_receipt = error.receipt;
            Closed::Fault(match error.fault {
                // The line may hold a password.
                Fault::MalformedHeader(_) if self.conversation.is_none() => {
                    "a header line of the first frame is not of the form name:value".to_owned()
                }
                fault => fault.to_string(),
            })
        });
        let Some(frame) = decoded? else { return Ok(false) };
        match &mut self.conversation {
            Some(conversation) => conversation.receive(&frame),
            None if matches!(frame.command, Command::Connect | Command::Stomp) => self.pending = Some(frame),
            None => return Err(self.turn_away(&frame, &Refusal::NotConnected(frame.command))),
        }
        Ok(true)
    }

    fn take_login(&mut self) -> Option<Option<Credentials>> {
        let frame = self.pending.as_ref()?;
        let password = frame.header("passcode").unwrap_or_default().into_owned().into();
        Some(frame.header("login").map(|user| Credentials { user: user.into(), password }))
    }

    fn logged_in(
        &mut self,
        access: Result<Access, belfry_session::Refusal>,
        out: &mut Output,
        now: Now,
    ) -> Result<(), Closed> {
        let frame = self.pending.take().expect("a login comes with a CONNECT");
        let connected =
            access.map_err(Refusal::from).and_then(|access| self.connect(&frame, access, out, now));
        connected.map_err(|refusal| self.turn_away(&frame, &refusal))
    }

    fn take_contested_id(&mut self) -> Option<ContestedId> {
        self.contested_id.take()
    }

    fn handle(&mut self, event: Event, out: &mut Output) -> Result<(), Closed> {
        self.conversation.as_mut().map_or(Ok(()), |conversation| conversation.handle(event, out))
    }

    fn end_round(&mut self, _out: &mut Output) -> Result<(), Closed> {
        self.conversation.iter_mut().for_each(Conversation::leave_if_written);
        Ok(())
    }

    fn written(&mut self) {
        self.conversation.iter_mut().for_each(|conversation| conversation.has_unwritten = false);
    }

    fn is_waiting(&self) -> bool {
        self.pending.is_some() || self.conversation.as_ref().is_some_and(Conversation::is_waiting)
    }

    fn heartbeats(&self) -> Heartbeats {
        Heartbeats {
            send_after: self.heart_beats.beat_after(),
            give_up_after: self.heart_beats.give_up_after(),
        }
    }

    fn put_heartbeat(&mut self, out: &mut Output) {
        out.extend_from_slice(b"\n");
    }

    fn put_close(&mut self, ending: &CloseCause, out: &mut Output) {
        // A WebSocket that has failed on too long a message can still be told so.
        if matches!(ending, CloseCause::Closed(Closed::Normal(_)) | CloseCause::HungUp) {
            return;
        }
        write_error(&ending.to_string(), self.version, out, |head| {
            if let Some(receipt) = &self.fatal_receipt {
                head.field("receipt-id", &[receipt]);
            }
            if self.conversation.is_none() {
                head.field("version", &[&Version::ALL.map(Version::as_str).join(",")]);
            }
        });
    }
}
