//! Tests of STOMP frames: known encodings, and random input that is cut or damaged.

use bytes::BytesMut;
use fastrand::Rng;
use tokio_util::codec::Decoder;

use super::Version::{V1_0, V1_1, V1_2};
use super::*;

const LIMITS: Limits = Limits { header_bytes: 256, headers: 8, body_bytes: 128 };

type Plain = (Command, Vec<(String, String)>, Vec<u8>);

fn decode<'a>(
    version: Version,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<Plain>, DecodeError> {
    let mut decoder = FrameDecoder::new(LIMITS);
    decoder.set_version(version);
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for read in reads {
        buffer.extend_from_slice(read);
        while let Some(frame) = decoder.decode(&mut buffer)? {
            let headers = frame.headers().map(|header| (header.name().into(), header.value().into()));
            frames.push((frame.command, headers.collect(), frame.body.to_vec()));
        }
    }
    Ok(frames)
}

#[track_caller]
fn check_header(version: Version, wire: &str, name: &str, value: &str) {
    let frames = decode(version, [wire.as_bytes()]).unwrap();
    assert_eq!(frames[0].1, [(name.to_owned(), value.to_owned())]);
}

#[track_caller]
fn check_refused(version: Version, wire: &[u8], cause: &str, receipt: Option<&str>) {
    let error = decode(version, [wire]).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error.receipt.as_deref(), receipt);
    assert_eq!(decode(version, wire.chunks(1)).unwrap_err().to_string(), error.to_string());
}

#[test]
fn each_version_has_its_own_escapes() {
    check_header(V1_0, "SEND\na:x\\n\\t:y\n\n\0", "a", "x\\n\\t:y");
    check_header(V1_1, "SEND\na\\cb:x\\n\\\\:y\n\n\0", "a:b", "x\n\\:y");
    check_header(V1_2, "SEND\na:\\r\\\\n\n\n\0", "a", "\r\\n");
}

#[test]
fn a_backslash_that_begins_no_escape_stands_for_itself() {
    check_header(V1_1, "SEND\na:\\r\n\n\0", "a", "\\r");
    check_header(V1_2, "SEND\na:\\t\\c\n\n\0", "a", "\\t:");
    check_header(V1_2, "SEND\na:b\\\n\n\0", "a", "b\\");
}

#[test]
fn a_password_survives_either_opening_frame() {
    check_header(V1_0, "CONNECT\npasscode: a\\n:b \n\n\0", "passcode", " a\\n:b ");
    check_header(V1_0, "STOMP\npasscode:a\\cb\\x\n\n\0", "passcode", "a:b\\x");
}

#[test]
fn only_the_first_version_trims() {
    check_header(V1_0, "SEND\na : b \n\n\0", "a", "b");
    check_header(V1_2, "SEND\na : b \n\n\0", "a ", " b ");
}

#[test]
fn lines_may_end_in_crlf() {
    for version in Version::ALL {
        check_header(version, "\r\n\nSEND\r\na:b\r\n\r\n\0", "a", "b");
    }
    check_header(V1_1, "SEND\na:b\r\n\n\0", "a", "b\r");
}

#[test]
fn the_first_content_length_delimits_the_body() {
    let frames =
        decode(V1_2, [&b"SEND\ncontent-length:3\ncontent-length:1\n\na\0b\0SEND\n\nc\0"[..]]).unwrap();
    assert_eq!((&frames[0].2[..], &frames[1].2[..]), (&b"a\0b"[..], &b"c"[..]));
}

#[test]
fn a_malformed_frame_is_refused_with_its_cause() {
    check_refused(V1_2, b"GET / HTTP/1.1\r\n", "unknown command \"GET / HTTP/1.1\"", None);
    check_refused(V1_2, b"FLY\nreceipt:a\\cb\n\n\0", "unknown command", Some("a:b"));
    check_refused(V1_2, &[b'x'; 40], "unknown command", None);
    check_refused(V1_2, b"SEND\nreceipt:1\nplain\n", "name:value", Some("1"));
    check_refused(V1_2, b"SEND\n:b\n\n\0SEND\nreceipt:next\n\n\0", "name:value", None);
    check_refused(V1_2, b"SEND\na:b\n\0", "blank line", None);
    check_refused(V1_2, b"SEND\na:\xff\n\n\0", "UTF-8", None);
    check_refused(V1_2, b"SEND\ncontent-length:-1\n", "content-length", None);
    check_refused(V1_2, b"SEND\nreceipt:1\ncontent-length:1\n\nab\0", "no NUL", Some("1"));
}

#[test]
fn a_limit_is_enforced_before_the_frame_ends() {
    let with = |rest: String| format!("SEND\nreceipt:1\n{rest}").into_bytes();
    check_refused(V1_2, &with("content-length:129\n".into()), "max_message_size", Some("1"));
    check_refused(V1_2, &with(format!("\n{}", "x".repeat(129))), "max_message_size", Some("1"));
    check_refused(V1_2, &with("a:b\n".repeat(8)), "max_headers", Some("1"));
    check_refused(V1_2, &with(format!("a:{}", "x".repeat(245))), "max_header_size", Some("1"));
}

