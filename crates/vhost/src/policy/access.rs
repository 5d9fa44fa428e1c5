//! What a user may do. A right is over names, whether of queues, topics or exchanges.

use std::sync::Arc;

use belfry_message::{Address, Fingerprint, Name, TOPIC_EXCHANGE};
use parking_lot::RwLock;

use super::pattern::Pattern;
use crate::names::{SERVER_NAMED_PREFIX, TEMPORARY_PREFIX, is_generated, virtual_topic};
use crate::refusal::{Refusal, RefusalKind};

const EVERYTHING: &str = ">";

/// Who a client is, and what it may do. It has no default, so that full rights are never given by omission.
#[derive(Clone, Debug)]
pub struct Access(Option<Arc<User>>);

#[derive(Debug)]
struct User {
    name: Name,
    /// It follows the prefix in the names that the broker makes for this user.
    tag: String,
    rights: RwLock<Rights>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rights {
    pub virtual_hosts: Vec<Name>,
    pub send: Vec<Pattern>,
    pub receive: Vec<Pattern>,
    pub manage: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Send,
    Receive,
    Manage,
}

impl Right {
    pub const ANY: &[Self] = &[Self::Send, Self::Receive, Self::Manage];

    /// Either makes a destination's jobs a user's own.
    pub const OVER_JOBS: &[Self] = &[Self::Send, Self::Manage];

    fn as_str(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Manage => "manage",
        }
    }
}

impl Rights {
    fn patterns(&self, right: Right) -> &[Pattern] {
        match right {
            Right::Send => &self.send,
            Right::Receive => &self.receive,
            Right::Manage => &self.manage,
        }
    }

    fn cover(&self, right: Right, name: &str) -> bool {
        self.patterns(right).iter().any(|pattern| pattern.covers(name))
    }

    fn include(&self, other: &Self) -> bool {
        let keeps = |right| other.patterns(right).iter().all(|pattern| self.cover(right, pattern.as_str()));
        Right::ANY.iter().copied().all(keeps)
            && other.virtual_hosts.iter().all(|host| self.virtual_hosts.contains(host))
    }
}

impl Access {
    /// For the broker's own work, and for clients of a broker without users.
    pub fn unrestricted() -> Self {
        Self(None)
    }

    pub fn of_user(name: Name, rights: Rights) -> Self {
        let tag = format!("{:x}-", Fingerprint::of(name.as_bytes()).0);
        Self(Some(Arc::new(User { name, tag, rights: RwLock::new(rights) })))
    }

    pub fn user(&self) -> Option<&Name> {
        self.0.as_ref().map(|user| &user.name)
    }

    /// It holds at once for every clone. Says whether the user has lost something, which its
    /// running consumers would keep.
    pub fn replace_rights(&self, new: Rights) -> bool {
        self.0.as_ref().is_some_and(|user| {
            let mut rights = user.rights.write();
            let has_lost = !new.include(&rights);
            *rights = new;
            has_lost
        })
    }

    pub fn may_enter(&self, host: &str) -> bool {
        self.0.as_ref().is_none_or(|user| user.rights.read().virtual_hosts.iter().any(|own| &**own == host))
    }

    /// Whether it may manage every name, and so also what belongs to other users.
    pub fn is_administrator(&self) -> bool {
        self.0.as_ref().is_none_or(|user| user.rights.read().cover(Right::Manage, EVERYTHING))
    }

    /// Whether it has one of the rights over a name, or over all that a wildcard stands for.
    pub fn allows(&self, any_of: &[Right], name: &str) -> bool {
        let Some(user) = &self.0 else { return true };
        let rights = user.rights.read();
        if is_generated(name) {
            let rest = name.strip_prefix(TEMPORARY_PREFIX).or_else(|| name.strip_prefix(SERVER_NAMED_PREFIX));
            return rest.is_some_and(|rest| rest.starts_with(&user.tag))
                || rights.cover(Right::Manage, EVERYTHING);
        }
        // Merely naming such a queue subscribes it to its topic.
        virtual_topic(name)
            .is_none_or(|topic| rights.cover(Right::Receive, topic) || rights.cover(Right::Manage, topic))
            && any_of.iter().any(|right| rights.cover(*right, name))
    }

