//! The whole server as a library: `Server::bind(config)?.run(stop).await`.

mod accepting;
mod config;
mod descriptors;
mod disk;
mod listener;
mod live;
mod protocols;
mod server;
mod stores;
#[cfg(test)]
mod tests;
mod turns;

pub use config::{Config, ConfigError, Listen, ListenAddress};
pub use listener::Port;
pub use live::Live;
pub use server::{ServeError, Server};
pub use stores::{HOSTS, UNFINISHED_COPY, host_folder, host_of, stores_in};
