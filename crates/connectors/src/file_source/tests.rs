//! What `proto-tests/connectors` cannot arrange: endless files, and the moments between two steps.

use std::fs;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::FileSource;
use super::archive::Archive;
use super::batches::{BatchReader, PassEnd};
use super::checkpoint::{Checkpoint, Progress};
use super::folder::{FileStamp, ListedFile, Pattern, list};
use crate::config::from_toml;

fn source(keys: &str) -> FileSource {
    from_toml(&format!(r#"{{ name = "s", directory = "in", queue = "q", {keys} }}"#)).unwrap()
}

fn source_in(directory: &Path) -> FileSource {
    FileSource { directory: directory.into(), ..source(r#"format = "csv""#) }
}

fn drop_file(folder: &Path, name: &str, content: &str) -> ListedFile {
    fs::write(folder.join(name), content).unwrap();
    list(folder, &Pattern::default()).unwrap().into_iter().find(|file| file.name() == name).unwrap()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn random_tables_come_back_with_their_lines_however_they_are_saved() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let delimiter = random.choice(*b",;\t|").unwrap();
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["id", "a", "b"]).unwrap();
        let (mut expected, mut line) = (Vec::new(), 2);
        // More than one chunk, so that characters and line ends are cut in two.
        for id in 0..3000 {
            let mut cell = || -> String {
                let symbols = ['a', ' ', '"', '\n', ',', ';', '\t', '|', '\\', 'é', '🔔'];
                (0..random.usize(..20)).map(|_| random.choice(symbols).unwrap()).collect()
            };
            let cells = [id.to_string(), cell(), cell()];
            writer.write_record(&cells).unwrap();
            let names = ["id", "a", "b"].map(str::to_owned);
            expected.push((line, Map::from_iter(names.into_iter().zip(cells.clone().map(Value::from)))));
            line += 1 + cells.concat().matches('\n').count() as u64;
        }
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let text = text.replace('\n', ["\n", "\r\n", "\r"][seed as usize % 3]);
        let bytes: Vec<u8> = match seed % 2 {
            0 => text.into(),
            _ => [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        };
        let messages = source(r#"format = "csv""#).messages("t", Cursor::new(bytes), 1 << 20).unwrap();
        let read =
            messages.map(Result::unwrap).map(|read| (read.line, serde_json::from_slice(&read.body).unwrap()));
        assert!(read.eq(expected), "seed {seed}");
    }
}

#[test]
fn a_record_that_never_ends_is_refused_at_the_limit() {
    for (format, start, line) in [
        (r#""whole""#, "", 1),
        (r#""jsonl""#, "1\n\n", 3),
        (r#""csv""#, "a,b\n1,2\n\n3,\"", 4),
        (r#""xml", split = "a""#, "<r>\n<a>", 2),
        (r#""xml", split = "a""#, "<r>\n\n<!--", 3),
    ] {
        let source = source(&format!(r#"format = {format}, max_record_size = "1KiB""#));
        let messages = source.messages("t", start.as_bytes().chain(io::repeat(b'x')), 1 << 20);
        let error = messages.and_then(Iterator::collect::<Result<Vec<_>, _>>).unwrap_err().to_string();
        let expected = format!("line {line}: the record is larger than the limit of 1024 bytes");
        assert!(error.starts_with(&expected), "{format}: {error}");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let table = "sep=,\nS,V,Add,EN\na,b\n1,\"é\"\"\n\"\n";
    let xml = "<?xml version='1.0'?><!DOCTYPE r []><r xmlns:x='é'><a x:b='&lt;'>é<![CDATA[]]></a><?p?></r>";
    let pieces = ["\"", "'", ",", ";", "\n", "\r", "<", ">", "&", "/", ":", " ", "\u{feff}", "é"];
    for (format, clean) in [(r#""csv""#, table), (r#""flat""#, table), (r#""xml", split = "a""#, xml)] {
        let (source, mut readable) = (source(&format!("format = {format}")), 0);
        for seed in 0..400 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::from(clean));
            for _ in 0..random.usize(1..4) {
                let start = random.usize(..=bytes.len());
                let end = bytes.len().min(start + random.usize(..12));
                bytes.splice(start..end, random.choice(pieces).unwrap().bytes());
            }
            readable +=
                source.messages("t", Cursor::new(bytes), 1024).into_iter().flatten().flatten().count();
        }
        assert!(readable > 0, "{format}");
    }
}

#[test]
fn half_a_record_of_a_file_that_grows_again_is_not_handed_out() {
    let folder = tempfile::tempdir().unwrap();
    let start = format!("a,b\n{}1,ha", "1,2\n".repeat(5000));
    let file = drop_file(folder.path(), "t.csv", &start);
    let mut batches = BatchReader::new(
        Arc::new(source(r#"format = "csv""#)),
        file.clone(),
        1024,
        Progress::default(),
        Default::default(),
    );
    assert!(batches.next().unwrap().end.is_none());
    fs::write(&file.path, start + "lf\n").unwrap();
    let batch = batches.next().unwrap();
    assert!(batch.records.is_empty() && matches!(batch.end, Some(PassEnd::Changed)));
    assert!(!Archive::done(&source_in(folder.path())).stage(&file, None).unwrap());
}

#[test]
fn a_checkpoint_keeps_its_stored_form_and_belongs_to_one_file() {
    let stamp = FileStamp { inode: 7, created: Some((1, 2)), modified: (3, 4), size: 5 };
    let begun =
        Checkpoint { name: "t".into(), stamp, sent: Progress::default().after(b"a"), is_at_end: false };
    assert_eq!(
        serde_json::to_string(&begun).unwrap(),
        concat!(
            r#"{"name":"t","stamp":{"inode":7,"created":[1,2],"modified":[3,4],"size":5},"#,
            r#""sent":{"records":1,"digest":14550816361373344741},"is_at_end":false}"#
        )
    );
    let ended = Checkpoint { is_at_end: true, ..begun.clone() };
    for (case, name, stamp, expected) in [
        ("the same", "t", stamp, [true, true]),
        ("renamed", "u", stamp, [true, true]),
        ("grown", "t", FileStamp { size: 9, modified: (8, 0), ..stamp }, [true, true]),
        ("copied with its time", "t", FileStamp { inode: 8, created: Some((9, 0)), ..stamp }, [true, false]),
        (
            "new in the old inode",
            "t",
            FileStamp { created: Some((9, 0)), modified: (9, 0), ..stamp },
            [false, false],
        ),
    ] {
        let file = ListedFile { path: name.into(), stamp };
        assert_eq!([begun.belongs_to(&file), ended.belongs_to(&file)], expected, "{case}");
    }
}

#[test]
fn a_note_whose_file_never_followed_is_used_and_any_other_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let error_folder = folder.path().join("error");
    fs::create_dir(&error_folder).unwrap();
    fs::write(error_folder.join("a.error.txt"), "note").unwrap();
    fs::write(error_folder.join("b.error.txt"), "else").unwrap();
    for name in ["a", "b"] {
        let archive = Archive::error(&source_in(folder.path()));
        assert!(archive.stage(&drop_file(folder.path(), name, "x"), Some("note")).unwrap());
        archive.finish().unwrap();
    }
    let names = names_in(&error_folder);
    assert_eq!(names, ["a", "a.error.txt", &names[2], &format!("{}.error.txt", names[2]), "b.error.txt"]);
    assert_eq!(fs::read_to_string(error_folder.join("b.error.txt")).unwrap(), "else");
}
