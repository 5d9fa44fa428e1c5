//! Evaluating selectors against messages.

use std::cell::OnceCell;

use belfry_dialect::{Attempt, View};
use belfry_message::{Dialect, Message};
use belfry_selector::Selector;

/// A message as selectors and header bindings see it. Its headers are decoded at most once, on first use.
pub(crate) struct SelectorInput<'a> {
    pub(crate) message: &'a Message,
    attempt: Attempt,
    view: OnceCell<View>,
}

impl<'a> SelectorInput<'a> {
    pub(crate) fn new(message: &'a Message, attempt: Attempt) -> Self {
        Self { message, attempt, view: OnceCell::new() }
    }

    pub(crate) fn view(&self) -> &View {
        self.view.get_or_init(|| View::of(self.message))
    }

    pub(crate) fn matches(&self, selector: &Selector) -> bool {
        let text_is_untyped = self.message.content.dialect == Dialect::Stomp;
        selector.matches(|name| self.view().jms_field(name, self.message, self.attempt), text_is_untyped)
    }
}
