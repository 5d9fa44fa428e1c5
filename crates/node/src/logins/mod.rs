//! Checks logins against the configured users.

mod account;
mod throttle;
mod users;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belfry_message::Name;
use belfry_vhost::{Access, Refusal, RefusalKind, Rights, now};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use self::account::Account;
use self::throttle::Throttle;
pub use self::users::{Credentials, Password, User};

/// Every refusal takes this long, so its timing reveals nothing and guessing is slow.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// The users who may log in. It outlives each [`crate::Node`], and a reload changes it in place.
pub struct Logins {
    accounts: RwLock<HashMap<Name, Arc<Account>>>,
    throttle: Mutex<Throttle>,
    /// One hash at a time leaves the other cores to traffic.
    hashing: Arc<Semaphore>,
    failures: AtomicU64,
}

impl Default for Logins {
    fn default() -> Self {
        let (accounts, throttle, failures) = Default::default();
        Self { accounts, throttle, hashing: Arc::new(Semaphore::new(1)), failures }
    }
}

impl Logins {
    /// Returns the users who were removed or have lost a right.
    pub(crate) fn replace_users(&self, users: &[User]) -> Vec<Name> {
        let mut accounts = self.accounts.write();
        let (mut old, mut restricted) = (std::mem::take(&mut *accounts), Vec::new());
        for User { name, password, rights, may_scrape } in users.iter().cloned() {
            let earlier = old.remove(&name);
            let access = match &earlier {
                Some(earlier) => {
                    restricted.extend(earlier.access.replace_rights(rights).then(|| name.clone()));
                    earlier.access.clone()
                }
                None => Access::of_user(name.clone(), rights),
            };
            let unchanged =
                earlier.filter(|earlier| earlier.password == password && earlier.may_scrape == may_scrape);
            let account = unchanged.unwrap_or_else(|| {
                Arc::new(Account { access, password, may_scrape, cached_digest: OnceLock::new() })
            });
            accounts.insert(name, account);
        }
        for (name, gone) in old {
            gone.access.replace_rights(Rights::default());
            restricted.push(name);
        }
        restricted
    }

    /// Without users, any login or none is accepted.
    pub fn are_required(&self) -> bool {
        !self.accounts.read().is_empty()
    }

    /// Whether the user has `metrics = true`.
    pub fn may_scrape(&self, user: &str) -> bool {
        self.accounts.read().get(user).is_some_and(|account| account.may_scrape)
    }

    /// How many logins have been refused since the program started.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    /// The access of a client that gave no login, which is refused if there are users.
    pub fn anonymous(&self) -> Result<Access, Refusal> {
        if self.are_required() {
            return Err(Refusal::new(
                RefusalKind::Forbidden,
                "access refused: a user name and password are needed",
            ));
        }
        Ok(Access::unrestricted())
    }

    /// Checks a login. A client learns only that it was refused, and the log says why.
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
        sleep_until(started + REFUSAL_DELAY).await;
        let text = "access refused: the user name or password is wrong, or too many logins have failed";
        Err(Refusal::new(RefusalKind::Forbidden, text))
    }

    /// Returns whether the password is right, or `None` if the address is throttled.
    async fn try_password(&self, account: &Arc<Account>, password: Vec<u8>, peer: IpAddr) -> Option<bool> {
        let user = account.access.user()?;
        let may_try = || self.throttle.lock().allows(peer, user, now().uptime).then_some(());
        may_try()?;
        let mut permit = None;
        if account.cached_digest.get().is_none() {
            permit = self.hashing.clone().acquire_owned().await.ok();
            // While this waited, other logins from the address may have failed.
            may_try()?;
        }
        let (is_right, _permit) = match account.check_cached(&password) {
            Some(is_right) => (is_right, permit),
            None => {
                // The permit moves into the task, which runs on even if this future is dropped.
                let account = account.clone();
                spawn_blocking(move || (account.verify(&password), permit)).await.ok()?
            }
        };
        if !is_right {
            self.throttle.lock().record_failure(peer, user, now().uptime);
        }
        Some(is_right)
    }
}
