//! Whole runs against a fake STOMP broker that misbehaves on purpose, to show that each fault fails the
//! run.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use clap::Parser;
use serde_json::Value;

use crate::options::Options;
use crate::workload;

const COUNT: usize = 100;

/// What the fake broker does wrong to the message with this index.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Lose(usize),
    Repeat(usize),
    Damage(usize),
    NeverConfirm(usize),
    Refuse(usize),
    /// Its acknowledgement has no effect, so the next consumer gets it too.
    Keep(usize),
}

/// The fake broker's single queue.
#[derive(Default)]
struct FakeBroker {
    consumer: Option<TcpStream>,
    waiting: Vec<Vec<u8>>,
    sends: usize,
    acks: Vec<usize>,
}

impl FakeBroker {
    fn deliver(&mut self, frame: Vec<u8>) -> io::Result<()> {
        match &mut self.consumer {
            Some(consumer) => consumer.write_all(&frame)?,
            None => self.waiting.push(frame),
        }
        Ok(())
    }

    fn accept(&mut self, mut body: Vec<u8>, fault: Fault) -> io::Result<()> {
        let index = self.sends;
        self.sends += 1;
        if fault == Fault::Damage(index) {
            body[500] ^= 0x10;
        }
        let head = format!("MESSAGE\nsubscription:0\nack:{index}\ncontent-length:{}\n\n", body.len());
        let frame = [head.as_bytes(), &body, b"\0"].concat();
        match fault {
            Fault::Lose(at) if at == index => return Ok(()),
            Fault::Repeat(at) if at == index => self.deliver(frame.clone())?,
            Fault::Keep(at) if at == index => self.waiting.push(frame.clone()),
            _ => {}
        }
        self.deliver(frame)
    }
}

fn serve(mut socket: TcpStream, broker: &Mutex<FakeBroker>, fault: Fault) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::new(socket.try_clone()?);
    loop {
        let lines: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let headers: HashMap<_, _> = lines.iter().filter_map(|line| line.split_once(':')).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |size| size.parse().unwrap())];
        reader.read_exact(&mut body)?;
        reader.read_exact(&mut [0])?;
        let mut broker = broker.lock().unwrap();
        match lines[0].as_str() {
            "CONNECT" => socket.write_all(b"CONNECTED\nversion:1.2\n\n\0")?,
            "SUBSCRIBE" => {
                broker.consumer = Some(socket.try_clone()?);
                socket.write_all(&std::mem::take(&mut broker.waiting).concat())?;
            }
            "SEND" if fault == Fault::Refuse(broker.sends) => {
                socket.write_all(b"ERROR\nmessage:queue full\n\n\0")?
            }
            "SEND" => {
                broker.accept(body, fault)?;
                if fault == Fault::NeverConfirm(broker.sends - 1) {
                    continue;
                }
            }
            "ACK" => broker.acks.push(headers["id"].parse().unwrap()),
            _ => {}
        }
        if let Some(receipt) = headers.get("receipt") {
            socket.write_all(format!("RECEIPT\nreceipt-id:{receipt}\n\n\0").as_bytes())?;
        }
    }
}

/// The report or the error, and the indexes that were acknowledged.
fn run(workload: &str, fault: Fault) -> (Result<Value, String>, Vec<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let broker = Arc::new(Mutex::new(FakeBroker::default()));
    let shared = Arc::clone(&broker);
    thread::spawn(move || {
        for socket in listener.incoming() {
            let broker = Arc::clone(&shared);
            thread::spawn(move || serve(socket?, &broker, fault));
        }
    });
    // Only these two faults show as silence. The rest may take as long as a busy machine needs.
    let patience = if matches!(fault, Fault::Lose(_) | Fault::NeverConfirm(_)) { "3s" } else { "1m" };
    let command =
        format!("belfry-load {workload} {address} --count {COUNT} --duration 1h --patience {patience}");
    let result = workload::run(&Options::parse_from(command.split(' ')));
    let acks = broker.lock().unwrap().acks.clone();
    (result.map(|report| report.json()).map_err(|error| format!("{error:#}")), acks)
}

