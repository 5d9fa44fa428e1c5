//! The bodies of SASL frames.

use bytes::Bytes;

use super::Symbol;
use super::composite::{choice, composite, one_of};

one_of! {
    /// The body of a SASL frame.
    pub enum Sasl = "a SASL frame body" {
        Mechanisms(SaslMechanisms),
        Init(SaslInit),
        Challenge(SaslChallenge),
        Response(SaslResponse),
        Outcome(SaslOutcome),
    }
}

composite! {
    /// The mechanisms that the server offers.
    pub struct SaslMechanisms = 0x40 {
        mechanisms: Vec<Symbol>,
    }

    /// The client's choice of mechanism, usually with its credentials.
    pub struct SaslInit = 0x41 {
        mechanism: Symbol,
        initial_response: Option<Bytes>,
        hostname: Option<String>,
    }

    /// The server's request for more.
    pub struct SaslChallenge = 0x42 {
        challenge: Bytes,
    }

    /// The client's answer to a challenge.
    pub struct SaslResponse = 0x43 {
        response: Bytes,
    }

    /// The server's decision, which ends the exchange.
    pub struct SaslOutcome = 0x44 {
        code: SaslCode,
        additional_data: Option<Bytes>,
    }
}

choice! {
    /// Whether the login succeeded, or why not.
    pub enum SaslCode: u8 = "a SASL code", absent None;
    #[default]
    Ok = 0,
    BadCredentials = 1,
    SystemError = 2,
    PermanentError = 3,
    TemporaryError = 4,
}
