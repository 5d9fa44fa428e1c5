//! Applying a user's rights to what operators see.

use std::collections::HashMap;
use std::sync::OnceLock;

use belfry_journal::{QueueKind, SubscriptionRecord};
use belfry_message::Name;

use super::Operator;
use crate::VirtualHost;
use crate::names::SUBSCRIPTION_PREFIX;
use crate::policy::{Access, Right};
use crate::refusal::Refusal;

/// Checks a user's rights over queues, including subscriptions, whose names rights do not match. Use it for
/// one request only: it does not see subscriptions that are created later.
pub struct Scope<'a> {
    vhost: &'a VirtualHost,
    access: &'a Access,
    /// Loaded on first use. Several subscriptions may have the same name.
    subscriptions: OnceLock<HashMap<Name, Vec<SubscriptionRecord>>>,
}

impl<'a> Operator<'a> {
    pub fn scope(self, access: &'a Access) -> Scope<'a> {
        Scope { vhost: self.0, access, subscriptions: OnceLock::new() }
    }
}

impl Scope<'_> {
    pub fn allows(&self, any_of: &[Right], queue: &str) -> bool {
        self.access.allows(any_of, queue) || self.allows_subscription(any_of, queue)
    }

    pub fn check(&self, any_of: &[Right], queue: &str) -> Result<(), Refusal> {
        if self.allows(any_of, queue) { Ok(()) } else { self.access.check(any_of, queue) }
    }

    fn allows_subscription(&self, any_of: &[Right], name: &str) -> bool {
        name.starts_with(SUBSCRIPTION_PREFIX)
            && self.subscriptions().get(name).is_some_and(|namesakes| {
                namesakes.iter().all(|subscription| any_of.iter().any(|right| self.has(*right, subscription)))
            })
    }

    /// A user who manages the subscription's topics has every right over it. Its owner has all but `manage`.
    fn has(&self, right: Right, subscription: &SubscriptionRecord) -> bool {
        let is_own = subscription.owner.as_ref().is_none_or(|owner| Some(owner) == self.access.user());
        let over_topics: &[Right] = if is_own && right != Right::Manage {
            &[Right::Receive, Right::Manage]
        } else {
            &[Right::Manage]
        };
        subscription.sources.iter().all(|topic| self.access.check_address(over_topics, topic).is_ok())
    }

    fn subscriptions(&self) -> &HashMap<Name, Vec<SubscriptionRecord>> {
        self.subscriptions.get_or_init(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            for queue in &self.vhost.queues_by_id {
                if let QueueKind::Subscription(record) = &queue.record.kind {
                    by_name.entry(queue.name().clone()).or_default().push(record.clone());
                }
            }
            by_name
        })
    }
}