#[track_caller]
fn check_fails(workload: &str, fault: Fault, expected: &str) {
    let error = run(workload, fault).0.unwrap_err();
    assert!(error.contains(expected), "{workload}: {error}");
}

#[test]
fn a_correct_broker_passes_and_gets_one_ack_for_each_message() {
    for workload in [
        "stream",
        "crowd --consumers 1",
        "transient",
        "paced",
        "backlog",
        "large --size 600",
        "breadth --queues 1",
        "fan-out --queues 1",
        "transactions --consumers 1 --batch 7",
    ] {
        let (report, acks) = run(workload, Fault::None);
        assert_eq!(report.unwrap()["messages"], COUNT, "{workload}");
        assert_eq!(acks, Vec::from_iter(0..COUNT), "{workload}");
    }
}

#[test]
fn shuffled_acks_cover_each_message_once_out_of_order() {
    let (report, mut acks) = run("stream --shuffle-acks 30", Fault::None);
    report.unwrap();
    assert!(!acks.is_sorted());
    acks.sort_unstable();
    assert_eq!(acks, Vec::from_iter(0..COUNT));
}

#[test]
fn a_broker_that_ignores_selectors_fails_the_run() {
    check_fails("stream --selectors 2 --consumers 1", Fault::None, "message 1 arrived from the wrong queue");
}

#[test]
fn a_failed_message_that_does_not_come_again_fails_the_run() {
    check_fails("stream --fail-every 10", Fault::Lose(COUNT), "10 of 100 messages never arrived");
}

#[test]
fn producers_wait_for_consumers_that_lag() {
    check_fails("stream --max-lag 1", Fault::Lose(20), "stalled with 0 of 21 messages unconfirmed");
}

#[test]
fn a_lost_message_fails_the_run() {
    check_fails("stream", Fault::Lose(70), "1 of 100 messages never arrived, first message 70");
}

#[test]
fn a_message_lost_from_a_backlog_fails_the_run() {
    check_fails("backlog", Fault::Lose(COUNT - 1), "1 of 100 messages never arrived, first message 99");
}

#[test]
fn a_repeated_message_fails_the_run_even_as_the_last() {
    check_fails("stream", Fault::Repeat(3), "message 3 arrived twice");
    check_fails("backlog", Fault::Repeat(COUNT - 1), "message 99 arrived twice");
}

#[test]
fn a_damaged_message_fails_the_run() {
    check_fails("stream", Fault::Damage(42), "arrived damaged");
}

#[test]
fn a_message_that_outlives_its_ack_fails_the_run() {
    check_fails("stream", Fault::Keep(5), "message 5 arrived twice");
}

#[test]
fn a_missing_confirm_fails_the_run() {
    check_fails("stream", Fault::NeverConfirm(8), "1 of 100 messages unconfirmed");
}

#[test]
fn a_refusal_fails_the_run_with_the_brokers_reason() {
    check_fails("stream", Fault::Refuse(8), "queue full");
}

#[test]
fn a_job_that_comes_early_fails_the_run() {
    check_fails("lateness --lead 1h", Fault::None, "early");
    check_fails("schedule", Fault::None, "early");
    check_fails("schedule --leave", Fault::None, "early");
}

#[test]
fn a_broker_that_has_one_queue_for_many_fails_the_run() {
    check_fails("breadth --queues 2 --consumers 1", Fault::None, "message 1 arrived from the wrong queue");
}

#[test]
fn a_subscriber_that_gets_nothing_fails_the_run() {
    check_fails("fan-out --queues 2 --consumers 1", Fault::Lose(COUNT), "100 of 200 messages never arrived");
}

#[test]
fn a_message_lost_from_a_committed_transaction_fails_the_run() {
    check_fails("transactions --consumers 1 --batch 7", Fault::Lose(9), "1 of 100 messages never arrived");
}
