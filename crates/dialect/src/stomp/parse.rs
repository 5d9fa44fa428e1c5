//! From a SEND frame to a draft.

use std::borrow::Cow;

use belfry_codec::stomp::{Header, Headers, write_stored_header};
use belfry_message::{Address, Content, ControlHeaders, Dialect, Draft, Expiry, Fingerprint, Timestamp};
use bytes::{Bytes, BytesMut};
use memchr::memchr;
use rustc_hash::FxHashSet;

use super::{BadHeader, QueueHeaders, could_pose_as_reserved, parse_duration, parse_flag, parse_number};
use crate::EARLIEST_EXPIRY;

/// Parses the headers of SEND frames. A connection keeps one, so that its buffers are reused.
#[derive(Debug, Default)]
pub struct SendParser {
    head: BytesMut,
    names: FxHashSet<Fingerprint>,
}

/// A SEND whose headers have been sorted. Their values are checked by [`Self::into_draft`].
#[derive(Debug)]
pub struct ParsedSend<'a> {
    pub destination: Option<Header<'a>>,
    /// Artemis's `ANYCAST` or `MULTICAST`.
    pub destination_type: Option<Header<'a>>,
    pub transaction: Option<Header<'a>>,
    pub reply_to: Option<Header<'a>>,
    /// Some of its headers are [`QueueHeaders`], or may be misspellings of them.
    may_describe_queue: bool,
    /// It has headers that only a MESSAGE has, so it passes on a message that its sender received.
    is_relayed: bool,
    fields: StandardHeaders<'a>,
    control_headers: ControlHeaders,
    head: &'a mut BytesMut,
}

/// The headers of a SEND that set the envelope, or that are stored under a standard name.
#[derive(Debug, Default)]
struct StandardHeaders<'a> {
    persistent: Option<Header<'a>>,
    priority: Option<Header<'a>>,
    expires: Option<Header<'a>>,
    expiration: Option<Header<'a>>,
    timestamp: Option<Header<'a>>,
    correlation_id: Option<Header<'a>>,
    subject: Option<Header<'a>>,
    group: Option<Header<'a>>,
    group_sequence: Option<Header<'a>>,
    content_length: Option<Header<'a>>,
    body_type: Option<Header<'a>>,
}

impl SendParser {
    /// Sorts the headers of a SEND. Where a header is repeated, also under another name, the first counts.
    #[inline]
    pub fn read<'a>(&'a mut self, headers: Headers<'a>) -> ParsedSend<'a> {
        self.head.clear();
        self.names.clear();
        let mut send = ParsedSend {
            destination: None,
            destination_type: None,
            transaction: None,
            reply_to: None,
            may_describe_queue: false,
            is_relayed: false,
            fields: StandardHeaders::default(),
            control_headers: ControlHeaders::default(),
            head: &mut self.head,
        };
        for header in headers {
            let field = match header.escaped_name() {
                b"destination" => &mut send.destination,
                b"destination-type" => &mut send.destination_type,
                b"transaction" => &mut send.transaction,
                b"reply-to" | b"JMSReplyTo" => &mut send.reply_to,
                b"persistent" | b"JMSDeliveryMode" => &mut send.fields.persistent,
                b"priority" | b"JMSPriority" => &mut send.fields.priority,
                b"expires" | b"JMSExpiration" => &mut send.fields.expires,
                b"expiration" => &mut send.fields.expiration,
                b"timestamp" | b"JMSTimestamp" => &mut send.fields.timestamp,
                b"correlation-id" | b"JMSCorrelationID" => &mut send.fields.correlation_id,
                b"type" | b"JMSType" => &mut send.fields.subject,
                b"JMSXGroupID" => &mut send.fields.group,
                b"JMSXGroupSeq" => &mut send.fields.group_sequence,
                b"content-length" => &mut send.fields.content_length,
                b"amq-msg-type" => &mut send.fields.body_type,
                b"message-id" | b"subscription" | b"JMSXDeliveryCount" => {
                    send.is_relayed = true;
                    continue;
                }
                // A padded name would escape the check of rights, yet a consumer that trims names would obey it.
                name if name.trim_ascii() == b"reply-to" => continue,
                name => {
                    if !could_pose_as_reserved(name, header.escaped_value())
                        && self.names.insert(Fingerprint::of(name))
                    {
                        send.head.extend_from_slice(header.line());
                        send.may_describe_queue |= QueueHeaders::resembles(name);
                        if ControlHeaders::includes(name) {
                            send.control_headers.push(&header.name(), header.value().into_owned().into());
                        }
                    }
                    continue;
                }
            };
            field.get_or_insert(header);
        }
        send
    }
}

