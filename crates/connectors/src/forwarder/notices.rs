//! The messages that a forwarder writes: replies, faults and the news that it has stopped.

use belfry_dialect::{Body, View, jms_id};
use belfry_message::{Address, Draft, Name};
use belfry_session::Refusal;
use bytes::Bytes;

use super::http::Answer;
use super::rules::Verdict;
use super::source::Parcel;
use crate::Context;
use crate::link::draft;
use crate::values::QueueName;

const FORWARDER: &str = "BELFRY_FORWARDER";
pub(super) const LAST_ERROR: &str = "BELFRY_LAST_ERROR";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Notices {
    pub(super) forwarder: Name,
    pub(super) reply_queue: Option<QueueName>,
    pub(super) fault_queue: Option<QueueName>,
    pub(super) deactivate_queue: Option<QueueName>,
}

impl Notices {
    /// Makes the queues now: once a request has been made, it is too late to be refused.
    pub(super) fn prepare(&self, context: &Context) -> Result<(), Refusal> {
        self.reply_queue.iter().chain(&self.fault_queue).try_for_each(|queue| context.make_queue(queue))
    }

    pub(super) fn of_attempt<H>(
        &self,
        parcel: &Parcel<H>,
        answer: &Answer,
        verdict: Verdict,
    ) -> Result<Vec<(Address, Draft)>, Refusal> {
        let is_fault = matches!(verdict, Verdict::Refused(_) | Verdict::Exhausted(_))
            || matches!(answer, Answer::Response(response) if response.soap_fault.is_some());
        let reply =
            self.reply_queue.iter().filter(|_| verdict == Verdict::Delivered).map(|queue| (queue, None));
        let fault =
            self.fault_queue.iter().filter(|_| is_fault).map(|queue| (queue, Some(answer.to_string())));
        reply
            .chain(fault)
            .map(|(queue, error)| Ok((queue.address(), self.echo(parcel, answer, error)?)))
            .collect()
    }

    /// The endpoint's answer as a message.
    fn echo<H>(&self, parcel: &Parcel<H>, answer: &Answer, error: Option<String>) -> Result<Draft, Refusal> {
        // As JMS responders do: the request's own correlation id, or else its message id.
        let view = View::of(&parcel.message);
        let correlation_id = view.correlation_id.or(view.message_id).map(|id| jms_id(&id, false));
        let (status, content_type, body) = match answer {
            Answer::Response(response) => {
                (Some(response.status.as_str()), response.content_type.as_deref(), response.body.clone())
            }
            _ => (None, None, Bytes::new()),
        };
        let headers = [
            ("correlation-id", Some(correlation_id.as_deref().unwrap_or(&parcel.id))),
            ("content-type", content_type),
            ("amq-msg-type", Some(if Body::is_text(content_type, &body) { "text" } else { "bytes" })),
            (FORWARDER, Some(&self.forwarder)),
            ("BELFRY_HTTP_STATUS", status),
            (LAST_ERROR, error.as_deref()),
        ];
        draft(headers.into_iter().filter_map(|(name, value)| Some((name, value?))), body)
    }

    /// The forwarder stops even if this cannot be told.
    pub(super) async fn tell_of_deactivation(&self, context: &Context, cause: &str) {
        let Some(queue) = &self.deactivate_queue else { return };
        let tell = async {
            let body = serde_json::json!({ "forwarder": &*self.forwarder, "cause": cause });
            let headers = [("content-type", "application/json"), (FORWARDER, &self.forwarder)];
            let mut link = context.link()?;
            let transaction = link.begin();
            link.send_in(transaction, &queue.address(), draft(headers, body.to_string().into())?)?;
            link.finish_regardless(transaction).await
        };
        if let Err(refusal) = tell.await {
            context.failed(format_args!("the notice of deactivation was refused: {refusal}"));
        }
    }
}