#[test]
fn a_frame_at_every_limit_is_accepted() {
    let wire = format!("SEND\n{}z:{}\n\r\n{}\0", "a:b\n".repeat(7), "x".repeat(225), "y".repeat(128));
    assert_eq!(decode(V1_2, wire.as_bytes().chunks(1)).unwrap().len(), 1);
}

#[test]
fn a_large_body_stays_where_it_was_read() {
    let mut decoder = FrameDecoder::new(Limits { body_bytes: 1 << 20, ..LIMITS });
    let mut buffer = BytesMut::from("SEND\ncontent-length:1048576\n\n");
    assert!(decoder.decode(&mut buffer).unwrap().is_none());
    let start = buffer.as_ptr();
    for _ in 0..256 {
        buffer.extend_from_slice(&[7; 4096]);
        assert!(decoder.decode(&mut buffer).unwrap().is_none());
    }
    buffer.extend_from_slice(b"\0ACK\n");
    let body = decoder.decode(&mut buffer).unwrap().unwrap().body;
    assert_eq!((body.as_ptr(), body.len()), (start, 1 << 20));
    assert!(body.is_unique(), "the reader has let go of it");
    assert_eq!(buffer, "ACK\n");
}

fn random_text(rng: &mut Rng, alphabet: &str, least: usize) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..rng.usize(least..6)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

/// Appends a frame with only such text as the version can spell.
fn random_frame(rng: &mut Rng, version: Version, wire: &mut BytesMut) -> Plain {
    let (names, values) =
        if version == V1_0 { ("anc\\é", "anc\\é:") } else { ("anc\\é: \r\n", "anc\\é: \r\n") };
    let command = [Command::Send, Command::Ack, Command::Message][rng.usize(..3)];
    let mut headers: Vec<_> =
        (0..rng.usize(..6)).map(|_| (random_text(rng, names, 1), random_text(rng, values, 0))).collect();
    let counted = rng.bool();
    let body: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(u8::from(!counted)..12)).collect();
    if counted {
        headers.push(("content-length".into(), body.len().to_string()));
    }
    let mut stored = BytesMut::new();
    let mut head = HeadWriter::new(wire, command, version);
    for (name, value) in &headers {
        if rng.bool() {
            head.header(name, value);
        } else {
            write_stored_header(name, value, &mut stored);
            head.lines(Headers::stored(&stored.split()));
        }
    }
    head.end_head();
    wire.extend_from_slice(&body);
    wire.extend_from_slice([&b"\0"[..], FRAME_END, b"\0\r\n\n"][rng.usize(..3)]);
    (command, headers, body)
}

#[test]
fn frames_survive_a_cut_at_every_byte() {
    for seed in 0..90 {
        let (mut rng, mut wire) = (Rng::with_seed(seed), BytesMut::new());
        let version = Version::ALL[seed as usize % 3];
        let frames: Vec<_> = (0..3).map(|_| random_frame(&mut rng, version, &mut wire)).collect();
        for cut in 0..=wire.len() {
            assert_eq!(
                decode(version, [&wire[..cut], &wire[cut..]]).unwrap(),
                frames,
                "seed {seed}, cut {cut}"
            );
        }
        assert_eq!(decode(version, wire.chunks(1)).unwrap(), frames, "seed {seed}");
    }
}

#[test]
fn damaged_input_means_the_same_however_it_is_cut() {
    for seed in 0..4000 {
        let (mut rng, mut wire) = (Rng::with_seed(seed), BytesMut::new());
        let version = Version::ALL[seed as usize % 3];
        for _ in 0..3 {
            random_frame(&mut rng, version, &mut wire);
        }
        for _ in 0..rng.usize(1..8) {
            let index = rng.usize(..wire.len());
            wire[index] = if rng.bool() { rng.u8(..) } else { b"\0\n\r:\\9"[rng.usize(..6)] };
        }
        let whole = decode(version, [&wire[..]]).ok();
        assert_eq!(decode(version, wire.chunks(rng.usize(1..9))).ok(), whole, "seed {seed}");
    }
}

#[test]
fn no_text_breaks_out_of_its_header() {
    for seed in 0..600 {
        let (mut rng, mut wire) = (Rng::with_seed(seed), BytesMut::new());
        let version = Version::ALL[seed as usize % 3];
        let name = format!("x{}", random_text(&mut rng, "a:\n\r\0\\", 0));
        let value = random_text(&mut rng, "a:\n\r\0\\", 0);
        HeadWriter::new(&mut wire, Command::Message, version)
            .header(&name, &value)
            .number("n", 1)
            .end_frame();
        let frames = decode(version, [&wire[..]]).unwrap();
        assert_eq!((frames.len(), frames[0].1.len(), frames[0].2.len()), (1, 2, 0), "seed {seed}");
    }
}
