//! The bodies of SASL frames.

use bytes::Bytes;

use super::Symbol;
use super::composite::{choice, composite, one_of};

one_of! {
    pub enum Sasl = "a SASL frame body" {
        Mechanisms(SaslMechanisms),
        Init(SaslInit),
        Challenge(SaslChallenge),
        Response(SaslResponse),
        Outcome(SaslOutcome),
    }
}

composite! {
    pub struct SaslMechanisms = 0x40 {
        mechanisms: Vec<Symbol>,
    }

    pub struct SaslInit = 0x41 {
        mechanism: Symbol,
        initial_response: Option<Bytes>,
        hostname: Option<String>,
    }

    pub struct SaslChallenge = 0x42 {
        challenge: Bytes,
    }

    pub struct SaslResponse = 0x43 {
        response: Bytes,
    }

    pub struct SaslOutcome = 0x44 {
        code: SaslCode,
        additional_data: Option<Bytes>,
    }
}

choice! {
    pub enum SaslCode: u8 = "a SASL code", absent None;
    #[default]
    Ok = 0,
    BadCredentials = 1,
    SystemError = 2,
    PermanentError = 3,
    TemporaryError = 4,
}
