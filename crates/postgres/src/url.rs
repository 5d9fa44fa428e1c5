use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls;

const EXPECTED: &str = "expected a URL such as postgres://user:password@host:5432/database";
const USUAL_PORT: u16 = 5432;

/// Where a database is, and how to log in. It is shown without its user, password and parameters.
#[derive(Clone)]
pub struct DatabaseUrl {
    text: String,
    /// All but the hosts. The client library gives a host's handshake no deadline, so it gets one at a time.
    pub(crate) login: Config,
    pub(crate) hosts: Vec<Address>,
    pub(crate) tls: MakeRustlsConnect,
}

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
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

        let (mut for_tls, mut for_hosts, mut for_login) = (HashMap::new(), Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or("a parameter has no = and value")? {
                (key @ ("sslmode" | "sslrootcert" | "sslcert" | "sslkey"), value) => {
                    for_tls.insert(key, percent_decode_str(value).decode_utf8_lossy().into_owned());
                }
                ("host" | "port", _) => for_hosts.push(pair),
                ("hostaddr", _) => return Err("hostaddr is not supported: name the host".into()),
                ("target_session_attrs", "any" | "read-write" | "primary") => {}
                ("target_session_attrs", _) => {
                    return Err("target_session_attrs must be read-write: Belfry needs the primary".into());
                }
                _ => for_login.push(pair),
            }
        }
        let hosts = addresses(&config(&format!("{authority}?{}", for_hosts.join("&")))?)?;
        let mut login = config(&format!("{credentials}/{database}?{}", for_login.join("&")))?;
        let (mode, tls) = tls::client(&for_tls, cryptography)?;
        login.ssl_mode(mode);
        Ok(Self { text: text.to_owned(), login, hosts, tls: MakeRustlsConnect::new(tls) })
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

fn addresses(config: &Config) -> Result<Vec<Address>, String> {
    let (hosts, ports) = (config.get_hosts(), config.get_ports());
    let address = |(index, host): (usize, &Host)| Address {
        host: match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        },
        port: if ports.len() == hosts.len() { ports[index] } else { *ports.last().unwrap_or(&USUAL_PORT) },
    };
    let all: Vec<_> = hosts.iter().enumerate().map(address).collect();
    if all.is_empty() || all.iter().any(|address| address.host.is_empty()) {
        return Err(format!("it names no host; {EXPECTED}"));
    }
    Ok(all)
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
