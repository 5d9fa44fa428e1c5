//! Users and their passwords.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use belfry_message::Name;
use belfry_vhost::{Access, Refusal, RefusalKind, Rights, now};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::{Mutex, RwLock};
use sha2::Sha256;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use crate::throttle::Throttle;

/// Every refusal takes this long, so its time tells nothing, and guessing is slow.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

const MAX_PASSWORD_BYTES: usize = 1024;

/// Outlives the stores, and is changed in place by a reload.
pub struct Logins {
    accounts: RwLock<HashMap<Name, Arc<Account>>>,
    throttle: Mutex<Throttle>,
    /// One hash at a time leaves the other cores to traffic.
    hashing: Arc<Semaphore>,
    failures: AtomicU64,
}

/// One `[[user]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: Name,
    pub password: Password,
    pub rights: Rights,
    /// The metrics are of the whole process, so this is no right within a virtual host.
    pub may_scrape: bool,
}

/// An Argon2 hash.
#[derive(Clone, PartialEq)]
pub struct Password(PasswordHash);

pub struct Credentials {
    pub user: String,
    pub password: Vec<u8>,
}

struct Account {
    access: Access,
    password: Password,
    may_scrape: bool,
    /// A quick digest of the password, once that has been seen, so that it is hashed only once.
    proof: OnceLock<Vec<u8>>,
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

    /// What the configuration takes as `password_hash`.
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
    /// From SASL PLAIN's three parts. A client may not ask to act for another user.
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

impl Account {
    fn digest(&self, password: &[u8]) -> Hmac<Sha256> {
        let key = self.password.0.salt.as_ref().map_or(&[][..], |salt| salt.as_ref());
        Hmac::<Sha256>::new_from_slice(key).expect("a key may have any length").chain_update(password)
    }

    /// `None` until the right password has been given once.
    fn recognises(&self, password: &[u8]) -> Option<bool> {
        self.proof.get().map(|proof| self.digest(password).verify_slice(proof).is_ok())
    }

    fn verify(&self, password: &[u8]) -> bool {
        let is_right = Argon2::default().verify_password(password, &self.password.0).is_ok();
        if is_right {
            self.proof.get_or_init(|| self.digest(password).finalize().into_bytes().to_vec());
        }
        is_right
    }
}

impl Default for Logins {
    fn default() -> Self {
        let (accounts, throttle, failures) = Default::default();
        Self { accounts, throttle, hashing: Arc::new(Semaphore::new(1)), failures }
    }
}

impl Logins {
    /// Gives the users who are gone or have lost a right.
    pub fn replace(&self, users: &[User]) -> Vec<Name> {
        let mut accounts = self.accounts.write();
        let (mut old, mut losers) = (std::mem::take(&mut *accounts), Vec::new());
        for User { name, password, rights, may_scrape } in users.iter().cloned() {
            let earlier = old.remove(&name);
            let access = match &earlier {
                Some(earlier) => {
                    losers.extend(earlier.access.replace_rights(rights).then(|| name.clone()));
                    earlier.access.clone()
                }
                None => Access::of_user(name.clone(), rights),
            };
            let unchanged =
                earlier.filter(|earlier| earlier.password == password && earlier.may_scrape == may_scrape);
            let account = unchanged.unwrap_or_else(|| {
                Arc::new(Account { access, password, may_scrape, proof: OnceLock::new() })
            });
            accounts.insert(name, account);
        }
        for (name, gone) in old {
            gone.access.replace_rights(Rights::default());
            losers.push(name);
        }
        losers
    }

    /// Without users, any login or none is accepted.
    pub fn are_required(&self) -> bool {
        !self.accounts.read().is_empty()
    }

    /// Whether the user has `metrics = true`.
    pub fn may_scrape(&self, user: &str) -> bool {
        self.accounts.read().get(user).is_some_and(|account| account.may_scrape)
    }

    /// Since the program started.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    pub fn anonymous(&self) -> Result<Access, Refusal> {
        if self.are_required() {
            return Err(Refusal::new(
                RefusalKind::Forbidden,
                "access refused: a user name and password are needed",
            ));
        }
        Ok(Access::unrestricted())
    }

    /// The client learns only that it was refused. The log says why.
    pub async fn check(&self, credentials: Option<Credentials>, peer: IpAddr) -> Result<Access, Refusal> {
        let Some(credentials) = credentials.filter(|_| self.are_required()) else { return self.anonymous() };
        let started = Instant::now();
        let account = self.accounts.read().get(&*credentials.user).cloned();
        // An unknown name is not logged: it may be a password in the wrong field.
        let user = account.as_ref().and_then(|account| account.access.user().cloned());
        let reason = match account {
            None => "no such user",
            Some(account) => match self.try_password(&account, credentials.password, peer).await {
                Some(true) => return Ok(account.access.clone()),
                Some(false) => "wrong password",
                None => "too many failed logins from this address",
            },
        };
        self.failures.fetch_add(1, Ordering::Relaxed);
        tracing::warn!(%peer, user = user.as_deref(), reason, "login refused");
        sleep_until(started + REFUSAL_TIME).await;
        let text = "access refused: the user name or password is wrong, or too many logins have failed";
        Err(Refusal::new(RefusalKind::Forbidden, text))
    }

    /// `None` if the address has to wait.
    async fn try_password(&self, account: &Arc<Account>, password: Vec<u8>, peer: IpAddr) -> Option<bool> {
        let user = account.access.user()?;
        let may_try = || self.throttle.lock().allows(peer, user, now().uptime).then_some(());
        may_try()?;
        let mut turn = None;
        if account.proof.get().is_none() {
            turn = self.hashing.clone().acquire_owned().await.ok();
            // Those ahead in the line may have failed, or shown the password.
            may_try()?;
        }
        let (is_right, _turn) = match account.recognises(&password) {
            Some(is_right) => (is_right, turn),
            None => {
                // The turn goes with the work, which runs on even if this is dropped.
                let account = account.clone();
                spawn_blocking(move || (account.verify(&password), turn)).await.ok()?
            }
        };
        if !is_right {
            self.throttle.lock().note_failure(peer, user, now().uptime);
        }
        Some(is_right)
    }
}
