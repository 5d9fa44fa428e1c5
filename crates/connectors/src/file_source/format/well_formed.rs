//! The rules of XML that `quick-xml` leaves to its caller. No entity is ever fetched or expanded.

use std::fmt::Display;

use quick_xml::escape::{EscapeError, unescape};
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{NamespaceResolver, QName, ResolveResult};

use super::error::excerpt;

/// The parser's errors repeat names of any length.
const MAX_CAUSE_CHARACTERS: usize = 200;

pub(crate) fn ill_formed(cause: impl Display) -> String {
    let cause = cause.to_string();
    let shown =
        cause.chars().take(MAX_CAUSE_CHARACTERS).map(|symbol| if symbol.is_control() { ' ' } else { symbol });
    format!("the XML is not well-formed: {}", shown.collect::<String>())
}

/// Checks one event. An error comes with its byte offset in the event's text.
pub(crate) fn check(event: &Event<'_>, namespaces: &NamespaceResolver) -> Result<(), (usize, String)> {
    check_characters(event)?;
    let checked = match event {
        Event::Start(tag) | Event::Empty(tag) => check_tag(tag, namespaces),
        Event::GeneralRef(name) => check_references(&format!("&{};", &**name)),
        Event::PI(instruction) if !is_name(instruction.target()) => Err(bad_name(instruction.target())),
        Event::Text(text) => {
            return text
                .find("]]>")
                .map_or(Ok(()), |at| Err((at, ill_formed("write ]]> in text as ]]&gt;"))));
        }
        Event::DocType(definition) if gives_defaults(definition) => {
            Err("the DOCTYPE gives attributes default values, which the messages would lack".to_owned())
        }
        _ => Ok(()),
    };
    checked.map_err(|cause| (0, cause))
}

fn check_characters(text: &str) -> Result<(), (usize, String)> {
    let is_allowed = |symbol| matches!(symbol, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    match text.char_indices().find(|&(_, symbol)| !is_allowed(symbol)) {
        Some((at, symbol)) => {
            Err((at, ill_formed(format_args!("the character U+{:04X} is not allowed", u32::from(symbol)))))
        }
        None => Ok(()),
    }
}

fn check_tag(tag: &BytesStart<'_>, namespaces: &NamespaceResolver) -> Result<(), String> {
    check_name(tag.name(), &namespaces.resolve_element(tag.name()).0)?;
    let mut qualified = Vec::new();
    for attribute in tag.attributes() {
        let attribute = attribute.map_err(ill_formed)?;
        let (namespace, local) = namespaces.resolve_attribute(attribute.key);
        check_name(attribute.key, &namespace)?;
        if attribute.value.contains('<') {
            return Err(ill_formed("write < in an attribute's value as &lt;"));
        }
        check_references(&attribute.value)?;
        if let ResolveResult::Bound(namespace) = namespace {
            qualified.push((namespace.into_inner(), local.into_inner()));
        }
    }
    qualified.sort_unstable();
    if let Some(twins) = qualified.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(ill_formed(format_args!("the attribute {} is given twice", excerpt(twins[0].1))));
    }
    let mut rest = tag.attributes_raw();
    while let Some(start) = rest.find(['"', '\'']) {
        rest = rest[start + 1..].split_once(&rest[start..=start]).map_or("", |(_, after)| after);
        if rest.starts_with(|next: char| !next.is_ascii_whitespace()) {
            return Err(ill_formed(format_args!("a space must come before {}", excerpt(rest))));
        }
    }
    Ok(())
}

fn check_name(name: QName<'_>, namespace: &ResolveResult<'_>) -> Result<(), String> {
    match namespace {
        _ if !name.as_ref().splitn(2, ':').all(is_name) => Err(bad_name(name.as_ref())),
        ResolveResult::Unknown(_) => {
            Err(ill_formed(format_args!("no xmlns declares the prefix of {}", excerpt(name.as_ref()))))
        }
        _ => Ok(()),
    }
}

fn bad_name(name: &str) -> String {
    ill_formed(format_args!("{} is not a name; write < in text as &lt;", excerpt(name)))
}

/// XML 1.0, section 2.3, without the colon.
pub(crate) fn is_name(name: &str) -> bool {
    let may_begin = |symbol| {
        matches!(symbol, 'A'..='Z' | 'a'..='z' | '_' | '\u{c0}'..='\u{d6}' | '\u{d8}'..='\u{f6}'
            | '\u{f8}'..='\u{2ff}' | '\u{370}'..='\u{37d}' | '\u{37f}'..='\u{1fff}' | '\u{200c}' | '\u{200d}'
            | '\u{2070}'..='\u{218f}' | '\u{2c00}'..='\u{2fef}' | '\u{3001}'..='\u{d7ff}'
            | '\u{f900}'..='\u{fdcf}' | '\u{fdf0}'..='\u{fffd}' | '\u{10000}'..='\u{effff}')
    };
    let may_follow = |symbol| matches!(symbol, '0'..='9' | '-' | '.' | '\u{b7}' | '\u{300}'..='\u{36f}' | '\u{203f}' | '\u{2040}');
    name.starts_with(may_begin) && name.chars().all(|symbol| may_begin(symbol) || may_follow(symbol))
}

fn check_references(text: &str) -> Result<(), String> {
    match unescape(text) {
        Ok(resolved) => check_characters(&resolved).map_err(|(_, cause)| cause),
        Err(EscapeError::UnrecognizedEntity(_, name)) => Err(format!(
            "the entity {} is not one of XML's own five, and no other is expanded; write its text in its \
             place, or & as &amp;",
            excerpt(&name)
        )),
        Err(error) => Err(ill_formed(error)),
    }
}

fn gives_defaults(definition: &str) -> bool {
    let mut lists = definition.split("<!ATTLIST").skip(1);
    lists.any(|list| list.split('>').next().is_some_and(|list| list.contains(['"', '\''])))
}
