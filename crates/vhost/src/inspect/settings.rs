//! Showing a queue's effective settings, and where each comes from.

use std::time::Duration;

use belfry_journal::{QueueKind, QueueRecord};
use bytesize::ByteSize;

use crate::policy::{
    Arguments, DeadLetterTarget, Matching, OnExhausted, OnExpired, Overflow, Policy, Settings, policy_name,
};

/// One effective setting, as the configuration would write it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: &'static str,
    pub value: String,
    /// `default`, `policy "orders.>"` or `argument x-max-length`.
    pub source: String,
}

pub(super) fn explain(record: &QueueRecord, settings: &Settings, policies: &[Policy]) -> Vec<Setting> {
    let all = Matching::new(policies, policy_name(record));
    let removing = Matching { exact: record.kind == QueueKind::DeadLetters, ..all };
    let arguments = match &record.kind {
        QueueKind::Declared { arguments, .. } => Arguments::parse(arguments).unwrap_or_default(),
        _ => Arguments::default(),
    };
    let setting = |key, value, among: Matching<'_>, is_set: fn(&Policy) -> bool| {
        let argument = arguments.overriding(key).map(|name| format!("argument {name}"));
        let policy =
            || among.get(|policy| is_set(policy).then(|| format!("policy \"{}\"", policy.pattern.as_str())));
        Setting { key, value, source: argument.or_else(policy).unwrap_or_else(|| "default".to_owned()) }
    };
    let span = |span: Option<Duration>| humantime::format_duration(span.unwrap_or_default()).to_string();
    let delays: Vec<_> = settings.retry_delays.iter().map(|delay| span(Some(*delay))).collect();
    let on_exhausted = match settings.on_exhausted {
        OnExhausted::DeadLetter => "dead-letter",
        OnExhausted::Drop => "drop",
        OnExhausted::Hold => "hold",
    };
    let on_expired = if settings.on_expired == OnExpired::Drop { "drop" } else { "dead-letter" };
    let on_full = match settings.overflow {
        Overflow::Block => "block",
        Overflow::Refuse | Overflow::RefuseCopy { .. } => "refuse",
        Overflow::DropOldest { .. } => "drop-oldest",
        Overflow::Disconnect => "disconnect",
    };
    let dead_letters = match &settings.dead_letters {
        DeadLetterTarget::Queue(template) => template.clone(),
        DeadLetterTarget::Exchange { exchange, key } => {
            format!("/exchange/{exchange}/{}", key.as_deref().unwrap_or_default())
        }
    };
    vec![
        setting("ack_timeout", span(settings.ack_timeout), all, |policy| policy.ack_timeout.is_some()),
        setting("transaction_timeout", span(all.transaction_timeout()), all, |policy| {
            policy.transaction_timeout.is_some()
        }),
        setting(
            "max_delivery_attempts",
            settings.max_attempts.unwrap_or(0).to_string(),
            removing,
            |policy| policy.max_delivery_attempts.is_some(),
        ),
        setting("retry_delays", delays.join(", "), all, |policy| policy.retry_delays.is_some()),
        setting("retry_jitter", settings.retry_jitter.to_string(), all, |policy| {
            policy.retry_jitter.is_some()
        }),
        setting("on_exhausted", on_exhausted.to_owned(), removing, |policy| policy.on_exhausted.is_some()),
        setting("on_expired", on_expired.to_owned(), removing, |policy| policy.on_expired.is_some()),
        setting("dead_letter_queue", dead_letters, removing, |policy| policy.dead_letter_queue.is_some()),
        setting("sequential", settings.sequential.to_string(), all, |policy| policy.sequential.is_some()),
        setting("duplicate_window", span(all.duplicate_window()), all, |policy| {
            policy.duplicate_window.is_some()
        }),
        setting("message_log", span(settings.message_log), all, |policy| policy.message_log.is_some()),
        setting("max_length", settings.max_length.unwrap_or(0).to_string(), removing, |policy| {
            policy.max_length.is_some()
        }),
        setting("max_bytes", ByteSize(settings.max_bytes.unwrap_or(0)).to_string(), removing, |policy| {
            policy.max_bytes.is_some()
        }),
        setting("on_full", on_full.to_owned(), removing, |policy| policy.on_full.is_some()),
        setting("remove_when_unused", span(settings.max_idle), all, |policy| {
            policy.remove_when_unused.is_some()
        }),
        setting("time_to_live", span(settings.time_to_live), all, |_| false),
        setting("max_priority", settings.priorities.highest.to_string(), all, |_| false),
    ]
}
