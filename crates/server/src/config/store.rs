//! `[store]`: where the data is kept, if not in the data folder.

use std::ops::RangeInclusive;
use std::time::Duration;

use belfry_connectors::{Secret, cryptography};
use belfry_store_postgres::{DatabaseUrl, Settings};
use belfry_vhost::ConfigDuration;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Config, ConfigError, MIB, text};

const LEASE_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(600);
const DEFAULT_LEASE: Duration = Duration::from_secs(5);
const DEFAULT_NAME: &str = "default";

/// A body is one value, and `pg_dump` fails on those from twice this size.
const MAX_MESSAGE_SIZE: usize = 256 * MIB;

/// The table as it is written. Flags and variables override it through [`Config::set_store`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table that begins with the line [store]")]
pub(super) struct StoreTable {
    #[serde(deserialize_with = "url")]
    url: Option<DatabaseUrl>,
    password: Option<Secret>,
    #[serde(deserialize_with = "name")]
    name: Option<String>,
    #[serde(deserialize_with = "name")]
    node: Option<String>,
    #[serde(deserialize_with = "lease")]
    lease: Duration,
    accept_loss_on_failover: bool,
}

impl Default for StoreTable {
    fn default() -> Self {
        Self {
            url: None,
            password: None,
            name: None,
            node: None,
            lease: DEFAULT_LEASE,
            accept_loss_on_failover: false,
        }
    }
}

impl Config {
    /// Overrides `[store]` with the flags or variables that are set, and checks the result.
    pub fn set_store(
        &mut self,
        url: Option<&str>,
        name: Option<&str>,
        node: Option<&str>,
    ) -> Result<(), ConfigError> {
        let (store, at) = (&mut self.store, |flag| move |reason| ConfigError::of(flag, reason));
        if let Some(url) = url {
            store.url = Some(DatabaseUrl::parse(url, cryptography()).map_err(at("--store-url"))?);
        }
        if let Some(name) = name {
            store.name = checked_name(name).map_err(at("--store-name"))?;
        }
        if let Some(node) = node {
            store.node = checked_name(node).map_err(at("--node"))?;
        }
        match store.url {
            // Each node would otherwise serve a data folder of its own.
            None if store.name.is_some() || store.password.is_some() => {
                Err(at("[store]")("a name or a password needs a url, or --store-url".to_owned()))
            }
            None if store.lease != DEFAULT_LEASE || store.accept_loss_on_failover => {
                Err(at("[store]")("lease and accept_loss_on_failover need a url, or --store-url".to_owned()))
            }
            Some(_) if self.limits.min_free_disk.is_some() => Err(at("min_free_disk")(
                "Belfry cannot see the disk of a PostgreSQL server: remove this key, and monitor that disk"
                    .to_owned(),
            )),
            Some(_) if self.limits.max_message_size > MAX_MESSAGE_SIZE => {
                Err(at("max_message_size")(r#"on PostgreSQL, expected at most "256MiB""#.to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// `None` if the data is in the data folder.
    pub fn database(&self) -> Option<Settings> {
        let StoreTable { url, password, name, lease, accept_loss_on_failover, .. } = self.store.clone();
        let url = match password {
            Some(password) => url?.with_password(password.expose()),
            None => url?,
        };
        Some(Settings {
            url,
            name: name.unwrap_or_else(|| DEFAULT_NAME.to_owned()),
            node: self.node_name(),
            lease,
            accept_loss_on_failover,
        })
    }

    pub(crate) fn node_name(&self) -> String {
        let machine = || hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        self.store.node.clone().unwrap_or_else(machine)
    }
}

fn url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DatabaseUrl>, D::Error> {
    let secret = Secret::deserialize(deserializer)?;
    DatabaseUrl::parse(secret.expose(), cryptography()).map(Some).map_err(D::Error::custom)
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    text::parse(deserializer, "a name in quotes", checked_name)
}

fn checked_name(name: &str) -> Result<Option<String>, String> {
    let longest = Settings::MAX_NAME_BYTES;
    if name.is_empty() || name.len() > longest || name.contains(char::is_control) {
        return Err(format!("expected a name of 1 to {longest} bytes without control characters"));
    }
    Ok(Some(name.to_owned()))
}

fn lease<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let lease =
        Some(ConfigDuration::deserialize(deserializer)?.0).filter(|lease| LEASE_RANGE.contains(lease));
    lease.ok_or_else(|| D::Error::custom(r#"expected a duration from "1s" to "10m""#))
}
