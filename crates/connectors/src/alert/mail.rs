//! The table `[smtp]`, and sending one alert through it.

use std::num::NonZeroU16;
use std::time::{Duration, SystemTime};

use belfry_scheduler::Zone;
use belfry_vhost::ConfigDuration;
use lettre::Message;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::ClientId;
use serde::{Deserialize, Deserializer, de};
use tokio::time::timeout;

use super::notification::Notification;
use super::sender::SendError;
use crate::config::Secret;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The wait for the reply to QUIT is short, because the server has already accepted the mail.
const QUIT_TIMEOUT: Duration = Duration::from_millis(200);

/// The enhanced status codes (RFC 3463, RFC 7505) that blame the recipient's address or the mail's size.
const FINAL_STATUSES: [&str; 8] = ["5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1", "5.2.3", "5.3.4"];

/// The prefix of the status codes that blame the mail's content.
const CONTENT_STATUSES: &str = "5.6.";

/// The mail server that alerts go through.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "SmtpTable")]
pub struct Smtp {
    host: String,
    port: u16,
    from: Mailbox,
    tls: TlsMode,
    /// Certificates in PEM, to be trusted in place of the machine's.
    authorities: Option<Vec<u8>>,
    login: Option<(Secret, Secret)>,
    timeout: Duration,
}

/// The keys of `[smtp]` as they are written, before defaults and validation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with the line [smtp]")]
struct SmtpTable {
    #[serde(deserialize_with = "host")]
    host: String,
    #[serde(default, deserialize_with = "port")]
    port: Option<u16>,
    from: MailAddress,
    tls: Option<TlsMode>,
    #[serde(default, rename = "ca_file", deserialize_with = "crate::config::authorities")]
    authorities: Option<Vec<u8>>,
    username: Option<Secret>,
    password: Option<Secret>,
    timeout: Option<ConfigDuration>,
}

/// The key `tls`: how the connection to the mail server is encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TlsMode {
    StartTls,
    Implicit,
    None,
}

/// One validated mail address, with an optional display name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MailAddress(pub(super) Mailbox);

impl Smtp {
    pub(super) async fn send(
        &self,
        notification: &Notification,
        to: &Mailbox,
        zone: &Zone,
    ) -> Result<(), SendError> {
        let mail =
            self.compose(notification, to, zone).map_err(|error| SendError::Permanent(error.to_string()))?;
        let server = format!("mail server {}:{}", self.host, self.port);
        let temporary = |error: Error| SendError::Temporary(format!("{server}: {error}"));
        let exchange = async {
            let mut connection = self.connect().await.map_err(temporary)?;
            // A refusal up to here is a configuration problem, so the alert waits until that is fixed.
            connection
                .command(Mail::new(Some(self.from.email.clone()), Vec::new()))
                .await
                .map_err(temporary)?;
            let handing_over = async {
                connection.command(Rcpt::new(to.email.clone(), Vec::new())).await?;
                connection.command(Data).await?;
                connection.message(&mail.formatted()).await
            };
            match handing_over.await {
                Ok(_) => Ok(connection),
                Err(error) if is_final(&error) => Err(SendError::Permanent(format!("{server}: {error}"))),
                Err(error) => Err(temporary(error)),
            }
        };
        let silent = |_| SendError::Temporary(format!("{server}: no answer within the timeout"));
        let mut connection = timeout(self.timeout, exchange).await.map_err(silent)??;
        timeout(QUIT_TIMEOUT, connection.abort()).await.ok();
        Ok(())
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, Error> {
        let (server, hello) = ((self.host.as_str(), self.port), ClientId::default());
        let implicit = (self.tls == TlsMode::Implicit).then(|| self.tls_parameters()).transpose()?;
        let mut connection =
            AsyncSmtpConnection::connect_tokio1(server, None, &hello, implicit, None).await?;
        if self.tls == TlsMode::StartTls {
            connection.starttls(self.tls_parameters()?, &hello).await?;
        }
        if let Some((user, password)) = &self.login {
            let credentials = Credentials::new(user.expose().to_owned(), password.expose().to_owned());
            connection.auth(DEFAULT_MECHANISMS, &credentials).await?;
        }
        Ok(connection)
    }

    fn tls_parameters(&self) -> Result<TlsParameters, Error> {
        let parameters = TlsParameters::builder(self.host.clone());
        let Some(pem) = &self.authorities else { return parameters.build() };
        parameters
            .certificate_store(CertificateStore::None)
            .add_root_certificate(Certificate::from_pem(pem)?)
            .build()
    }

    fn compose(
        &self,
        notification: &Notification,
        to: &Mailbox,
        zone: &Zone,
    ) -> Result<Message, lettre::error::Error> {
        let domain = self.from.email.domain();
        let automatic =
            HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        let mut mail = Message::builder()
            .from(self.from.clone())
            .to(to.clone())
            .date(SystemTime::UNIX_EPOCH + Duration::from_millis(notification.at.as_millis()))
            .message_id(Some(format!("<{}@{domain}>", notification.id())))
            // A mail client would decode "=?" in a name as an encoded word (RFC 2047).
            .subject(format!("[Belfry] {}", notification.summary.replace("=?", "= ?")))
            .raw_header(automatic)
            .header(ContentType::TEXT_PLAIN);
        if !notification.is_first() {
            let first = format!("<{}-1@{domain}>", notification.incident);
            mail = mail.in_reply_to(first.clone()).references(first);
        }
        mail.body(notification.mail_body(zone))
    }
}

/// Whether retrying cannot help. A bare 550 or 554 is retried: servers also use those when they refuse to
/// relay or reject the sender's address, and both can be fixed.
fn is_final(error: &Error) -> bool {
    let text = std::error::Error::source(error).map(ToString::to_string).unwrap_or_default();
    let status = text.split_whitespace().next().unwrap_or_default();
    error.is_permanent() && (FINAL_STATUSES.contains(&status) || status.starts_with(CONTENT_STATUSES))
}

impl TryFrom<SmtpTable> for Smtp {
    type Error = &'static str;

