//! Searching header lines eight bytes at a time.
//!
//! Most names and values are shorter than twenty bytes. On those, setting up `memchr` costs more than the search.

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;

/// Sets the high bit of the first byte that is below `limit`, and of no byte before it.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

/// The index of the first byte whose high bit `mark` sets. It must not mark a space.
#[inline(always)]
fn first_marked(bytes: &[u8], mark: impl Fn(u64) -> u64) -> Option<usize> {
    let first = |word: [u8; 8]| {
        let marks = mark(u64::from_le_bytes(word));
        (marks != 0).then(|| marks.trailing_zeros() as usize / 8)
    };
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words.iter().enumerate() {
        if let Some(found) = first(*word) {
            return Some(8 * index + found);
        }
    }
    let found = rest.iter().position(|byte| mark(u64::from(*byte) | (ONES * u64::from(b' ')) << 8) != 0)?;
    Some(8 * words.len() + found)
}

/// The index of the first `byte`, which must not be a space.
#[inline(always)]
pub(super) fn find(byte: u8, bytes: &[u8]) -> Option<usize> {
    first_marked(bytes, |word| equal(word, byte))
}

/// The index of the first byte that may need escaping or checking: a colon, a backslash, a control character,
/// or one that is not ASCII.
#[inline(always)]
pub(super) fn find_special(bytes: &[u8]) -> Option<usize> {
    first_marked(bytes, |word| {
        below(word, b' ') | equal(word, b':') | equal(word, b'\\') | (word & HIGH_BITS)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_found_at_each_place() {
        for (byte, filler) in (0..=u8::MAX).flat_map(|byte| b" 9;[]\x7f".map(|filler| (byte, filler))) {
            for place in 0..19 {
                let mut bytes = [filler; 19];
                bytes[place..].fill(byte);
                let is_special = !(b' '..0x80).contains(&byte) || matches!(byte, b':' | b'\\');
                assert_eq!(find_special(&bytes), is_special.then_some(place), "{bytes:?}");
                assert_eq!(find(b':', &bytes), (byte == b':').then_some(place), "{bytes:?}");
            }
        }
    }
}
