//! Reads and validates the table `[[alert]]`.

use std::collections::BTreeSet;
use std::time::Duration;

use belfry_message::Name;
use belfry_vhost::{ConfigDuration, Pattern};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::incidents::Timing;
use super::mail::MailAddress;
use super::sender::Recipient;
use super::{Alert, Smtp};
use crate::config::{Endpoint, keys};

const DEFAULT_REPEAT_INTERVAL: Duration = Duration::from_secs(15 * 60);
const DEFAULT_RECOVER_AFTER: Duration = Duration::from_secs(60);

/// How much of `match` goes into a name that is made from it.
const MAX_DEFAULT_NAME_CHARACTERS: usize = 60;

/// The keys of `[[alert]]` as they are written. [`Self::connector`] adds the global settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with the line [[alert]]")]
pub struct AlertTable {
    #[serde(default, deserialize_with = "given_name")]
    name: Option<Name>,
    #[serde(rename = "match")]
    pattern: Pattern,
    #[serde(default = "keys::default_vhost")]
    vhost: Name,
    #[serde(default, deserialize_with = "addresses")]
    email: Vec<MailAddress>,
    webhook: Option<Endpoint>,
    max_age: Option<ConfigDuration>,
    repeat_interval: Option<ConfigDuration>,
    recover_after: Option<ConfigDuration>,
    #[serde(default = "keys::default_active")]
    active: bool,
}

impl AlertTable {
    /// Builds the connector. `earlier` are the alerts above it in the file, which a default name must
    /// differ from. `public_url` must not end with a slash.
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
        let default_name = self.default_name();
        let name = match earlier
            .into_iter()
            .filter(|it| it.name.is_none() && it.default_name() == default_name)
            .count()
        {
            0 => default_name,
            namesakes => format!("{default_name}.{}", namesakes + 1),
        };
        Ok(Alert {
            name: self.name.clone().unwrap_or(name.into()),
            vhost: self.vhost.clone(),
            pattern: self.pattern.clone(),
            recipients,
            max_age: self.max_age.map(|span| span.0).filter(|age| !age.is_zero()),
            timing: Timing {
                repeat_interval: self.repeat_interval.map_or(DEFAULT_REPEAT_INTERVAL, |span| span.0),
                recover_after: self.recover_after.map_or(DEFAULT_RECOVER_AFTER, |span| span.0),
            },
            public_url: public_url.map(str::to_owned),
            starts_active: self.active,
        })
    }

    /// The default name, made from `match`. Stored incidents and queues are found by name, so it must not
    /// change when other alerts are added or moved.
    fn default_name(&self) -> String {
        let words = self.pattern.as_str().split(|symbol: char| !symbol.is_ascii_alphanumeric());
        let words: Vec<_> = ["alert"].into_iter().chain(words.filter(|word| !word.is_empty())).collect();
        words.join("-").chars().take(MAX_DEFAULT_NAME_CHARACTERS).collect()
    }
}

fn given_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Name>, D::Error> {
    keys::name(deserializer).map(Some)
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<MailAddress>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an address in quotes, or a list of them in [brackets]")]
    enum OneOrMany {
        One(String),
        List(Vec<String>),
    }
    let texts = match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(text) => vec![text],
        OneOrMany::List(texts) => texts,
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
