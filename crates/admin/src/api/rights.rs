//! What each route needs of its user. It is checked before the route's handler runs.

use std::borrow::Cow;

use axum::http::Method;
use belfry_message::{Address, Destination};
use belfry_vhost::{Access, Right, Scope};
use percent_encoding::percent_decode_str;

use super::call::Caller;
use super::error::Answer;

pub(super) const TO_READ: &[Right] = &[Right::Receive, Right::Manage];
pub(super) const TO_TAKE: &[Right] = &[Right::Receive];
pub(super) const TO_FILL: &[Right] = &[Right::Send, Right::Manage];
pub(super) const TO_MANAGE: &[Right] = &[Right::Manage];

pub(super) enum Need<'a> {
    /// The route is in no virtual host.
    Login,
    /// The handler shows and touches only what is the user's.
    Entry,
    Send(Cow<'a, str>),
    /// One of these rights over this queue.
    Queue(&'static [Right], Cow<'a, str>),
    Administrator,
}

impl<'a> Need<'a> {
    /// A route that is not listed here is for administrators.
    pub(super) fn of(method: &Method, path: &'a str) -> Self {
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let steps: Vec<_> = path.split('/').skip(2).collect();
        // A name that is not UTF-8 gets no further than its handler's `Path`.
        let decode = |name: &'a str| percent_decode_str(name).decode_utf8_lossy();
        let queue = |rights, name: &'a str| Self::Queue(rights, decode(name));
        match (method, &steps[..]) {
            ("GET", ["vhosts"]) | ("POST", ["leases", _, "ack" | "release" | "extend"]) => Self::Login,

            ("GET", ["overview" | "queues" | "subscriptions" | "exchanges" | "bindings" | "cron"])
            | ("GET", ["connections" | "consumers"])
            | ("DELETE", ["connections" | "consumers" | "jobs", _])
            | ("GET", ["jobs"] | ["jobs", _] | ["jobs", _, "body"])
            | ("POST", ["jobs", _, "reschedule" | "pause" | "resume" | "fire"])
            | ("GET", ["connectors" | "forwarders"] | ["connectors" | "forwarders", _])
            | ("POST", ["connectors" | "forwarders", _, "activate" | "deactivate"]) => Self::Entry,

            ("POST", ["queues" | "topics", name, "messages"]) => Self::Send(decode(name)),
            ("POST", ["queues", name, "receive"]) => queue(TO_TAKE, name),
            ("GET", ["queues", name]) => queue(Right::ANY, name),
            ("GET", ["queues", name, "messages"] | ["queues", name, "messages", _])
            | ("GET", ["queues", name, "messages", _, "body"]) => queue(TO_READ, name),

            ("PUT" | "DELETE", ["queues", name])
            | ("POST", ["queues", name, "pause" | "resume" | "purge" | "redrive" | "move" | "delete"])
            | ("DELETE", ["queues", name, "messages", _])
            | ("PUT", ["queues", name, "messages", _, "body" | "properties"])
            | ("POST", ["queues", name, "messages", _, "hold" | "retry" | "move"]) => queue(TO_MANAGE, name),

            _ => Self::Administrator,
        }
    }
}

impl Caller {
    pub(super) fn check(&self, need: &Need) -> Answer<()> {
        let access = &self.access;
        match need {
            Need::Login | Need::Entry => Ok(()),
            Need::Send(name) => {
                let check = |name: &str| access.check_send(&Address::Queue(name.into()));
                // The session checks again, once it is known whether this is a name or a composite.
                let is_allowed_in_parts =
                    |whole: Destination<'_>| whole.parts().all(|part| check(part).is_ok());
                if Destination::parse(name).is_ok_and(is_allowed_in_parts) {
                    Ok(())
                } else {
                    Ok(check(name)?)
                }
            }
            Need::Queue(any_of, name) => self.check_queue(any_of, name),
            Need::Administrator if access.is_administrator() => Ok(()),
            Need::Administrator => Err(access.refusal("is no administrator").into()),
        }
    }

    /// Work that lasts asks again as it goes, because a reload may have changed the users.
    pub(super) fn check_queue(&self, any_of: &[Right], queue: &str) -> Answer<()> {
        if self.access.user().is_none() {
            self.node.logins.anonymous()?;
        }
        check_entry(&self.access, self.vhost())?;
        Ok(self.scope().check(any_of, queue)?)
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        self.vhost.operator().scope(&self.access)
    }
}

pub(super) fn check_entry(access: &Access, host: &str) -> Answer<()> {
    if access.may_enter(host) {
        return Ok(());
    }
    Err(access.refusal(format_args!("may not enter vhost '{host}'")).into())
}
