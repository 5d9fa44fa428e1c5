//! Whether a peer acknowledges what is written to it, from Linux's table of TCP sockets.
//!
//! A timeout on the socket would not do: it also ends a live peer that is too busy to read.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::Endpoints;

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const ESTABLISHED: &str = "01";

/// Retransmissions or window probes in a row without an answer. Fewer may be ordinary packet loss.
const MAX_UNANSWERED: u32 = 3;

/// The tables list every socket, so only one client at a time has them read.
static READING: Semaphore = Semaphore::const_new(1);

/// What the table says about a socket's peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    /// It has acknowledged everything.
    Alive,
    /// Bytes are on their way, or the system has no such table.
    Unknown,
    Dead,
}

pub(crate) async fn look_up(sockets: Vec<Endpoints>) -> Vec<Liveness> {
    let permit = READING.acquire().await;
    let reading = spawn_blocking(move || {
        let _permit = permit;
        let mut states = HashMap::new();
        for table in TABLES.iter().filter_map(|path| fs::read_to_string(path).ok()) {
            states.extend(table.lines().filter_map(parse_row));
        }
        states
    });
    let states: HashMap<Endpoints, Liveness> = reading.await.unwrap_or_default();
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    // A peer can use one port for connections to several servers, so its address alone is ambiguous.
    let keys = sockets
        .iter()
        .map(|socket| Endpoints { local: canonical(socket.local), peer: canonical(socket.peer) });
    keys.map(|key| states.get(&key).copied().unwrap_or(Liveness::Unknown)).collect()
}

fn parse_row(row: &str) -> Option<(Endpoints, Liveness)> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, ESTABLISHED, queues, _, retransmissions, _, probes, ..] = columns[..] else {
        return None;
    };
    let unanswered = hex(retransmissions)?.max(probes.parse().ok()?);
    let state = match hex(queues.split_once(':')?.0)? {
        0 => Liveness::Alive,
        _ if unanswered >= MAX_UNANSWERED => Liveness::Dead,
        _ => Liveness::Unknown,
    };
    Some((Endpoints { local: parse_endpoint(local)?, peer: parse_endpoint(remote)? }, state))
}

fn parse_endpoint(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    Some(SocketAddr::new(parse_address(address)?, hex(port)?.try_into().ok()?))
}

/// The kernel prints each four bytes as a number in the machine's byte order.
fn parse_address(text: &str) -> Option<IpAddr> {
    let words = (0..text.len()).step_by(8).map(|start| Some(hex(text.get(start..start + 8)?)?.to_ne_bytes()));
    let bytes = words.collect::<Option<Vec<_>>>()?.concat();
    let version_4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = version_4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(address.ok()?.to_canonical())
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok()
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    fn read(remote: &str, unsent: u32, retransmissions: u32, probes: u32) -> (String, Liveness) {
        let row = format!(
            " 4: 0100007F:F0AD {remote} 01 {unsent:08X}:00000000 01:00000014 {retransmissions:08X} 0 {probes} 77 1"
        );
        let (Endpoints { local, peer }, state) = parse_row(&row).unwrap();
        assert_eq!(local.to_string(), "127.0.0.1:61613");
        (peer.to_string(), state)
    }

    #[test]
    fn a_row_names_the_peer_and_says_whether_it_answers() {
        assert_eq!(read("0200000A:0050", 0, 0, 0), ("10.0.0.2:80".into(), Liveness::Alive));
        let mapped = "0000000000000000FFFF00000200000A:0050";
        assert_eq!(read(mapped, 1, 3, 0), ("10.0.0.2:80".into(), Liveness::Dead));
        let loopback = "00000000000000000000000001000000:0050";
        assert_eq!(read(loopback, 9000, 0, 0), ("[::1]:80".into(), Liveness::Unknown));
        assert_eq!(read(loopback, 9000, 0, 3).1, Liveness::Dead);
    }
}
