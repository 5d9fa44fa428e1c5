//! What a CONNECT frame asks for.

use std::time::Duration;

use belfry_codec::stomp::{Frame, Version};

use crate::refusal::Refusal;

/// Beats that are asked for more often than this come at this pace.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// A client that stays silent for this many of its intervals is gone.
const MISSED_BEATS: u32 = 3;

/// However eager a client is, a pause this long may be the network's or the scheduler's doing.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(crate) struct Handshake {
    pub version: Version,
    pub heart_beats: HeartBeats,
    pub host: Option<String>,
    pub client_id: Option<String>,
}

/// The agreed intervals. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HeartBeats {
    ours: Duration,
    theirs: Duration,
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
            None => HeartBeats::default(),
            Some(offer) => HeartBeats::agree(&offer).ok_or(Refusal::BadHeartBeat)?,
        };
        let name =
            |header| frame.header(header).map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        Ok(Self { version, heart_beats, host: name("host"), client_id: name("client-id") })
    }
}

impl HeartBeats {
    fn agree(offer: &str) -> Option<Self> {
        let interval = |millis: &str| {
            let interval = Duration::from_millis(millis.trim().parse::<u32>().ok()?.into());
            Some(if interval.is_zero() { interval } else { interval.max(SHORTEST_INTERVAL) })
        };
        let (can_send, wants) = offer.split_once(',')?;
        Some(Self { ours: interval(wants)?, theirs: interval(can_send)? })
    }

    /// The `heart-beat` header of CONNECTED.
    pub(crate) fn answer(self) -> String {
        format!("{},{}", self.ours.as_millis(), self.theirs.as_millis())
    }

    /// How long we may write nothing. It is early, because stomp.py gives up after 1.5 intervals.
    pub(crate) fn beat_after(self) -> Option<Duration> {
        (!self.ours.is_zero()).then(|| self.ours / 2)
    }

    /// How long the client may write nothing.
    pub(crate) fn give_up_after(self) -> Option<Duration> {
        (!self.theirs.is_zero()).then(|| (self.theirs * MISSED_BEATS).max(SHORTEST_SILENCE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_direction_is_agreed_apart() {
        let beats = HeartBeats::agree("4000, 0").unwrap();
        assert_eq!(beats.answer(), "0,4000");
        assert_eq!((beats.beat_after(), beats.give_up_after()), (None, Some(Duration::from_secs(12))));
        let beats = HeartBeats::agree("0,1").unwrap();
        assert_eq!(beats.answer(), "100,0");
        assert_eq!((beats.beat_after(), beats.give_up_after()), (Some(Duration::from_millis(50)), None));
    }
}
