//! Criterion benchmarks of the parts on a message's path. Run them with `cargo bench -p belfry-micro`.

mod codecs;
mod journal;
mod routing;
mod selectors;

use belfry_message::{Content, Dialect};
use bytes::Bytes;

/// The allocator that the broker uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion::criterion_group!(
    micro,
    codecs::stomp,
    codecs::amqp091,
    codecs::amqp10,
    selectors::selectors,
    routing::routing,
    journal::journal
);
criterion::criterion_main!(micro);

/// Random, so that compression cannot help.
fn body() -> Bytes {
    std::iter::repeat_with(|| fastrand::u8(..)).take(1024).collect()
}

fn content() -> Content {
    Content::new(Dialect::Stomp, b"region:north\nquantity:12\n", body())
}
