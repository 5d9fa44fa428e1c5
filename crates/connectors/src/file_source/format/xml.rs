//! The format `xml`: each element of one name becomes a document of its own.

use std::error::Error;
use std::io;

use quick_xml::events::{BytesStart, Event};
use quick_xml::name::PrefixDeclaration;
use quick_xml::{NsReader, Reader, Writer};

use super::charset::Charset;
use super::error::{FileError, excerpt};
use super::text::{TextReader, is_filler, lines};
use super::{Record, well_formed};

const MAX_DEPTH: usize = 1024;

/// Streams an XML document, and returns each element named `split` as a document of its own.
pub(crate) struct XmlSplitter {
    reader: NsReader<TextReader>,
    buffer: Vec<u8>,
    split: String,
    /// The elements whose end tag has not been read, outermost first.
    open: Vec<OpenElement>,
    record: Option<PartialRecord>,
    root: Option<String>,
    /// Whether the root is more than an empty element.
    has_content: bool,
    has_records: bool,
}

/// An element whose end tag has not been read.
struct OpenElement {
    name: String,
    line: u64,
    /// The size of this start tag and those around it, which the parser keeps in memory.
    bytes: usize,
}

/// A record whose end tag has not been read.
struct PartialRecord {
    line: u64,
    /// How many elements are open around it.
    depth: usize,
    writer: Writer<Vec<u8>>,
}

/// The encoding that a document's declaration names.
pub(crate) fn encoding(start: &[u8]) -> Result<Option<Charset>, FileError> {
    let Ok(Event::Decl(declaration)) = Reader::from_reader(start.trim_ascii_start()).read_event() else {
        return Ok(None);
    };
    let Some(Ok(label)) = declaration.encoding() else { return Ok(None) };
    let charset = Charset::for_label(&label).ok_or_else(|| {
        FileError::at(1, format!("the encoding {} is unknown; save the file as UTF-8", excerpt(&label)))
    })?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Ok(Some(match charset {
        Charset::Ascii => charset,
        Charset::Other(encoding) => Charset::Other(encoding.output_encoding()),
    }))
}

impl XmlSplitter {
    pub(crate) fn new(text: TextReader, split: &str) -> Self {
        let mut reader = NsReader::from_reader(text);
        reader.config_mut().check_comments = true;
        Self {
            reader,
            buffer: Vec::new(),
            split: split.to_owned(),
            open: Vec::new(),
            record: None,
            root: None,
            has_content: false,
            has_records: false,
        }
    }

    pub(crate) fn next_record(&mut self) -> Result<Option<Record>, FileError> {
        let mut buffer = std::mem::take(&mut self.buffer);
        loop {
            buffer.clear();
            let line = self.reader.get_ref().line();
            let event =
                self.reader.read_event_into(&mut buffer).map_err(|error| self.convert_error(error, line))?;
            self.reader.get_mut().take_served()?;
            well_formed::check(&event, self.reader.resolver())
                .map_err(|(at, cause)| FileError::at(line + lines(&event.as_bytes()[..at]), cause))?;
            if event == Event::Eof {
                return self.finish(line).map(|()| None);
            }
            if let Some(record) = self.handle_event(event, line)? {
                self.buffer = buffer;
                return Ok(Some(record));
            }
        }
    }

    /// Handles one event, and returns the record that it completes, if any.
    fn handle_event(&mut self, mut event: Event<'_>, line: u64) -> Result<Option<Record>, FileError> {
        let (depth, limit) = (self.open.len(), self.reader.get_ref().limit());
        self.check_structure(&event, line)?;
        if let Event::Start(tag) = &event {
            let bytes = self.open.last().map_or(0, |outer| outer.bytes) + tag.len();
            if depth == MAX_DEPTH {
                return Err(FileError::at(line, format!("elements are nested more than {MAX_DEPTH} deep")));
            } else if bytes > limit.bytes {
                return Err(limit.exceeded(line));
            }
            self.open.push(OpenElement { name: tag.name().as_ref().to_owned(), line, bytes });
        }
        match &mut event {
            Event::Start(tag) | Event::Empty(tag) if self.record.is_none() && self.is_record(tag) => {
                self.declare_namespaces(tag);
                self.record = Some(PartialRecord { line, depth, writer: Writer::new(Vec::new()) });
            }
            Event::End(_) => drop(self.open.pop()),
            _ => {}
        }
        let Some(record) = &mut self.record else { return Ok(None) };
        record.writer.write_event(event)?;
        if record.writer.get_ref().len() > limit.bytes {
            return Err(limit.exceeded(record.line));
        }
        self.has_records = true;
        let complete = self.record.take_if(|record| record.depth == self.open.len());
        Ok(complete.map(|record| (record.line, record.writer.into_inner())))
    }

