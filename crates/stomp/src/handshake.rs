//! Reading a CONNECT frame, and negotiating the version and heart-beats.

use std::time::Duration;

use belfry_codec::stomp::{Frame, Version};

use crate::refusal::Refusal;

/// A shorter heart-beat interval is raised to this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// A client that is silent for this many of its intervals is disconnected.
const MISSED_BEATS: u32 = 3;

/// A shorter pause never disconnects a client, since the network or a busy machine can cause it.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);

/// What was agreed from a CONNECT frame, apart from the login.
#[derive(Debug, PartialEq)]
pub(crate) struct Handshake {
    pub version: Version,
    pub heart_beats: HeartBeatIntervals,
    pub host: Option<String>,
    pub client_id: Option<String>,
}

/// The agreed heart-beat interval in each direction. Zero means no heart-beats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HeartBeatIntervals {
    outgoing: Duration,
    incoming: Duration,
}

impl Handshake {
    pub(crate) fn read(frame: &Frame) -> Result<Self, Refusal> {
        let version = match frame.header("accept-version") {
            None => Version::V1_0,
            Some(offer) => {
                let is_offered =
                    |version: &Version| offer.split(',').any(|given| given.trim() == version.as_str());
                Version::ALL.into_iter().rfind(is_offered).ok_or(Refusal::NoSharedVersion)?
            }
        };
        let heart_beats = match frame.header("heart-beat") {
            None => HeartBeatIntervals::default(),
            Some(offer) => HeartBeatIntervals::negotiate(&offer).ok_or(Refusal::BadHeartBeat)?,
        };
        let name =
            |header| frame.header(header).map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        Ok(Self { version, heart_beats, host: name("host"), client_id: name("client-id") })
    }
}

impl HeartBeatIntervals {
    fn negotiate(offer: &str) -> Option<Self> {
        let interval = |millis: &str| {
            let interval = Duration::from_millis(millis.trim().parse::<u32>().ok()?.into());
            Some(if interval.is_zero() { interval } else { interval.max(SHORTEST_INTERVAL) })
        };
        let (can_send, wants) = offer.split_once(',')?;
        Some(Self { outgoing: interval(wants)?, incoming: interval(can_send)? })
    }

    /// The `heart-beat` header of CONNECTED.
    pub(crate) fn to_header(self) -> String {
        format!("{},{}", self.outgoing.as_millis(), self.incoming.as_millis())
    }

    /// How long the broker may write nothing. It is half the interval, because stomp.py gives up after 1.5
    /// intervals.
    pub(crate) fn send_after(self) -> Option<Duration> {
        (!self.outgoing.is_zero()).then(|| self.outgoing / 2)
    }

    /// How long the client may write nothing.
    pub(crate) fn give_up_after(self) -> Option<Duration> {
        (!self.incoming.is_zero()).then(|| (self.incoming * MISSED_BEATS).max(SHORTEST_SILENCE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_direction_is_negotiated_separately() {
        let beats = HeartBeatIntervals::negotiate("4000, 0").unwrap();
        assert_eq!(beats.to_header(), "0,4000");
        assert_eq!((beats.send_after(), beats.give_up_after()), (None, Some(Duration::from_secs(12))));
        let beats = HeartBeatIntervals::negotiate("0,1").unwrap();
        assert_eq!(beats.to_header(), "100,0");
        assert_eq!((beats.send_after(), beats.give_up_after()), (Some(Duration::from_millis(50)), None));
    }
}
