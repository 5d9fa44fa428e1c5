//! Message headers that are encoded once, with fixed-width slots for the values that vary.

use memchr::memmem;

use super::{Marks, OutgoingMessage};

/// A header value that is overwritten with each message's due time: 13 digits of epoch milliseconds.
pub(super) const DUE: &str = "{due........}";
/// The same as a big-endian number.
pub(super) const BINARY_DUE: [u8; 8] = *b"{due...}";
/// A header value that is overwritten with 16 random hexadecimal digits.
pub(super) const DUPLICATE_ID: &str = "{duplicate.....}";
/// A header value that is overwritten with the number of each message's group.
pub(super) const GROUP: &str = "{group}";
pub(crate) const MAX_GROUPS: u32 = 10_u32.pow(GROUP.len() as u32);
/// A header value that is overwritten with each message's priority. It has one digit, so it is found by its
/// header's name.
pub(super) const PRIORITY: &str = "?";
/// A header value that is overwritten with each message's job id: 16 hexadecimal digits.
pub(crate) const JOB: &str = "{job...........}";
/// The end of a name that is overwritten with the number of each message's queue.
pub(super) const QUEUE: &str = "{q..}";
pub(crate) const MAX_QUEUES: u32 = 10_u32.pow(QUEUE.len() as u32);

/// The bytes before a body, encoded once. What varies has a fixed width, so no length changes.
#[derive(Default)]
pub(super) struct Template {
    bytes: Vec<u8>,
    marks: Marks,
    slots: Vec<(usize, Slot)>,
}

/// What is written at an offset in a template.
#[derive(Clone, Copy)]
enum Slot {
    Due,
    BinaryDue,
    Job,
    Queue,
    DuplicateId,
    Group,
    Priority,
    BinaryPriority,
}

impl Template {
    pub(super) fn new(bytes: Vec<u8>, marks: Marks) -> Self {
        let placeholders = [
            (DUE.as_bytes(), Slot::Due),
            (&BINARY_DUE[..], Slot::BinaryDue),
            (JOB.as_bytes(), Slot::Job),
            (QUEUE.as_bytes(), Slot::Queue),
            (DUPLICATE_ID.as_bytes(), Slot::DuplicateId),
            (GROUP.as_bytes(), Slot::Group),
        ];
        let found =
            placeholders.into_iter().filter_map(|(text, slot)| Some((memmem::find(&bytes, text)?, slot)));
        let priority = [":", "="].into_iter().find_map(|separator| {
            let header = format!("priority{separator}{PRIORITY}");
            Some((memmem::find(&bytes, header.as_bytes())? + header.len() - 1, Slot::Priority))
        });
        Self { slots: found.chain(priority).collect(), bytes, marks }
    }

    /// Marks the byte at this offset, if there is one, as the priority.
    pub(super) fn with_binary_priority(mut self, at: Option<usize>) -> Self {
        self.slots.extend(at.map(|at| (at, Slot::BinaryPriority)));
        self
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn write(&self, message: &OutgoingMessage, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let in_turn = |count: Option<u32>| message.number % count.unwrap_or(1);
        for &(at, slot) in &self.slots {
            let rest = &mut out[start + at..];
            match slot {
                Slot::Due => write_digits::<10>(&mut rest[..DUE.len()], message.due_millis),
                Slot::BinaryDue => rest[..8].copy_from_slice(&message.due_millis.to_be_bytes()),
                Slot::Job => write_digits::<16>(&mut rest[..JOB.len()], message.job),
                Slot::Queue => write_digits::<10>(&mut rest[..QUEUE.len()], message.queue.into()),
                Slot::DuplicateId => write_digits::<16>(&mut rest[..DUPLICATE_ID.len()], fastrand::u64(..)),
                Slot::Group => {
                    write_digits::<10>(&mut rest[..GROUP.len()], in_turn(self.marks.groups).into())
                }
                Slot::Priority => rest[0] = b'0' + in_turn(self.marks.priorities) as u8,
                Slot::BinaryPriority => rest[0] = in_turn(self.marks.priorities) as u8,
            }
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
        let marks = Marks { priorities: Some(10), groups: Some(100), ..Marks::default() };
        let template = Template::new(
            format!("at:{DUE} id:{JOB} to:{QUEUE} in:{GROUP} priority:{PRIORITY};").into_bytes(),
            marks,
        );
        let mut out = b"earlier ".to_vec();
        template.write(
            &OutgoingMessage {
                number: 123,
                due_millis: 1_800_000_000_123,
                job: 0xbe1f,
                queue: 42,
                body: &[],
            },
            &mut out,
        );
        assert_eq!(out, b"earlier at:1800000000123 id:000000000000be1f to:00042 in:0000023 priority:3;");
    }
}
