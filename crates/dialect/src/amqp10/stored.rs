//! Finding the sections in stored content.

use belfry_codec::amqp10::{Datum, Decode, Item, Items, MessageProperties, Section};

/// The sections in `Content::head`, which were validated before they were stored.
#[derive(Default)]
pub(super) struct Head<'a> {
    pub annotations: Option<Item<'a>>,
    pub properties: Option<Item<'a>>,
    pub application_properties: Option<Item<'a>>,
    /// The descriptor, format code and size that precede `Content::body`. Empty if that holds whole sections.
    pub body_prefix: &'a [u8],
}

impl<'a> Head<'a> {
    pub(super) fn of(mut rest: &'a [u8]) -> Self {
        let mut head = Self::default();
        while let Ok((item, after)) = Item::read(rest) {
            match Section::of(&item) {
                Ok(Section::MessageAnnotations) => head.annotations = Some(item),
                Ok(Section::Properties) => head.properties = Some(item),
                Ok(Section::ApplicationProperties) => head.application_properties = Some(item),
                _ => break,
            }
            rest = after;
        }
        Self { body_prefix: rest, ..head }
    }

    pub(super) fn fields(&self) -> MessageProperties<'a> {
        self.properties.and_then(|item| MessageProperties::decode(item).ok()).unwrap_or_default()
    }
}

/// The entries of a section that holds a map.
pub(super) fn entries(section: Option<Item<'_>>) -> impl Iterator<Item = (Item<'_>, Item<'_>)> {
    let items = match section.map(|section| section.datum()) {
        Some(Ok(Datum::Map(items))) => items,
        _ => Items::default(),
    };
    items.pairs().flatten()
}
