//! The content of one alert, as JSON and as text.

use belfry_message::{Name, Timestamp};
use belfry_scheduler::Zone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Alert;
use super::incidents::{DueAlert, IncidentKey, Observation, Problem, Stage};

/// The characters to escape in a link's query.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

const MAX_SUMMARY_NAME_CHARACTERS: usize = 120;

/// One alert about an incident. It is queued as JSON, which is also the webhook's body, so the field
/// names must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Notification {
    /// An id that all alerts of one incident share.
    pub(super) incident: String,
    /// Counts the incident's alerts, from 1.
    number: u32,
    alert: Name,
    state: Stage,
    problem: Problem,
    vhost: Name,
    /// The name of the queue or connector.
    name: Name,
    pub(super) summary: String,
    error: Option<String>,
    count: u64,
    queue: Option<Name>,
    began_at: Timestamp,
    pub(super) at: Timestamp,
    link: Option<String>,
    /// For chat services, which display this field. It is escaped, because they treat `<` and `&` as
    /// markup.
    text: String,
}

impl Notification {
    pub(super) fn new(due: DueAlert, alert: &Alert, at: Timestamp) -> Self {
        let DueAlert { key: subject, stage, began_at, number, latest } = due;
        let (summary, link) = (summary(&subject, stage, &alert.vhost), link(&subject, &latest, alert));
        let identity =
            serde_json::to_vec(&(&alert.name, &subject, began_at)).expect("it is text and a number");
        let error = latest.error.as_deref().filter(|_| stage != Stage::Resolved).map(one_line);
        let text = [Some(summary.clone()), error, link.clone()].into_iter().flatten().collect::<Vec<_>>();
        Self {
            incident: hex::encode(&Sha256::digest(identity)[..12]),
            number,
            alert: alert.name.clone(),
            state: stage,
            problem: subject.problem,
            vhost: alert.vhost.clone(),
            name: subject.name,
            summary,
            error: latest.error,
            count: latest.count,
            queue: latest.queue,
            began_at,
            at,
            link,
            text: quick_xml::escape::partial_escape(text.join("\n")).into_owned(),
        }
    }

    /// An id that is the same on each attempt to deliver this alert.
    pub(super) fn id(&self) -> String {
        format!("{}-{}", self.incident, self.number)
    }

    pub(super) fn is_first(&self) -> bool {
        self.number == 1
    }

    /// The body of the mail.
    pub(super) fn mail_body(&self, zone: &Zone) -> String {
        let (subject, count_label) = match self.problem {
            Problem::Held | Problem::DeadLettered | Problem::TooOld => ("Queue", "Messages"),
            Problem::Stopped | Problem::Outage | Problem::FileFailed => ("Connector", "Files"),
        };
        let other_queue = if self.problem.is_of_queue() { "Moved to" } else { "Queue" };
        let facts = [
            (subject, Some(self.name.to_string())),
            (other_queue, self.queue.as_deref().filter(|queue| *queue != &*self.name).map(str::to_owned)),
            (count_label, (self.count > 0).then(|| self.count.to_string())),
            ("Last error", self.error.clone()),
            ("Began", Some(zone.format(self.began_at))),
            ("Ended", (self.state == Stage::Resolved).then(|| zone.format(self.at))),
            ("Console", self.link.clone()),
            ("Alert", Some(self.alert.to_string())),
        ];
        let line = |(name, value): (&str, Option<String>)| Some(format!("{name}: {}\n", one_line(&value?)));
        format!("{}\n\n{}", self.summary, facts.into_iter().filter_map(line).collect::<String>())
    }
}

fn summary(subject: &IncidentKey, stage: Stage, vhost: &str) -> String {
    let mut name: String = subject.name.chars().take(MAX_SUMMARY_NAME_CHARACTERS).collect();
    if name.len() < subject.name.len() {
        name.push('…');
    }
    let (failure, recovery) = match subject.problem {
        Problem::Held => ("a message is held", "no message is held"),
        Problem::DeadLettered => ("a message was dead-lettered", "no dead letter is left"),
        Problem::TooOld => ("a message has waited too long", "no message is overdue"),
        Problem::Stopped => ("the connector has stopped", "the connector works again"),
        Problem::Outage => ("the connector has an outage", "the outage is over"),
        Problem::FileFailed => ("a file has failed", "files load again"),
    };
    let place = if vhost == "/" { String::new() } else { format!(" in {vhost}") };
    one_line(&match stage {
        Stage::Began => format!("{name}{place}: {failure}"),
        Stage::Repeated => format!("Again: {name}{place}: {failure}"),
        Stage::Resolved => format!("Resolved: {name}{place}: {recovery}"),
    })
}

/// The console page that shows the problem.
fn link(subject: &IncidentKey, latest: &Observation, alert: &Alert) -> Option<String> {
    let encode = |text| utf8_percent_encode(text, RESERVED);
    let queue = encode(latest.queue.as_ref().unwrap_or(&subject.name));
    let page = match subject.problem {
        Problem::Held => format!("queue?name={queue}&state=held"),
        Problem::DeadLettered | Problem::TooOld => format!("queue?name={queue}"),
        Problem::Stopped | Problem::Outage | Problem::FileFailed => {
            format!("connector?name={}", encode(&subject.name))
        }
    };
    let vhost = if &*alert.vhost == "/" { String::new() } else { format!("&vhost={}", encode(&alert.vhost)) };
    Some(format!("{}/#/{page}{vhost}", alert.public_url.as_ref()?))
}

/// Replaces line breaks, so that a name or an error cannot forge a line of the alert.
fn one_line(text: &str) -> String {
    text.replace(|symbol: char| symbol.is_control() || matches!(symbol, '\u{2028}' | '\u{2029}'), " ")
}
