//! Finding the name that a client most likely meant.

/// How many letters may be wrong in a name that is still taken for a misspelling.
pub(crate) const MAX_TYPOS: usize = 2;

/// Longer than any of the broker's own names. It bounds the cost of a comparison.
pub(crate) const MAX_LETTERS: usize = 48;

/// The known name that `name` differs from only in case, punctuation and a letter or two.
pub(crate) fn misspelling_of(
    name: &str,
    known: impl IntoIterator<Item = &'static str>,
) -> Option<&'static str> {
    let given = letters(name);
    let candidates = known.into_iter().filter(|known| {
        known.bytes().filter(u8::is_ascii_alphanumeric).count().abs_diff(given.len()) <= MAX_TYPOS
    });
    let typos = candidates.map(|known| (strsim::osa_distance(&given, &letters(known)), known));
    typos.filter(|(typos, _)| *typos <= MAX_TYPOS).min().map(|(_, known)| known)
}

pub(crate) fn letters(name: &str) -> String {
    let letters = name.chars().filter(char::is_ascii_alphanumeric).take(MAX_LETTERS);
    letters.map(|letter| letter.to_ascii_lowercase()).collect()
}
