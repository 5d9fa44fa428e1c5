//! From a send to the queues that it reaches. Nothing is enqueued.

use std::sync::Arc;

use belfry_journal::MemoryStore;
use belfry_message::{Address, ControlHeaders, Draft, Expiry, Properties};
use belfry_vhost::session::Commit;
use belfry_vhost::{Access, Binding, Config, NamedTarget, QueueDeclaration, VirtualHost, now};
use criterion::Criterion;

const QUEUES: usize = 10_000;
const SUBSCRIBERS: usize = 100;

pub(crate) fn routing(criterion: &mut Criterion) {
    let (now, access) = (now(), Access::unrestricted());
    let (vhost, _writer) =
        VirtualHost::recover(Arc::new(MemoryStore::default()), Config::default(), Arc::new(()), now).unwrap();
    let client = vhost.topology().connect(&access, None, false).unwrap();
    for number in 0..QUEUES {
        let queue = format!("orders.{number}");
        let declaration = QueueDeclaration { name: Some(queue.as_str().into()), ..Default::default() };
        vhost.topology().declare_queue(client, &access, declaration, now).unwrap();
        let bind = |exchange: &str, key: &str| {
            let target = NamedTarget::Queue(queue.as_str().into());
            let binding = Binding {
                exchange: exchange.into(),
                target,
                key: key.into(),
                arguments: Properties::default(),
            };
            vhost.topology().bind(client, binding).unwrap();
        };
        bind("amq.direct", &queue);
        bind("amq.topic", &format!("shop.*.{number}.#"));
        if number < SUBSCRIBERS {
            bind("amq.topic", "news");
        }
    }

    let content = crate::content();
    let mut group = criterion.benchmark_group("routing");
    for (name, address) in [
        ("to one of 10,000 queues", "/queue/orders.5000"),
        ("by one of 10,000 direct bindings", "/exchange/amq.direct/orders.5000"),
        ("by one of 10,000 patterns", "/topic/shop.north.5000.paid.card"),
        ("to 100 subscribers", "/topic/news"),
    ] {
        let address = [Address::parse(address).unwrap()];
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let draft = Draft {
                    persistent: true,
                    priority: None,
                    expiry: Expiry::Never,
                    group: None,
                    control_headers: ControlHeaders::default(),
                    content: content.clone(),
                };
                let publish = vhost.publisher().interpret(&address, draft, client, &access, now).unwrap();
                let unrouted = Commit::new(None).add(&vhost, publish, now);
                assert!(unrouted.is_none());
            });
        });
    }
}
