use std::collections::HashSet;
use std::time::Duration;

use belfry_api_model::{JobDetails, Sent};
use clap::Args;
use ureq::http::HeaderValue;

use crate::api::encode;
use crate::body::{self, BodySource};
use crate::failure::{Kind, Outcome};
use crate::names::{Destination, parse_destination, parse_name};
use crate::schedule::{Schedule, WHEN};
use crate::{Context, Run, output, time};

/// A whole URL must stay below 64 KiB.
const MAX_QUERY_BYTES: usize = 48 * 1024;

#[derive(Args)]
#[command(after_help = "Without BODY or --file, the body is read from standard input.")]
pub(crate) struct Send {
    /// A queue's name, or /topic/NAME
    #[arg(value_parser = parse_destination)]
    destination: Destination,
    #[command(flatten)]
    body: BodySource,
    /// A property, or any STOMP header such as correlation-id; may be repeated
    #[arg(short, long = "property", value_name = "NAME=VALUE", value_parser = body::parse_property)]
    properties: Vec<(String, String)>,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<HeaderValue>,
    /// From 0 to 9; higher goes first [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=9))]
    priority: Option<u8>,
    /// How long the message may wait before it expires
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    ttl: Option<Duration>,
    /// A second send with this key stores nothing, so a script may safely try again
    #[arg(long, value_name = "KEY", value_parser = parse_name)]
    idempotency_key: Option<String>,
    #[command(flatten)]
    schedule: Schedule,
    /// Your own id for the job; a pending job with this id is replaced
    #[arg(long, value_name = "ID", requires = WHEN)]
    job_id: Option<String>,
}

impl Run for Send {
    fn run(self, context: &Context) -> Outcome {
        let flags = [
            ("priority", self.priority.map(|priority| priority.to_string())),
            ("expiration", self.ttl.map(|ttl| ttl.as_millis().to_string())),
            // Unlike the Idempotency-Key header, this takes any text.
            ("BELFRY_DEDUP_ID", self.idempotency_key),
            ("BELFRY_JOB_ID", self.job_id),
        ];
        let mut headers = self.schedule.headers(&context.zone)?;
        headers.extend(flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        headers.extend(self.properties);
        check_names(&headers)?;
        let body = self.body.read()?.map_or_else(body::read_standard_input, Ok)?;

        let (collection, name) = match &self.destination {
            Destination::Queue(name) => ("queues", name),
            Destination::Topic(name) => ("topics", name),
        };
        let request =
            context.api.post(&[collection, name, "messages"]).header_if("content-type", self.content_type);
        let pairs = headers.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let encoded = pairs.collect::<Vec<_>>().join("&");
        let request = if encoded.len() <= MAX_QUERY_BYTES {
            headers.iter().fold(request, |request, (name, value)| request.query(name, value))
        } else {
            let encoded = HeaderValue::try_from(encoded).expect("percent-encoded text is visible ASCII");
            request.header_if("message-properties", Some(encoded))
        };
        let sent: Sent = request.send(&body)?.json()?;
        if !sent.routed && !sent.duplicate && sent.job_id.is_none() {
            output::note(&format!("nothing subscribes to {name}, so the message went nowhere"));
        }
        let sentence = if context.output.json { String::new() } else { describe(&sent, name, context) };
        context.output.answer(&sent, &sentence)
    }
}

fn check_names(headers: &[(String, String)]) -> Outcome {
    let mut seen = HashSet::new();
    for (name, _) in headers {
        if name == "vhost" {
            return Err(
                Kind::Usage.because("no property can be named vhost: the HTTP API keeps that for --vhost")
            );
        }
        if !seen.insert(name) {
            return Err(Kind::Usage.because(format!("{name} is given twice")));
        }
    }
    Ok(())
}

fn describe(sent: &Sent, destination: &str, context: &Context) -> String {
    match sent {
        Sent { duplicate: true, .. } => format!("Not sent again: {destination} has already seen this key."),
        Sent { job_id: Some(id), .. } => {
            // The send has succeeded, even if the job has fired and gone by now.
            match context.api.get(&["jobs", id]).call().and_then(|answer| answer.json::<JobDetails>()) {
                Ok(details) => {
                    format!("Scheduled job {id}, first due {}.", context.zone.show(details.job.due_at))
                }
                Err(_) => format!("Scheduled job {id}."),
            }
        }
        Sent { id: Some(id), .. } => format!("Sent message {id} to {destination}."),
        Sent { .. } => format!("Sent to {destination}."),
    }
}
