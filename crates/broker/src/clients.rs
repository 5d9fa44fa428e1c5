//! Client ids, and the destinations that end with their client.

use std::collections::HashMap;
use std::hash::BuildHasher;

use belfry_journal::{ExchangeKind, ExchangeRecord, QueueKind, SubscriptionRecord};
use belfry_message::{Address, Fingerprint, Name, Now};

use crate::{Access, Broker, Refusal, RefusalKind};

/// No client may make a name that begins so, and one that is gone is never made again.
pub(crate) const TEMPORARY_PREFIX: &str = "amq.temporary-";
pub(crate) const SERVER_NAMED_PREFIX: &str = "amq.gen-";
pub(crate) const SUBSCRIPTION_PREFIX: &str = "subscription:";

/// Only the broker makes such a queue. Made on first use, it would wait for a consumer that has
/// gone, or hide a subscription from operators.
pub(crate) fn is_generated(name: &str) -> bool {
    [TEMPORARY_PREFIX, SERVER_NAMED_PREFIX, SUBSCRIPTION_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}

/// One connection, for as long as the broker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientKey {
    number: u64,
    /// Marks its messages. It is the same for connections of one user with one client id.
    pub(crate) sender: Fingerprint,
    /// The same for the client id alone, which is what a no-local subscription stores beside its owner.
    pub(crate) id: Fingerprint,
}

/// A user changes only these bits of its client id's fingerprint. So a subscription that was made before
/// there were users still knows its client by the others.
const USER_BITS: u64 = 0xffff;

fn sender_of(id: Fingerprint, user: Option<&Name>) -> Fingerprint {
    Fingerprint(id.0 ^ user.map_or(0, |user| Fingerprint::of(user.as_bytes()).0 & USER_BITS))
}

/// Whether a no-local subscription leaves out this sender's messages.
pub(crate) fn skips(subscription: &SubscriptionRecord, sender: Option<Fingerprint>) -> bool {
    subscription.skipped_sender.zip(sender).is_some_and(|(id, sender)| {
        (id.0 ^ sender.0) & !USER_BITS == 0
            && (sender == id
                || subscription.owner.as_ref().is_none_or(|owner| sender == sender_of(id, Some(owner))))
    })
}

#[derive(Default)]
pub(crate) struct Clients {
    /// For each user and client id in use: by how many connections, and whether one wants it alone.
    ids: HashMap<(Option<Name>, Name), (usize, bool)>,
    /// Temporary destinations and exclusive queues.
    owned: HashMap<ClientKey, Vec<Address>>,
}

impl Clients {
    pub(crate) fn add_owned(&mut self, owner: ClientKey, address: Address) {
        self.owned.entry(owner).or_default().push(address);
    }

    pub(crate) fn remove_owned(&mut self, owner: ClientKey, name: &str) {
        self.owned.entry(owner).and_modify(|owned| owned.retain(|address| &**address.name() != name));
    }
}

pub(crate) fn check_owner(
    owner: Option<ClientKey>,
    client: ClientKey,
    what: &str,
    name: &str,
) -> Result<(), Refusal> {
    if owner.is_some_and(|owner| owner != client) {
        let text =
            format!("cannot obtain exclusive access to {what} '{name}': it belongs to another connection");
        return Err(Refusal::new(RefusalKind::Locked, text));
    }
    Ok(())
}

impl Broker {
    pub fn connect(&self, access: &Access, id: Option<&Name>, alone: bool) -> Result<ClientKey, Refusal> {
        let unique = self.next_id();
        let key = |id| ClientKey { number: unique.sequence, sender: sender_of(id, access.user()), id };
        let Some(id) = id else {
            return Ok(key(Fingerprint::of(unique.to_string())));
        };
        let mut topology = self.topology.lock();
        let (users, is_sole) = topology.clients.ids.entry((access.user().cloned(), id.clone())).or_default();
        if *users > 0 && (alone || *is_sole) {
            return Err(Refusal::new(
                RefusalKind::InUse,
                format_args!("the client id '{id}' is already connected"),
            ));
        }
        (*users, *is_sole) = (*users + 1, alone);
        Ok(key(Fingerprint::of(id.as_bytes())))
    }

    pub fn disconnect(&self, client: ClientKey, access: &Access, id: Option<&Name>, now: Now) {
        let owned = {
            let clients = &mut self.topology.lock().clients;
            if let Some(id) = id.map(|id| (access.user().cloned(), id.clone()))
                && let Some((users, is_sole)) = clients.ids.remove(&id).filter(|(users, _)| *users > 1)
            {
                clients.ids.insert(id, (users - 1, is_sole));
            }
            clients.owned.remove(&client).unwrap_or_default()
        };
        owned.iter().for_each(|address| self.delete_owned(client, address, now));
    }

    pub fn create_temporary_queue(
        &self,
        owner: ClientKey,
        access: &Access,
        now: Now,
    ) -> Result<Address, Refusal> {
        self.check_room_for_destination()?;
        let name = self.generated_name(TEMPORARY_PREFIX, access);
        self.create_queue(
            &mut self.topology.lock(),
            name.clone(),
            QueueKind::Temporary,
            false,
            Some(owner),
            now,
        );
        Ok(Address::TemporaryQueue(name))
    }

    /// A temporary topic is an exchange of its own, so that no wildcard reaches it.
    pub fn create_temporary_topic(&self, owner: ClientKey, access: &Access) -> Result<Address, Refusal> {
        self.check_room_for_destination()?;
        let name = self.generated_name(TEMPORARY_PREFIX, access);
        let topology = &mut self.topology.lock();
        let record =
            ExchangeRecord { durable: false, internal: true, ..built_in(&name, ExchangeKind::Fanout) };
        self.add_exchange(record, Some(owner));
        topology.clients.add_owned(owner, Address::TemporaryTopic(name.clone()));
        Ok(Address::TemporaryTopic(name))
    }

    /// Does nothing unless the destination is the client's own.
    pub fn delete_owned(&self, client: ClientKey, address: &Address, now: Now) {
        let topology = &mut self.topology.lock();
        let name = address.name();
        if let Address::TemporaryTopic(_) = address {
            if self.exchange_named(name).is_some_and(|exchange| exchange.owner == Some(client)) {
                topology.clients.remove_owned(client, name);
                self.remove_exchange(topology, name);
            }
        } else if let Some(queue) = self.queue_named(name).filter(|queue| queue.owner == Some(client)) {
            self.remove_queue(topology, &queue, now, |_| true);
        }
    }

    pub(crate) fn generated_name(&self, prefix: &str, access: &Access) -> Name {
        let id = self.next_id();
        format!("{prefix}{}{}-{}-{:016x}", access.tag(), id.run, id.sequence, self.name_key.hash_one(id))
            .into()
    }
}

pub(crate) fn built_in(name: &str, kind: ExchangeKind) -> ExchangeRecord {
    ExchangeRecord {
        name: name.into(),
        kind,
        delayed: false,
        durable: true,
        auto_delete: false,
        internal: false,
        alternate: None,
    }
}