    fn try_from(table: SmtpTable) -> Result<Self, Self::Error> {
        let SmtpTable { host, port, from: MailAddress(from), tls, authorities, username, password, timeout } =
            table;
        let tls = tls.unwrap_or(if port == Some(465) { TlsMode::Implicit } else { TlsMode::StartTls });
        let port = port.unwrap_or(match tls {
            TlsMode::StartTls => 587,
            TlsMode::Implicit => 465,
            TlsMode::None => 25,
        });
        if username.is_some() != password.is_some() {
            return Err("[smtp] needs both username and password, or neither");
        }
        if tls == TlsMode::None && authorities.is_some() {
            return Err(r#"[smtp] has no use for ca_file with tls = "none""#);
        }
        match timeout.map_or(DEFAULT_TIMEOUT, |span| span.0) {
            Duration::ZERO => Err(r#"[smtp] needs a timeout above zero, such as "30s""#),
            timeout => {
                Ok(Self { host, port, from, tls, authorities, login: username.zip(password), timeout })
            }
        }
    }
}

fn host<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let is_host = |host: &String| host.parse::<std::net::IpAddr>().is_ok() || url::Host::parse(host).is_ok();
    String::deserialize(deserializer).ok().filter(is_host).ok_or_else(|| {
        de::Error::custom(r#"expected a host name such as "smtp.example.com"; the port has a key of its own"#)
    })
}

fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u16>, D::Error> {
    let port = NonZeroU16::deserialize(deserializer).map(|port| Some(port.get()));
    port.map_err(|_| de::Error::custom("expected a port without quotes, such as 587"))
}

impl<'de> Deserialize<'de> for TlsMode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer).unwrap_or_default().to_ascii_lowercase().as_str() {
            "starttls" => Ok(Self::StartTls),
            "implicit" => Ok(Self::Implicit),
            "none" => Ok(Self::None),
            _ => Err(de::Error::custom(r#"expected "starttls", "implicit" (TLS from the start) or "none""#)),
        }
    }
}

impl<'de> Deserialize<'de> for MailAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl std::str::FromStr for MailAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The address is part of a queue's name, and every server must be able to take it.
        let is_plain = |symbol: char| symbol.is_ascii_graphic() && !r#"*>,""#.contains(symbol);
        let is_usable = |mailbox: &Mailbox| {
            mailbox.email.to_string().chars().all(is_plain) && !text.contains(char::is_control)
        };
        text.trim().parse().ok().filter(is_usable).map(Self).ok_or_else(|| {
            format!(r#"{text:?} is not one address in ASCII, such as "ops@example.com" or "Ops <ops@example.com>""#)
        })
    }
}
