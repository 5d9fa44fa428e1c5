mod address;
mod error;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use belfry_broker::Policy;
use belfry_scheduler::Zone;
use serde::Deserialize;

pub use self::address::ListenAddress;
pub use self::error::ConfigError;
pub(crate) use self::values::{HostName, Origin};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The TOML file. Every key has a default.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "values::folder")]
    pub data_dir: PathBuf,
    virtual_hosts: BTreeSet<HostName>,
    pub listen: Listen,
    pub(crate) limits: Limits,
    pub(crate) scheduler: Scheduler,
    pub(crate) http: Http,
    #[serde(rename = "policy", deserialize_with = "values::policies")]
    pub(crate) policies: Vec<Policy>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table that begins with the line [listen]")]
pub struct Listen {
    pub stomp: ListenAddress,
    pub amqp: ListenAddress,
    pub http: ListenAddress,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table that begins with the line [limits]")]
pub(crate) struct Limits {
    #[serde(deserialize_with = "values::message_size")]
    pub(crate) max_message_size: usize,
    #[serde(deserialize_with = "values::message_size")]
    pub(crate) max_header_size: usize,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_headers: u32,
    #[serde(deserialize_with = "values::size")]
    pub(crate) max_transaction_size: usize,
    #[serde(deserialize_with = "values::size")]
    pub(crate) queue_memory: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table that begins with the line [scheduler]")]
pub(crate) struct Scheduler {
    pub(crate) timezone: Zone,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_burst: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table that begins with the line [http]")]
pub(crate) struct Http {
    pub(crate) allowed_origins: Vec<Origin>,
}

impl Config {
    pub fn read(file: &Path) -> Result<Self, ConfigError> {
        let text = fs::read_to_string(file).map_err(|cause| ConfigError::unreadable(file, &cause))?;
        Self::parse(&text, file)
    }

    fn parse(text: &str, file: &Path) -> Result<Self, ConfigError> {
        toml::from_str(text).map_err(|fault| ConfigError::invalid(file, text, &fault))
    }

    /// All of them, starting with `/`.
    pub(crate) fn virtual_hosts(&self) -> Vec<HostName> {
        let root = HostName::default();
        let others = self.virtual_hosts.iter().filter(|&host| *host != root);
        [&root].into_iter().chain(others).cloned().collect()
    }

    /// The settings that flags, variables or the machine have a say in, a line each.
    pub fn summary(&self) -> String {
        let hosts: Vec<String> =
            self.virtual_hosts().iter().map(|host| format!("{:?}", host.as_str())).collect();
        let lines = [
            ("data folder", self.data_dir.display().to_string()),
            ("virtual hosts", hosts.join(", ")),
            ("STOMP", self.listen.stomp.to_string()),
            ("AMQP", self.listen.amqp.to_string()),
            ("HTTP", self.listen.http.to_string()),
            ("time zone", self.scheduler.timezone.to_string()),
            ("policies", self.policies.len().to_string()),
        ];
        lines.map(|(name, value)| format!("  {name:<15}{value}")).join("\n")
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "data".into(),
            virtual_hosts: BTreeSet::new(),
            listen: Listen::default(),
            limits: Limits::default(),
            scheduler: Scheduler::default(),
            http: Http::default(),
            policies: Vec::new(),
        }
    }
}

impl Default for Listen {
    fn default() -> Self {
        let [stomp, amqp, http] =
            [61613, 5672, 8161].map(|port| ListenAddress::At(format!("127.0.0.1:{port}")));
        Self { stomp, amqp, http }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_size: 64 * MIB,
            max_header_size: 64 * KIB,
            max_headers: 1000,
            max_transaction_size: 256 * MIB,
            queue_memory: 64 * MIB,
        }
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        let belfry_scheduler::Settings { timezone, max_burst } = Default::default();
        Self { timezone, max_burst }
    }
}
