//! Detects a SOAP fault in a response body.

use quick_xml::NsReader;
use quick_xml::events::Event;
use quick_xml::name::{Namespace, ResolveResult};

/// The envelope namespaces of SOAP 1.1 and 1.2.
const NAMESPACES: [&str; 2] =
    ["http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"];

/// If the document is a SOAP fault, returns the text after the `Fault` start tag. The document may be
/// truncated.
pub(super) fn fault(document: &str) -> Option<&str> {
    let mut reader = NsReader::from_str(document);
    for wanted in ["Envelope", "Body", "Fault"] {
        loop {
            let (namespace, event) = reader.read_resolved_event().ok()?;
            let is_soap =
                matches!(namespace, ResolveResult::Bound(Namespace(name)) if NAMESPACES.contains(&name));
            match event {
                Event::Start(tag) | Event::Empty(tag) if is_soap && tag.local_name().as_ref() == wanted => {
                    break;
                }
                Event::Start(header) if wanted == "Body" => _ = reader.read_to_end(header.name()).ok()?,
                Event::Empty(_) if wanted == "Body" => {}
                Event::Start(_) | Event::Empty(_) | Event::End(_) | Event::Eof => return None,
                _ => {}
            }
        }
    }
    document.get(usize::try_from(reader.buffer_position()).ok()?..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn envelope(namespace: &str, content: &str) -> String {
        format!("<?xml version='1.0'?>\n<s:Envelope xmlns:s='{namespace}'>{content}</s:Envelope>")
    }

    #[test]
    fn a_fault_is_the_first_child_of_the_body_in_either_version() {
        for (namespace, header) in
            NAMESPACES.into_iter().zip(["<s:Header/>", "<s:Header><s:Body/></s:Header>"])
        {
            let document = envelope(namespace, &format!("{header} <s:Body><!-- x --><s:Fault>no stock"));
            assert_eq!(fault(&document), Some("no stock</s:Envelope>"));
        }
    }

    #[test]
    fn the_word_elsewhere_is_no_fault() {
        for document in [
            envelope(NAMESPACES[0], "<s:Body><Fault/></s:Body>"),
            envelope(NAMESPACES[0], "<s:Body><report><s:Fault/></report></s:Body>"),
            envelope(NAMESPACES[0], "<s:Body/>"),
            envelope("urn:other", "<s:Body><s:Fault/></s:Body>"),
            r#"{"Fault": true}"#.to_owned(),
        ] {
            assert_eq!(fault(&document), None, "{document}");
        }
    }
}
