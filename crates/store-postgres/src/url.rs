//! Parses and checks a PostgreSQL URL.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{session, tls};

const EXPECTED: &str = "expected a URL such as postgres://user:password@host:5432/database";
const USUAL_PORT: u16 = 5432;

/// Defaults that detect a dead peer during a long statement. The URL's own values override them.
const KEEPALIVES: [&str; 3] = ["keepalives_idle=5", "keepalives_interval=5", "keepalives_retries=3"];

/// Where a database is, and how to log in. It is shown without its user, password and parameters.
#[derive(Clone)]
pub struct DatabaseUrl {
    text: String,
    /// Everything but the hosts. The client library has no timeout for a handshake, so it is given one host
    /// at a time.
    pub(crate) login: Config,
    pub(crate) hosts: Vec<Address>,
    pub(crate) tls: MakeRustlsConnect,
    /// The URL has no `sslmode` and names a remote host, so `verify-full` applies.
    pub(crate) verifies_by_default: bool,
}

/// One of the URL's hosts.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Set once the host has passed the check for a pooler that shares sessions.
    pub(crate) has_own_sessions: Arc<AtomicBool>,
}

impl DatabaseUrl {
    /// Reads libpq's form of URL, and the certificates that it names. An error never quotes the URL.
    pub fn parse(text: &str, cryptography: Arc<CryptoProvider>) -> Result<Self, String> {
        let text = text.trim();
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        let rest = rest.ok_or_else(|| format!("it must begin with postgres://; {EXPECTED}"))?;
        let (credentials, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        // Otherwise a part of the password would be taken for a host, and shown.
        if rest.contains('@') || credentials.contains(['/', '?']) {
            return Err("in a user, a password or a parameter, write @ as %40, / as %2F and ? as %3F".into());
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Likewise for a parameter that would become part of a name.
        if place.contains(['=', '&']) || query.contains('?') {
            return Err("the parameters begin with one ?, and have & between them".into());
        }
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));

        let (mut for_tls, mut for_login) = (HashMap::new(), KEEPALIVES.to_vec());
        let (mut host_list, mut port_list) = (None, None);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or("a parameter has no = and value")? {
                (key @ ("sslmode" | "sslrootcert" | "sslcert" | "sslkey"), value) => {
                    for_tls.insert(key, decoded(value));
                }
                ("host", _) if host_list.is_some() || !authority.is_empty() => {
                    return Err("name the hosts once: before the database, or in one host parameter".into());
                }
                ("host", value) => host_list = Some(decoded(value)),
                ("port", value) => port_list = Some(decoded(value)),
                (key @ ("connect_timeout" | "keepalives_idle" | "keepalives_interval"), value)
                    if value.parse().is_ok_and(|seconds: i64| seconds <= 0) =>
                {
                    return Err(format!("{key} must be at least 1 second"));
                }
                ("hostaddr", _) => return Err("hostaddr is not supported: name the host".into()),
                ("target_session_attrs", "any" | "read-write" | "primary") => {}
                ("target_session_attrs", _) => {
                    return Err("target_session_attrs must be read-write: Belfry needs the primary".into());
                }
                _ => for_login.push(pair),
            }
        }
        let hosts = addresses(authority, host_list.as_deref(), port_list.as_deref())?;
        let mut login = config(&format!("{credentials}/{database}?{}", for_login.join("&")))?;
        check_options(login.get_options().unwrap_or_default())?;
        let verifies_by_default = !for_tls.contains_key("sslmode") && !hosts.iter().all(Address::is_local);
        if verifies_by_default {
            for_tls.insert("sslmode", "verify-full".to_owned());
        }
        let (mode, tls) = tls::client(&for_tls, cryptography)?;
        login.ssl_mode(mode);
        Ok(Self {
            text: text.to_owned(),
            login,
            hosts,
            tls: MakeRustlsConnect::new(tls),
            verifies_by_default,
        })
    }

    pub fn has_several_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    pub fn with_password(mut self, password: &str) -> Self {
        self.login.password(password);
        self
    }
}

fn config(after_scheme: &str) -> Result<Config, String> {
    format!("postgres://{after_scheme}")
        .parse()
        .map_err(|error: tokio_postgres::Error| format!("{}; {EXPECTED}", error.source().unwrap_or(&error)))
}

fn decoded(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into_owned()
}

/// `host_list` and `port_list` are the parameters `host` and `port`.
fn addresses(
    authority: &str,
    host_list: Option<&str>,
    port_list: Option<&str>,
) -> Result<Vec<Address>, String> {
    let named = config(authority)?;
    let name = |host: &Host| match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    };
    let hosts: Vec<String> = match host_list {
        Some(list) => list.split(',').map(str::to_owned).collect(),
        None => named.get_hosts().iter().map(name).collect(),
    };
    if hosts.is_empty() || hosts.iter().any(String::is_empty) {
        return Err(format!("it names no host; {EXPECTED}"));
    }
    let ports: Vec<u16> = match port_list {
        Some(list) => {
            list.split(',').map(str::parse).collect::<Result<_, _>>().map_err(|_| "`port` is not a number")?
        }
        None if host_list.is_some() => vec![USUAL_PORT],
        None => named.get_ports().to_vec(),
    };
    if ports.len() != 1 && ports.len() != hosts.len() {
        return Err("`port` must give one port, or one for each host".into());
    }
    let address = |(host, port)| Address { host, port, has_own_sessions: Arc::default() };
    Ok(hosts.into_iter().zip(ports.into_iter().cycle()).map(address).collect())
}

/// Settings are written `-c name=value`, `-cname=value` or `--name=value`.
fn check_options(options: &str) -> Result<(), String> {
    for (name, value) in options.split_whitespace().filter_map(|word| word.split_once('=')) {
        let name = name.strip_prefix("--").or(name.strip_prefix("-c")).unwrap_or(name);
        let name = name.replace('-', "_").to_ascii_lowercase();
        if session::overrides(&name, value) {
            return Err(format!("options cannot set {name}, which Belfry chooses for its sessions"));
        }
    }
    Ok(())
}

impl Address {
    /// Whether the traffic stays on this machine.
    fn is_local(&self) -> bool {
        self.host.starts_with('/')
            || self.host == "localhost"
            || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(formatter, "[{}]:{}", self.host, self.port),
            false => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Address::to_string).collect();
        write!(formatter, "postgres://{}/{}", hosts.join(","), self.login.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PartialEq for DatabaseUrl {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