    /// A name without a prefix matches under any prefix.
    fn is_record(&self, tag: &BytesStart<'_>) -> bool {
        tag.name().as_ref() == self.split || tag.local_name().as_ref() == self.split
    }

    /// Copies every namespace in scope onto a record's root, since a value such as that of `xsi:type` may
    /// use any of them.
    fn declare_namespaces(&self, tag: &mut BytesStart<'_>) {
        let own: Vec<_> =
            tag.attributes().flatten().filter_map(|found| found.key.as_namespace_binding()).collect();
        let mut inherited = String::new();
        for (prefix, namespace) in
            self.reader.resolver().bindings().filter(|(prefix, _)| !own.contains(prefix))
        {
            // It is as it was written, with its references unresolved.
            let namespace = namespace.as_ref().replace('"', "&quot;");
            inherited += &match prefix {
                PrefixDeclaration::Default => format!(r#" xmlns="{namespace}""#),
                PrefixDeclaration::Named(prefix) => format!(r#" xmlns:{prefix}="{namespace}""#),
            };
        }
        let name = tag.name().into_inner();
        *tag = BytesStart::from_content([name, &inherited, tag.attributes_raw()].concat(), name.len());
    }

    /// Checks that the document has one root element, and no text outside it.
    fn check_structure(&mut self, event: &Event<'_>, line: u64) -> Result<(), FileError> {
        let is_data = matches!(event, Event::Text(_) | Event::CData(_) | Event::GeneralRef(_));
        let filler = event.len() - event.trim_start_matches(is_filler).len();
        let is_data = is_data && filler < event.len();
        let is_tag = matches!(event, Event::Start(_) | Event::Empty(_));
        match event {
            Event::Decl(_) | Event::DocType(_) if self.root.is_some() => {}
            _ if !self.open.is_empty() => {
                self.has_content |= is_data || is_tag;
                return Ok(());
            }
            _ if is_data => {
                let cause = format!(
                    "the text {} is outside the root element, so this is not XML",
                    excerpt(event.trim())
                );
                return Err(FileError::at(line + lines(&event.as_bytes()[..filler]), cause));
            }
            Event::Start(tag) | Event::Empty(tag) if self.root.is_none() => {
                self.root = Some(tag.name().as_ref().to_owned());
                return Ok(());
            }
            _ if !is_tag => return Ok(()),
            _ => {}
        }
        Err(FileError::at(line, "a second document or root element begins; a file must have exactly one"))
    }

    fn finish(&self, line: u64) -> Result<(), FileError> {
        match (self.open.last(), &self.root) {
            (Some(OpenElement { name, line: opened, .. }), _) => {
                let cause =
                    format!("the file ends before the element {} of line {opened} is closed", excerpt(name));
                Err(FileError::at(line, cause))
            }
            (None, None) => Err(FileError::at(line, "the file is empty, or has no element")),
            (None, Some(root)) if self.has_content && !self.has_records => {
                let cause =
                    format!("no element within {} is named {:?}, as split says", excerpt(root), self.split);
                Err(FileError::at(1, cause))
            }
            (None, Some(_)) => self.reader.get_ref().check_declaration(),
        }
    }

    fn convert_error(&mut self, error: quick_xml::Error, line: u64) -> FileError {
        let text = self.reader.get_mut();
        if let quick_xml::Error::Io(error) = &error {
            return text.convert_error(io::Error::new(error.kind(), error.clone()));
        }
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        text.take_served().err().unwrap_or_else(|| FileError::at(line, well_formed::ill_formed(cause)))
    }
}