    pub fn check(&self, any_of: &[Right], name: &str) -> Result<(), Refusal> {
        if self.allows(any_of, name) { Ok(()) } else { Err(self.lacks(any_of, name)) }
    }

    pub fn check_address(&self, any_of: &[Right], address: &Address) -> Result<(), Refusal> {
        self.first_denied(any_of, address).map_or(Ok(()), |name| Err(self.lacks(any_of, name)))
    }

    /// Whoever has been told a temporary destination's name may answer there. Nobody can guess it.
    pub fn check_send(&self, address: &Address) -> Result<(), Refusal> {
        if is_topic(address) {
            return self.check_address(&[Right::Send], address);
        }
        names(address)
            .filter(|name| !is_generated(name))
            .try_for_each(|name| self.check(&[Right::Send], name))
    }

    fn first_denied<'a>(&self, any_of: &[Right], address: &'a Address) -> Option<&'a str> {
        let user = self.0.as_ref()?;
        // A topic is only a key, which the broker never gives out and wildcards can match.
        let is_covered = |key| any_of.iter().any(|right| user.rights.read().cover(*right, key));
        names(address)
            .find(|name| !if is_topic(address) { is_covered(name) } else { self.allows(any_of, name) })
    }

    fn lacks(&self, any_of: &[Right], name: &str) -> Refusal {
        let rights: Vec<_> = any_of.iter().map(|right| right.as_str()).collect();
        self.refusal(format_args!("has no right to {} '{name}'", rights.join(" or ")))
    }

    /// For what can reach any key of an exchange.
    pub fn check_exchange(&self, any_of: &[Right], exchange: &str) -> Result<(), Refusal> {
        self.check(any_of, if goes_by_keys(exchange) { EVERYTHING } else { exchange })
    }

    pub fn owns_job(&self, destinations: &[Address]) -> bool {
        destinations.iter().all(|address| self.first_denied(Right::OVER_JOBS, address).is_none())
    }

    pub fn refusal(&self, what: impl std::fmt::Display) -> Refusal {
        let user = self.user().map_or("", |name| name);
        Refusal::new(RefusalKind::Forbidden, format_args!("access refused: user '{user}' {what}"))
    }

    pub(crate) fn tag(&self) -> &str {
        self.0.as_ref().map_or("", |user| &user.tag)
    }

    /// The patterns of its own jobs' destinations, unless those are all jobs.
    pub(crate) fn job_patterns(&self) -> Option<Vec<Name>> {
        let user = self.0.as_ref().filter(|_| !self.is_administrator())?;
        let rights = user.rights.read();
        Some(rights.send.iter().chain(&rights.manage).map(|pattern| pattern.as_str().into()).collect())
    }
}

/// Whether a job is among those that [`Access::job_patterns`] stand for.
pub(crate) fn is_job_of(patterns: &[Name], destinations: &[Address]) -> bool {
    let is_covered = |name| patterns.iter().any(|pattern| Pattern::new(pattern.clone()).covers(name));
    destinations.iter().flat_map(names).all(|name| !is_generated(name) && is_covered(name))
}

fn is_topic(address: &Address) -> bool {
    address.exchange_name() == TOPIC_EXCHANGE && !matches!(address, Address::TemporaryTopic(_))
}

/// These exchanges are only another way to name queues and topics.
fn goes_by_keys(exchange: &str) -> bool {
    exchange.is_empty() || exchange == TOPIC_EXCHANGE
}

/// What a right must cover.
fn names(address: &Address) -> impl Iterator<Item = &str> {
    let (first, more) = match address {
        Address::Exchange { exchange, .. } if !goes_by_keys(exchange) => (exchange, None),
        Address::Exchange { key, more_keys, .. } => (key, more_keys.as_deref()),
        _ => (address.name(), None),
    };
    [first].into_iter().chain(more.unwrap_or_default()).map(|name| &**name)
}