impl ParsedSend<'_> {
    /// Whether to look for [`QueueHeaders`]. In a relayed message they are the first sender's data, and
    /// must not declare a queue.
    pub fn may_describe_queue(&self) -> bool {
        self.may_describe_queue && !self.is_relayed
    }

    /// Drops the [`QueueHeaders`] from the message, once they have declared its queue.
    pub fn remove_queue_headers(&mut self) {
        let lines = self.head.split();
        for header in Headers::stored(&lines).filter(|header| !QueueHeaders::includes(header.escaped_name()))
        {
            self.head.extend_from_slice(header.line());
        }
    }

    /// Checks the headers and makes the draft. `reply_to` replaces a `reply-to` that is private to the
    /// sender's connection, such as `/temp-queue/a`.
    #[inline]
    pub fn into_draft(self, body: Bytes, reply_to: Option<&Address>) -> Result<Draft, BadHeader> {
        let Self { fields, control_headers, head, .. } = self;
        let persistent = fields.persistent.map_or(Ok(true), parse_persistence)?;
        let priority = fields.priority.map(|header| parse_number::<u64>(header, "a number from 0 to 255"));
        let priority = priority.transpose()?.map(|priority| u8::try_from(priority).unwrap_or(u8::MAX));
        let sent_at = parse_time(fields.timestamp)?;
        let time_to_live = fields.expiration.map(parse_duration);
        let expiry = match (parse_expiry(fields.expires)?, time_to_live.transpose()?) {
            (Some(deadline), _) => Expiry::At { deadline, sent_at },
            (None, Some(time)) => Expiry::After(time),
            (None, None) => Expiry::Never,
        };
        if let Some(header) = fields.group_sequence {
            parse_number::<i32>(header, "a 32-bit number")?;
        }
        let group = fields.group.map(Header::value).filter(|group| !group.is_empty());

        let reply_to = match reply_to {
            Some(address) => Some(Cow::Owned(address.to_string())),
            None => self.reply_to.map(Header::value),
        };
        if let Some(reply_to) = reply_to {
            write_stored_header("reply-to", &reply_to, head);
        }
        for (name, header) in [
            ("correlation-id:", fields.correlation_id),
            ("type:", fields.subject),
            ("JMSXGroupID:", fields.group),
            ("JMSXGroupSeq:", fields.group_sequence),
            ("expiration:", fields.expiration),
        ] {
            if let Some(header) = header {
                store(name, header.escaped_value(), head);
            }
        }
        fields.store_body_type(&body, head)?;
        if let Some(time) = sent_at {
            store("timestamp:", itoa::Buffer::new().format(time.as_millis()).as_bytes(), head);
        }
        Ok(Draft {
            persistent,
            priority,
            expiry,
            group: group.map(|group| Fingerprint::of(group.as_bytes())),
            control_headers,
            content: Content::new(Dialect::Stomp, head, body),
        })
    }
}

impl StandardHeaders<'_> {
    /// As in ActiveMQ, a body that came with `content-length` is bytes unless it is said to be text.
    fn store_body_type(&self, body: &[u8], head: &mut BytesMut) -> Result<(), BadHeader> {
        let has_length = match self.body_type {
            None => self.content_length.is_some(),
            Some(header) if header.escaped_value().eq_ignore_ascii_case(b"bytes") => true,
            Some(header) if header.escaped_value().eq_ignore_ascii_case(b"text") => {
                let has_nul = memchr(0, body).is_some();
                if has_nul {
                    store("amq-msg-type:", b"text", head);
                }
                has_nul
            }
            Some(header) => return Err(BadHeader::new(header, "text or bytes")),
        };
        if has_length {
            store("content-length:", itoa::Buffer::new().format(body.len()).as_bytes(), head);
        }
        Ok(())
    }
}

#[inline(always)]
fn store(name_and_colon: &str, escaped_value: &[u8], head: &mut BytesMut) {
    head.extend_from_slice(name_and_colon.as_bytes());
    head.extend_from_slice(escaped_value);
    head.extend_from_slice(b"\n");
}

fn parse_persistence(header: Header<'_>) -> Result<bool, BadHeader> {
    match (header.escaped_name(), header.escaped_value()) {
        (b"JMSDeliveryMode", b"PERSISTENT" | b"2") => Ok(true),
        (b"JMSDeliveryMode", b"NON_PERSISTENT" | b"1") => Ok(false),
        (b"JMSDeliveryMode", _) => {
            parse_flag(header).map_err(|_| BadHeader::new(header, "PERSISTENT or NON_PERSISTENT"))
        }
        _ => parse_flag(header),
    }
}

fn parse_expiry(header: Option<Header<'_>>) -> Result<Option<Timestamp>, BadHeader> {
    match (header, parse_time(header)?) {
        (Some(header), Some(deadline)) if deadline < EARLIEST_EXPIRY => Err(BadHeader::new(
            header,
            "a time in milliseconds since 1970 (for a time to live, use expiration)",
        )),
        (_, deadline) => Ok(deadline),
    }
}

/// In JMS a time of 0 is no time.
fn parse_time(header: Option<Header<'_>>) -> Result<Option<Timestamp>, BadHeader> {
    let millis =
        header.map(|header| parse_number(header, "a time in milliseconds since 1970")).transpose()?;
    Ok(millis.filter(|&millis| millis != 0).map(Timestamp::from_millis))
}
