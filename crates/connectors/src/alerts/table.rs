//! The table `[[alert]]`.

use std::collections::BTreeSet;
use std::time::Duration;

use belfry_message::Name;
use belfry_vhost::{ConfigDuration, Pattern};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::courier::Recipient;
use super::incidents::Pacing;
use super::mail::MailAddress;
use super::{Alert, Smtp};
use crate::endpoint::Endpoint;
use crate::values;

const DEFAULT_REPEAT_INTERVAL: Duration = Duration::from_secs(15 * 60);
const DEFAULT_RECOVER_AFTER: Duration = Duration::from_secs(60);

/// How much of `match` goes into a name that is made from it.
const MAX_STEM_CHARACTERS: usize = 60;

/// An alert as it is written. It needs the rest of the configuration to [work](Self::connector).
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with the line [[alert]]")]
pub struct AlertTable {
    #[serde(default, deserialize_with = "given_name")]
    name: Option<Name>,
    #[serde(rename = "match")]
    pattern: Pattern,
    #[serde(default = "values::root_host")]
    vhost: Name,
    #[serde(default, deserialize_with = "addresses")]
    email: Vec<MailAddress>,
    webhook: Option<Endpoint>,
    max_age: Option<ConfigDuration>,
    repeat_interval: Option<ConfigDuration>,
    recover_after: Option<ConfigDuration>,
    #[serde(default = "values::yes")]
    active: bool,
}

impl AlertTable {
    /// `earlier` are the alerts above it in the file. `public_url` has no slash at its end.
    pub fn connector<'a>(
        &self,
        earlier: impl IntoIterator<Item = &'a Self>,
        smtp: Option<&Smtp>,
        public_url: Option<&str>,
    ) -> Result<Alert, &'static str> {
        let mut recipients = Vec::new();
        for MailAddress(to) in &self.email {
            let smtp = smtp.ok_or("an alert with email needs the table [smtp], with host and from")?;
            recipients.push(Recipient::Mail(to.clone(), Box::new(smtp.clone())));
        }
        recipients.extend(self.webhook.clone().map(Recipient::Webhook));
        if recipients.is_empty() {
            return Err("an alert needs email or webhook");
        }
        let stem = self.stem();
        let name = match earlier.into_iter().filter(|it| it.name.is_none() && it.stem() == stem).count() {
            0 => stem,
            namesakes => format!("{stem}.{}", namesakes + 1),
        };
        Ok(Alert {
            name: self.name.clone().unwrap_or(name.into()),
            vhost: self.vhost.clone(),
            pattern: self.pattern.clone(),
            recipients,
            max_age: self.max_age.map(|span| span.0).filter(|age| !age.is_zero()),
            pacing: Pacing {
                repeat_interval: self.repeat_interval.map_or(DEFAULT_REPEAT_INTERVAL, |span| span.0),
                recover_after: self.recover_after.map_or(DEFAULT_RECOVER_AFTER, |span| span.0),
            },
            public_url: public_url.map(str::to_owned),
            starts_active: self.active,
        })
    }

    /// Incidents and queues are found by name. One that is made from `match`, unlike a number,
    /// stays the same when other alerts are added or moved.
    fn stem(&self) -> String {
        let words = self.pattern.as_str().split(|symbol: char| !symbol.is_ascii_alphanumeric());
        let words: Vec<_> = ["alert"].into_iter().chain(words.filter(|word| !word.is_empty())).collect();
        words.join("-").chars().take(MAX_STEM_CHARACTERS).collect()
    }
}

fn given_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Name>, D::Error> {
    values::name(deserializer).map(Some)
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<MailAddress>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an address in quotes, or a list of them in [brackets]")]
    enum Written {
        One(String),
        List(Vec<String>),
    }
    let texts = match Written::deserialize(deserializer)? {
        Written::One(text) => vec![text],
        Written::List(texts) => texts,
    };
    let parse = |text: &String| {
        let several = text.matches('@').count() > 1;
        let advice =
            if several { r#"; write several as a list: ["a@example.com", "b@example.com"]"# } else { "" };
        text.parse().map_err(|cause| D::Error::custom(format!("{cause}{advice}")))
    };
    let mut addresses: Vec<MailAddress> = texts.iter().map(parse).collect::<Result<_, _>>()?;
    let mut seen = BTreeSet::new();
    addresses.retain(|address| seen.insert(address.0.email.to_string()));
    Ok(addresses)
}
