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

use super::courier::Undelivered;
use super::notice::Notice;
use crate::Secret;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The mail is safe by then, so a server that dawdles is not waited for.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(200);

/// The enhanced status codes (RFC 3463, RFC 7505) that blame the recipient's address or the mail's size.
const FINAL_STATUSES: [&str; 8] = ["5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1", "5.2.3", "5.3.4"];

/// Those that blame its content begin so.
const CONTENT_STATUSES: &str = "5.6.";

/// The mail server that alerts go through.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Smtp {
    host: String,
    port: u16,
    from: Mailbox,
    tls: Security,
    /// In PEM, to be trusted in place of the machine's.
    authorities: Option<Vec<u8>>,
    login: Option<(Secret, Secret)>,
    timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with the line [smtp]")]
struct Written {
    #[serde(deserialize_with = "host")]
    host: String,
    #[serde(default, deserialize_with = "port")]
    port: Option<u16>,
    from: MailAddress,
    tls: Option<Security>,
    #[serde(default, rename = "ca_file", deserialize_with = "crate::endpoint::authorities")]
    authorities: Option<Vec<u8>>,
    username: Option<Secret>,
    password: Option<Secret>,
    timeout: Option<ConfigDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Security {
    StartTls,
    Implicit,
    None,
}

/// An address, perhaps with a name before it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MailAddress(pub(super) Mailbox);

impl Smtp {
    pub(super) async fn send(&self, notice: &Notice, to: &Mailbox, zone: &Zone) -> Result<(), Undelivered> {
        let mail = self.compose(notice, to, zone).map_err(|error| Undelivered::Refused(error.to_string()))?;
        let server = format!("mail server {}:{}", self.host, self.port);
        let later = |error: Error| Undelivered::Later(format!("{server}: {error}"));
        let exchange = async {
            let mut connection = self.connect().await.map_err(later)?;
            // Up to here a refusal is the configuration's fault, and the alert waits for that to be mended.
            connection.command(Mail::new(Some(self.from.email.clone()), Vec::new())).await.map_err(later)?;
            let handing_over = async {
                connection.command(Rcpt::new(to.email.clone(), Vec::new())).await?;
                connection.command(Data).await?;
                connection.message(&mail.formatted()).await
            };
            match handing_over.await {
                Ok(_) => Ok(connection),
                Err(error) if is_final(&error) => Err(Undelivered::Refused(format!("{server}: {error}"))),
                Err(error) => Err(later(error)),
            }
        };
        let silent = |_| Undelivered::Later(format!("{server}: no answer within the timeout"));
        let mut connection = timeout(self.timeout, exchange).await.map_err(silent)??;
        timeout(GOODBYE_TIMEOUT, connection.abort()).await.ok();
        Ok(())
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, Error> {
        let (server, hello) = ((self.host.as_str(), self.port), ClientId::default());
        let implicit = (self.tls == Security::Implicit).then(|| self.trust()).transpose()?;
        let mut connection =
            AsyncSmtpConnection::connect_tokio1(server, None, &hello, implicit, None).await?;
        if self.tls == Security::StartTls {
            connection.starttls(self.trust()?, &hello).await?;
        }
        if let Some((user, password)) = &self.login {
            let credentials = Credentials::new(user.expose().to_owned(), password.expose().to_owned());
            connection.auth(DEFAULT_MECHANISMS, &credentials).await?;
        }
        Ok(connection)
    }

    fn trust(&self) -> Result<TlsParameters, Error> {
        let parameters = TlsParameters::builder(self.host.clone());
        let Some(pem) = &self.authorities else { return parameters.build() };
        parameters
            .certificate_store(CertificateStore::None)
            .add_root_certificate(Certificate::from_pem(pem)?)
            .build()
    }

    fn compose(&self, notice: &Notice, to: &Mailbox, zone: &Zone) -> Result<Message, lettre::error::Error> {
        let domain = self.from.email.domain();
        let automatic =
            HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        let mut mail = Message::builder()
            .from(self.from.clone())
            .to(to.clone())
            .date(SystemTime::UNIX_EPOCH + Duration::from_millis(notice.at.as_millis()))
            .message_id(Some(format!("<{}@{domain}>", notice.id())))
            // A reader would decode whatever follows "=?" in a name.
            .subject(format!("[Belfry] {}", notice.summary.replace("=?", "= ?")))
            .raw_header(automatic)
            .header(ContentType::TEXT_PLAIN);
        if !notice.is_first() {
            let first = format!("<{}-1@{domain}>", notice.incident);
            mail = mail.in_reply_to(first.clone()).references(first);
        }
        mail.body(notice.in_words(zone))
    }
}

/// A bare 550 or 554 does not tell: servers also answer so when they will not relay for Belfry, or
/// dislike its sender address, and those can be mended.
fn is_final(error: &Error) -> bool {
    let text = std::error::Error::source(error).map(ToString::to_string).unwrap_or_default();
    let status = text.split_whitespace().next().unwrap_or_default();
    error.is_permanent() && (FINAL_STATUSES.contains(&status) || status.starts_with(CONTENT_STATUSES))
}

impl TryFrom<Written> for Smtp {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let Written { host, port, from: MailAddress(from), tls, authorities, username, password, timeout } =
            written;
        let tls = tls.unwrap_or(if port == Some(465) { Security::Implicit } else { Security::StartTls });
        let port = port.unwrap_or(match tls {
            Security::StartTls => 587,
            Security::Implicit => 465,
            Security::None => 25,
        });
        if username.is_some() != password.is_some() {
            return Err("[smtp] needs both username and password, or neither");
        }
        if tls == Security::None && authorities.is_some() {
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

impl<'de> Deserialize<'de> for Security {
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
