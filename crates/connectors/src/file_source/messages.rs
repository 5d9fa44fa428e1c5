//! Turns a file into messages, for a file source and for `belfry check-file`.

use std::io::{BufRead, BufReader, Read};

use bytes::Bytes;
use encoding_rs::UTF_8;
use serde::de::IgnoredAny;

use super::FileSource;
use super::format::{
    Charset, FileError, Format, Record, RecordLimit, TableReader, TextReader, XmlSplitter, excerpt,
    is_filler, xml,
};

/// An iterator over a file's messages. It ends after an error.
pub struct FileMessages {
    records: Option<Records>,
    properties: Vec<(&'static str, String)>,
    layout: Option<String>,
    limit: RecordLimit,
    count: u64,
}

/// One record of a file, as a message body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileMessage {
    /// The record's number, from 1.
    pub number: u64,
    /// The line where the record begins.
    pub line: u64,
    pub body: Bytes,
}

/// The parser for the file's format.
enum Records {
    Whole(Option<Vec<u8>>),
    Lines(TextReader),
    Rows(Box<TableReader>),
    Elements(Box<XmlSplitter>),
}

impl FileSource {
    /// Starts to parse a file. It reads no further than the first record.
    pub fn messages(
        &self,
        file_name: &str,
        file: impl Read + Send + 'static,
        max_message_size: usize,
    ) -> Result<FileMessages, FileError> {
        let limit = match self.max_record_size {
            Some(bytes) if bytes <= max_message_size => RecordLimit { bytes, key: "max_record_size" },
            _ => RecordLimit { bytes: max_message_size, key: "limits.max_message_size" },
        };
        let mut file = BufReader::new(file);
        let text = |file, declared: Option<_>| {
            TextReader::new(file, self.encoding.or(declared).unwrap_or(Charset::Other(UTF_8)), limit)
        };
        let mut properties = vec![
            ("content-type", self.format.content_type().to_owned()),
            ("file_name", file_name.to_owned()),
        ];
        let (mut external_system, mut layout) = (self.external_system.clone(), None);
        let records = match &self.format {
            Format::Whole { .. } => {
                let mut body = Vec::new();
                file.take(limit.bytes as u64 + 1).read_to_end(&mut body)?;
                Records::Whole(Some(body))
            }
            Format::Jsonl => Records::Lines(text(file, None)?),
            Format::Xml { split } => {
                let declared = if self.encoding.is_none() { xml::encoding(file.fill_buf()?)? } else { None };
                let text = text(file, declared)?;
                let text = if declared.is_some() { text.with_charset_check() } else { text };
                Records::Elements(Box::new(XmlSplitter::new(text, split)))
            }
            Format::Table(options) => {
                let table = TableReader::open(text(file, None)?, options)?;
                external_system = external_system.or_else(|| Some(table.interface().first()?.1.clone()));
                properties.extend(table.interface().iter().cloned());
                layout = Some(table.layout());
                Records::Rows(Box::new(table))
            }
        };
        properties.extend(external_system.map(|system| ("external_system", system)));
        Ok(FileMessages { records: Some(records), properties, layout, limit, count: 0 })
    }
}

impl FileMessages {
    /// The content type and the properties that all the messages share. Each also gets a `record_number`.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.properties.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// For a table, a sentence that says where its header was found and what its delimiter is.
    pub fn layout(&self) -> Option<&str> {
        self.layout.as_deref()
    }

    fn read(&mut self) -> Result<Option<FileMessage>, FileError> {
        let record = match &mut self.records {
            None => None,
            Some(Records::Whole(body)) => body.take().map(|body| (1, body)),
            Some(Records::Lines(text)) => next_json_line(text)?,
            Some(Records::Rows(table)) => table.next_record()?,
            Some(Records::Elements(elements)) => elements.next_record()?,
        };
        let Some((line, body)) = record else { return Ok(None) };
        if body.len() > self.limit.bytes {
            return Err(self.limit.exceeded(line));
        }
        self.count += 1;
        Ok(Some(FileMessage { number: self.count, line, body: body.into() }))
    }
}

impl Iterator for FileMessages {
    type Item = Result<FileMessage, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.read().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.records = None;
        }
        next
    }
}

fn next_json_line(text: &mut TextReader) -> Result<Option<Record>, FileError> {
    while text.skip_until(b'\n').map_err(|error| text.convert_error(error))? > 0 {
        let line = text.line();
        let json = text.take_served()?.trim_matches(is_filler);
        if json.is_empty() {
            continue;
        }
        return match serde_json::from_str::<IgnoredAny>(json) {
            Ok(_) => Ok(Some((line, json.into()))),
            Err(error) => {
                let error = error.to_string().replace(" line 1 column", " column");
                let cause =
                    format!("{} is not JSON: {error}; each line must hold one whole value", excerpt(json));
                Err(FileError::at(line, cause))
            }
        };
    }
    Ok(None)
}
