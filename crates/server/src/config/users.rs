//! The `[[user]]` tables.

use std::collections::BTreeSet;

use belfry_connectors::Secret;
use belfry_message::{Address, Name};
use belfry_node::{Password, User};
use belfry_vhost::{Pattern, Rights};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Config, VhostName};

/// One `[[user]]` as it is written.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with the line [[user]]")]
pub(super) struct UserTable {
    #[serde(deserialize_with = "name")]
    name: Name,
    #[serde(deserialize_with = "password")]
    password_hash: Password,
    virtual_hosts: Option<Vec<VhostName>>,
    #[serde(default)]
    send: Vec<Pattern>,
    #[serde(default)]
    receive: Vec<Pattern>,
    #[serde(default)]
    manage: Vec<Pattern>,
    #[serde(default)]
    metrics: bool,
}

impl UserTable {
    /// A user who only reads metrics gets no virtual host by default: even without rights, it could make temporary
    /// queues there.
    fn virtual_hosts(&self) -> Vec<VhostName> {
        let only_scrapes =
            self.metrics && self.send.is_empty() && self.receive.is_empty() && self.manage.is_empty();
        match &self.virtual_hosts {
            Some(vhosts) => vhosts.clone(),
            None if only_scrapes => Vec::new(),
            None => vec![VhostName::default()],
        }
    }
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    // HTTP's login ends the name at the first colon.
    let name =
        Address::check_name(&String::deserialize(deserializer)?).ok().filter(|name| !name.contains(':'));
    name.ok_or_else(|| D::Error::custom("expected a name without a colon or control characters"))
}

fn password<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Password, D::Error> {
    Password::parse(Secret::deserialize(deserializer)?.expose().trim()).ok_or_else(|| {
        D::Error::custom("expected what `belfry hash-password` prints, which begins with $argon2id$")
    })
}

impl Config {
    pub(crate) fn users(&self) -> Vec<User> {
        let user = |table: UserTable| User {
            rights: Rights {
                virtual_hosts: table.virtual_hosts().iter().map(|host| host.as_str().into()).collect(),
                send: table.send,
                receive: table.receive,
                manage: table.manage,
            },
            name: table.name,
            password: table.password_hash,
            may_scrape: table.metrics,
        };
        self.users.iter().map(|table| user(table.get_ref().clone())).collect()
    }

    /// An error has its byte offset in the file.
    pub(super) fn check_users(&self) -> Result<(), (usize, String)> {
        let (vhosts, mut names) = (self.virtual_hosts(), BTreeSet::new());
        for table in &self.users {
            let UserTable { name, virtual_hosts, .. } = table.get_ref();
            let fault = match virtual_hosts.iter().flatten().find(|host| !vhosts.contains(host)) {
                _ if self.allow_anonymous => "allow_anonymous cannot be true once there are users".to_owned(),
                _ if !names.insert(name) => format!("another user is named {name:?}"),
                Some(host) => {
                    format!("user {name:?} names {:?}, which is not in virtual_hosts", host.as_str())
                }
                None => continue,
            };
            return Err((table.span().start, fault));
        }
        Ok(())
    }
}
