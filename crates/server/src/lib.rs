//! The whole server as a library: `Server::bind(config).await?.run(stop).await`.

mod config;
mod listener;
mod protocols;
mod server;
mod stores;
#[cfg(test)]
mod tests;

pub use config::{Config, ConfigError, Listen, ListenAddress};
pub use listener::Port;
pub use server::{ServeError, Server};
