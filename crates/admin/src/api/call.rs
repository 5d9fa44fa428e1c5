//! What every handler is given, and how it waits for the broker.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use belfry_connectors::Connectors;
use belfry_message::Name;
use belfry_node::{LocalSession, Node};
use belfry_vhost::{Access, Reply, VirtualHost};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use utoipa::IntoParams;

use super::error::{Answer, ApiError};
use super::rights::{Need, check_entry};
use crate::Admin;

/// One request to one virtual host, with its other query parameters.
pub(super) struct Call<Query = NoQuery>(pub(super) Caller, pub(super) Query);

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) node: Arc<Node>,
    pub(super) vhost: Arc<VirtualHost>,
    pub(super) connectors: Arc<Connectors>,
    pub(super) access: Access,
    /// For histories and the log.
    pub(super) who: Name,
}

/// An ignored parameter could do harm: `purge?dry_run=true` must not purge.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoQuery {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct HostQuery {
    /// The virtual host. The default is `/`.
    vhost: Option<String>,
}

impl<S: Sync, Query: DeserializeOwned> FromRequestParts<S> for Call<Query> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let caller = parts.extensions.remove::<Caller>().ok_or_else(ApiError::stopped)?;
        Ok(Self(caller, own_parameters(&parts.uri)?))
    }
}

/// All but `vhost`, which every route takes.
pub(super) fn own_parameters<Query: DeserializeOwned>(uri: &Uri) -> Answer<Query> {
    let query = uri.query().unwrap_or_default();
    let others: Vec<_> = query.split('&').filter(|pair| !pair.starts_with("vhost=")).collect();
    parse(&others.join("&"))
}

pub(super) fn parse<Query: DeserializeOwned>(query: &str) -> Answer<Query> {
    let bad = |cause: &dyn std::fmt::Display| ApiError::invalid(format_args!("in the query: {cause}"));
    percent_encoding::percent_decode_str(query).decode_utf8().map_err(|error| bad(&error))?;
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| bad(&error))
}

impl Caller {
    /// There is no other way to a broker.
    pub(super) fn admit(admin: &Admin, request: &Request) -> Answer<Self> {
        let node =
            admin.active_node().map_err(|reason| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, reason))?;
        let access: Access = request.extensions().get().cloned().ok_or_else(ApiError::stopped)?;
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().ok_or_else(ApiError::stopped)?.0;
        let need = Need::of(request.method(), request.uri().path());
        let vhost = if let Need::Login = need {
            node.default_vhost()
        } else {
            let name = parse::<HostQuery>(request.uri().query().unwrap_or_default())?.vhost;
            let name = name.as_deref().unwrap_or("/");
            check_entry(&access, name)?;
            node.vhost(name).ok_or_else(|| ApiError::not_found(format_args!("no virtual host '{name}'")))?
        };
        let user = access.user().map(|user| format!("{user}@")).unwrap_or_default();
        let (vhost, connectors) = (vhost.clone(), admin.connectors.clone());
        let caller = Self { node, vhost, connectors, access, who: format!("http {user}{peer}").into() };
        caller.check(&need)?;
        Ok(caller)
    }

    pub(super) fn vhost(&self) -> &Name {
        &self.vhost.config().name
    }

    pub(super) fn log(&self, what: &str, target: impl Debug) {
        log(&self.who, self.vhost(), what, target);
    }

    /// Like [`ask`], and logs a success even if the caller has gone by then.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        what: &'static str,
        target: impl Fn(&T) -> String + Send + 'static,
        start: impl FnOnce(Reply<T>),
    ) -> Answer<T> {
        let (who, vhost) = (self.who.clone(), self.vhost().clone());
        ask(|reply| {
            start(Box::new(move |result| {
                if let Ok(value) = &result {
                    log(&who, &vhost, what, target(value));
                }
                reply(result);
            }));
        })
        .await
    }

    /// For what visits every queue, which would hold up the connections on a worker thread.
    pub(super) async fn survey<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Answer<T> {
        let caller = self.clone();
        tokio::task::spawn_blocking(move || look(&caller)).await.map_err(|_| ApiError::stopped())
    }

    pub(super) fn session(&self) -> Answer<LocalSession> {
        Ok(LocalSession::open(self.vhost.clone(), self.access.clone(), self.who.clone())?)
    }
}

fn log(who: &str, vhost: &str, what: &str, target: impl Debug) {
    tracing::info!(?who, ?vhost, ?target, "{what}");
}

pub(super) async fn ask<T: Send + 'static>(start: impl FnOnce(Reply<T>)) -> Answer<T> {
    let (sender, receiver) = oneshot::channel();
    start(Box::new(|result| drop(sender.send(result))));
    Ok(receiver.await.map_err(|_| ApiError::stopped())??)
}
