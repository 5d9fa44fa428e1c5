use std::sync::Arc;
use std::time::Duration;

use belfry_codec::amqp091::{
    Frame, FrameDecoder, FrameKind, HEARTBEAT, Method, PROTOCOL_HEADER, is_protocol_header,
};
use belfry_message::Now;
use belfry_node::{Credentials, Node};
use belfry_session::{Access, Event, Refusal, Session};
use belfry_transport::{CloseCause, Closed, Heartbeats, Output, Protocol};
use bytes::{Buf, BytesMut};
use tokio_util::codec::Decoder;

use crate::client::Client;
use crate::fault::{Code, Fault};
use crate::handshake::Handshake;
use crate::open::{Flow, Open};

/// How many heartbeat intervals a client may be silent for.
const MISSED_HEARTBEATS: u32 = 3;

/// One AMQP 0-9-1 connection, from its protocol header on, for [`belfry_transport::serve`].
pub struct Amqp091 {
    node: Arc<Node>,
    has_greeted: bool,
    handshake: Handshake,
    open: Option<Open>,
    /// Why Belfry closes the connection, for the farewell.
    fault: Option<Fault>,
}

impl Amqp091 {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, has_greeted: false, handshake: Handshake::new(), open: None, fault: None }
    }

    fn greet(&mut self, input: &mut BytesMut, out: &mut Output) -> Result<bool, Closed> {
        let Some(header) = input.get(..PROTOCOL_HEADER.len()) else { return Ok(false) };
        if !is_protocol_header(header) {
            out.extend_from_slice(&PROTOCOL_HEADER);
            return Err(Closed::Fault(format!("\"{}\" is not AMQP 0-9-1's header", header.escape_ascii())));
        }
        input.advance(PROTOCOL_HEADER.len());
        Handshake::greet(&self.node.identity, out);
        self.has_greeted = true;
        Ok(true)
    }

    fn next_frame(&mut self, input: &mut BytesMut, out: &mut Output, now: Now) -> Result<Flow, Fault> {
        let mut decoder = FrameDecoder::new(self.handshake.terms.frame_max);
        match &mut self.open {
            Some(open) => open.receive(|| Ok(decoder.decode(input)?), out),
            None if self.handshake.login.is_some() => Ok(Flow::Wait),
            None => decoder.decode(input)?.map_or(Ok(Flow::Wait), |frame| self.shake_hands(&frame, out, now)),
        }
    }

    fn shake_hands(&mut self, frame: &Frame, out: &mut Output, now: Now) -> Result<Flow, Fault> {
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return Ok(Flow::Continue),
            (FrameKind::Method, 0) => Method::parse(&frame.payload)?,
            _ => return Err(Code::ChannelError.because("a channel is used before the connection is open")),
        };
        if let Method::ConnectionClose { .. } = method {
            return Ok(Flow::Close);
        }
        let id = method.id();
        if let Some(session) =
            self.handshake.step(method, &self.node, out, now).map_err(|fault| fault.during(id))?
        {
            self.open = Some(Open::new(Client::new(session, self.handshake.terms.clone(), self.node.limits)));
        }
        Ok(Flow::Continue)
    }
}

impl Protocol for Amqp091 {
    const NAME: &'static str = "amqp091";

    fn session(&mut self) -> Option<&mut Session> {
        self.open.as_mut().map(Open::session)
    }

    fn connection_name(&self) -> Option<&str> {
        self.handshake.terms.connection_name.as_deref()
    }

    fn receive(&mut self, input: &mut BytesMut, out: &mut Output, now: Now) -> Result<bool, Closed> {
        if !self.has_greeted {
            return self.greet(input, out);
        }
        match self.next_frame(input, out, now) {
            Ok(Flow::Continue) => Ok(true),
            Ok(Flow::Wait) => Ok(false),
            Ok(Flow::Close) => Err(Closed::Normal("the client closed the connection".to_owned())),
            Err(fault) => Err(Closed::Fault(self.fault.insert(fault).to_string())),
        }
    }

    fn take_login(&mut self) -> Option<Option<Credentials>> {
        self.handshake.login.take()
    }

    fn logged_in(&mut self, access: Result<Access, Refusal>, out: &mut Output, _: Now) -> Result<(), Closed> {
        let access =
            access.map_err(|refusal| Closed::Fault(self.fault.insert(refusal.into()).to_string()))?;
        self.handshake.accept_login(access, out);
        Ok(())
    }

    fn half_received(&self) -> usize {
        self.open.as_ref().map_or(0, Open::half_received)
    }

    fn handle(&mut self, event: Event, out: &mut Output) -> Result<(), Closed> {
        let Some(open) = &mut self.open else { return Ok(()) };
        open.handle(event, out).map_err(|fault| Closed::Fault(self.fault.get_or_insert(fault).to_string()))
    }

    fn end_round(&mut self, out: &mut Output) -> Result<(), Closed> {
        if let Some(open) = &mut self.open {
            open.end_round(out);
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.handshake.login.is_some() || self.open.as_ref().is_some_and(Open::is_waiting)
    }

    fn heartbeats(&self) -> Heartbeats {
        let interval = Duration::from_secs(self.handshake.terms.heartbeat_seconds.into());
        let interval = Some(interval).filter(|interval| !interval.is_zero());
        Heartbeats {
            send_after: interval.map(|interval| interval / 2),
            give_up_after: interval.map(|interval| interval * MISSED_HEARTBEATS),
        }
    }

    fn put_heartbeat(&mut self, out: &mut Output) {
        out.extend_from_slice(&HEARTBEAT);
    }

    fn put_close(&mut self, ending: &CloseCause, out: &mut Output) {
        match (ending, &self.fault) {
            // A publish that was refused because the connection ends is not why it ends.
            (CloseCause::Shutdown | CloseCause::Evicted(_) | CloseCause::Forced(_), _)
                if self.has_greeted =>
            {
                Code::ConnectionForced.because(ending).put_close(out, 0);
            }
            (_, Some(fault))
                if fault.code == Code::AccessRefused && !self.handshake.terms.hears_of_failed_login => {}
            (_, Some(fault)) => fault.put_close(out, 0),
            (CloseCause::Closed(Closed::Normal(_)), _) => Method::ConnectionCloseOk.put(out, 0),
            _ => {}
        }
    }
}
