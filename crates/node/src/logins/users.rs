//! A user, the stored hash of a password, and what a client presents at login.

use argon2::{Argon2, PasswordHash, PasswordHasher};
use belfry_message::Name;
use belfry_vhost::Rights;

const MAX_PASSWORD_BYTES: usize = 1024;

/// One `[[user]]` of the configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: Name,
    pub password: Password,
    pub rights: Rights,
    /// May read `/metrics`. They cover the whole process, so this is not among the rights in a virtual host.
    pub may_scrape: bool,
}

/// The Argon2 hash of a password.
#[derive(Clone, PartialEq)]
pub struct Password(pub(super) PasswordHash);

/// The user name and password that a client has sent.
pub struct Credentials {
    pub user: String,
    pub password: Vec<u8>,
}

impl Password {
    pub fn parse(text: &str) -> Option<Self> {
        let hash = PasswordHash::new(text).ok()?;
        let is_usable = argon2::Algorithm::new(hash.algorithm.as_str()).is_ok()
            && argon2::Params::try_from(&hash).is_ok()
            && hash.salt.is_some()
            && hash.hash.is_some();
        is_usable.then_some(Self(hash))
    }

    /// Hashes a password into the text that the configuration takes as `password_hash`.
    pub fn hash(password: &[u8]) -> Result<String, String> {
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            return Err(format!("a password must have from 1 to {MAX_PASSWORD_BYTES} bytes"));
        }
        Argon2::default()
            .hash_password(password)
            .map(|hash| hash.to_string())
            .map_err(|error| error.to_string())
    }
}

impl std::fmt::Debug for Password {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(secret)")
    }
}

impl Credentials {
    /// Parses a SASL PLAIN response. A client may not ask to act for another user.
    pub fn from_plain(response: &[u8]) -> Option<Self> {
        let [acting_for, user, password] = response.split(|byte| *byte == 0).collect::<Vec<_>>()[..] else {
            return None;
        };
        if !acting_for.is_empty() && acting_for != user {
            return None;
        }
        Some(Self { user: String::from_utf8(user.to_vec()).ok()?, password: password.to_vec() })
    }
}
