//! Message headers that are encoded once, with fixed-width slots for the values that vary.

use memchr::memmem;

use super::OutgoingMessage;

/// A header value that is overwritten with each message's due time: 13 digits of epoch milliseconds.
pub(crate) const DUE: &str = "{due........}";
/// A header value that is overwritten with each message's job id: 16 hexadecimal digits.
pub(crate) const JOB: &str = "{job...........}";
/// The end of a name that is overwritten with the number of each message's queue.
pub(super) const QUEUE: &str = "{q..}";
pub(crate) const MAX_QUEUES: u32 = 10_u32.pow(QUEUE.len() as u32);

/// The bytes before a body, encoded once. What varies has a fixed width, so no length changes.
#[derive(Default)]
pub(super) struct Template {
    bytes: Vec<u8>,
    due_at: Option<usize>,
    job_at: Option<usize>,
    queue_at: Option<usize>,
}

impl Template {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        let find = |slot: &str| memmem::find(&bytes, slot.as_bytes());
        Self { due_at: find(DUE), job_at: find(JOB), queue_at: find(QUEUE), bytes }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn write(&self, message: &OutgoingMessage, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        if let Some(at) = self.due_at {
            write_digits::<10>(&mut out[start + at..][..DUE.len()], message.due_millis);
        }
        if let Some(at) = self.job_at {
            write_digits::<16>(&mut out[start + at..][..JOB.len()], message.job);
        }
        if let Some(at) = self.queue_at {
            write_digits::<10>(&mut out[start + at..][..QUEUE.len()], message.queue.into());
        }
    }
}

fn write_digits<const BASE: u64>(slot: &mut [u8], mut value: u64) {
    for digit in slot.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(value % BASE) as usize];
        value /= BASE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_filled_in_place() {
        let template = Template::new(format!("at:{DUE} id:{JOB} to:{QUEUE};").into_bytes());
        let mut out = b"earlier ".to_vec();
        template.write(
            &OutgoingMessage { number: 0, due_millis: 1_800_000_000_123, job: 0xbe1f, queue: 42, body: &[] },
            &mut out,
        );
        assert_eq!(out, b"earlier at:1800000000123 id:000000000000be1f to:00042;");
    }
}
