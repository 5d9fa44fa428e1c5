//! What an alert says.

use belfry_message::{Name, Timestamp};
use belfry_scheduler::Zone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Alert;
use super::incidents::{Due, Problem, Sighting, Stage, Subject};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

const MAX_SUMMARY_NAME_CHARACTERS: usize = 120;

/// It waits in its queue as JSON, and that is what a webhook gets, so these names must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Notice {
    pub(super) incident: String,
    number: u32,
    alert: Name,
    state: Stage,
    problem: Problem,
    vhost: Name,
    name: Name,
    pub(super) summary: String,
    error: Option<String>,
    count: u64,
    queue: Option<Name>,
    began_at: Timestamp,
    pub(super) at: Timestamp,
    link: Option<String>,
    /// For chat services, which show this field and take `<` and `&` for markup.
    text: String,
}

impl Notice {
    pub(super) fn new(due: Due, alert: &Alert, at: Timestamp) -> Self {
        let Due { subject, stage, began_at, number, latest } = due;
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

    /// It stays the same on each attempt to deliver it.
    pub(super) fn id(&self) -> String {
        format!("{}-{}", self.incident, self.number)
    }

    pub(super) fn is_first(&self) -> bool {
        self.number == 1
    }

    pub(super) fn in_words(&self, zone: &Zone) -> String {
        let (subject, counted) = match self.problem {
            Problem::Held | Problem::DeadLettered | Problem::TooOld => ("Queue", "Messages"),
            Problem::Stopped | Problem::Outage | Problem::FileFailed => ("Connector", "Files"),
        };
        let other_queue = if self.problem.is_of_queue() { "Moved to" } else { "Queue" };
        let facts = [
            (subject, Some(self.name.to_string())),
            (other_queue, self.queue.as_deref().filter(|queue| *queue != &*self.name).map(str::to_owned)),
            (counted, (self.count > 0).then(|| self.count.to_string())),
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

fn summary(subject: &Subject, stage: Stage, vhost: &str) -> String {
    let mut name: String = subject.name.chars().take(MAX_SUMMARY_NAME_CHARACTERS).collect();
    if name.len() < subject.name.len() {
        name.push('…');
    }
    let (trouble, recovery) = match subject.problem {
        Problem::Held => ("a message is held", "no message is held"),
        Problem::DeadLettered => ("a message was dead-lettered", "no dead letter is left"),
        Problem::TooOld => ("a message has waited too long", "no message is overdue"),
        Problem::Stopped => ("the connector has stopped", "the connector works again"),
        Problem::Outage => ("the connector has an outage", "the outage is over"),
        Problem::FileFailed => ("a file has failed", "files load again"),
    };
    let place = if vhost == "/" { String::new() } else { format!(" in {vhost}") };
    one_line(&match stage {
        Stage::Began => format!("{name}{place}: {trouble}"),
        Stage::Repeated => format!("Again: {name}{place}: {trouble}"),
        Stage::Resolved => format!("Resolved: {name}{place}: {recovery}"),
    })
}

fn link(subject: &Subject, latest: &Sighting, alert: &Alert) -> Option<String> {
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

/// A name or an error must not pass for another line of the alert.
fn one_line(text: &str) -> String {
    text.replace(|symbol: char| symbol.is_control() || matches!(symbol, '\u{2028}' | '\u{2029}'), " ")
}
