//! The console's files, which are compiled into the binary.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::IntoResponse;
use axum::routing::get;

/// Only the console's own files run, no other site can frame it, and the browser refuses to turn
/// any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../console/", $name))),)*]
    };
}

const PAGE: &str = include_str!("../console/index.html");

/// Each file's path under `/console/`, and its text.
const FILES: &[(&str, &str)] = embed![
    "bell.svg",
    "lib/api.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/layout.js",
    "lib/live.js",
    "lib/route.js",
    "lib/samples.js",
    "main.js",
    "pages/connections.js",
    "pages/connector.js",
    "pages/connectors.js",
    "pages/failures.js",
    "pages/job.js",
    "pages/jobs.js",
    "pages/message.js",
    "pages/overview.js",
    "pages/queue-messages.js",
    "pages/queue.js",
    "pages/queues.js",
    "pages/routing.js",
    "pages/send.js",
    "styles/charts.css",
    "styles/controls.css",
    "styles/dialogs.css",
    "styles/frame.css",
    "styles/messages.css",
    "styles/panels.css",
    "styles/tables.css",
    "styles/theme.css",
    "views/body.js",
    "views/bulk.js",
    "views/charts.js",
    "views/connectors.js",
    "views/consumers.js",
    "views/dialogs.js",
    "views/editor.js",
    "views/icons.js",
    "views/jobs.js",
    "views/keyboard.js",
    "views/lists.js",
    "views/message-actions.js",
    "views/messages.js",
    "views/queues.js",
    "views/reschedule.js",
    "views/schedule.js",
    "views/sections.js",
    "views/sidebar.js",
    "views/table.js",
    "views/traffic.js",
    "views/widgets.js",
];

pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = Router::new().route("/", get(async || serve("text/html; charset=utf-8", PAGE)));
    FILES.iter().fold(page, |router, &(name, text)| {
        let content_type = content_type(name).expect("only files of known types are embedded");
        router.route(&format!("/console/{name}"), get(async move || serve(content_type, text)))
    })
}

fn content_type(name: &str) -> Option<&'static str> {
    match name.rsplit_once('.')?.1 {
        "js" => Some("text/javascript; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}

fn serve(content_type: &'static str, text: &'static str) -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, a browser must not mix old files with new.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}
