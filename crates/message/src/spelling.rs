//! Finding the name that a client most likely meant.

/// How many letters may be wrong in a name that is still taken for a misspelling.
const MAX_TYPOS: usize = 2;

/// A name of this many letters or fewer is often one letter away from an unrelated word.
const SHORT_NAME_LETTERS: usize = 6;

/// More than any name of the broker's has. It bounds the work of comparing.
pub const MAX_LETTERS: usize = 48;

/// The known name that `name` differs from only in case, punctuation and a letter or two.
pub fn misspelling_of(name: &str, known: impl IntoIterator<Item = &'static str>) -> Option<&'static str> {
    let given = letters(name);
    let candidates = known.into_iter().filter(|known| {
        known.bytes().filter(u8::is_ascii_alphanumeric).count().abs_diff(given.len()) <= MAX_TYPOS
    });
    let typos = candidates.map(|known| (strsim::osa_distance(&given, &letters(known)), known));
    typos.filter(|(typos, _)| *typos <= MAX_TYPOS).min().map(|(_, known)| known)
}

/// A stricter [`misspelling_of`], for places where applications may add names of their own.
///
/// It allows one typo, which in a short name must be two swapped letters: `shard` is no misspelling of `shared`.
/// Nor is a name with another first letter (`x-browser`), or a past participle (`requeued`).
pub fn sure_misspelling_of(
    name: &str,
    known: impl IntoIterator<Item = &'static str>,
) -> Option<&'static str> {
    let given = letters(name);
    let is_one_typo = |right: &str| {
        let is_swap = || strsim::levenshtein(&given, right) == 2;
        given.chars().next() == right.chars().next()
            && !given.ends_with("ed")
            && strsim::osa_distance(&given, right) == 1
            && (right.len() > SHORT_NAME_LETTERS || is_swap())
    };
    known.into_iter().find(|known| {
        let right = letters(known);
        given == right || is_one_typo(&right)
    })
}

/// A name without its case and punctuation.
pub fn letters(name: &str) -> String {
    let letters = name.chars().filter(char::is_ascii_alphanumeric).take(MAX_LETTERS);
    letters.map(|letter| letter.to_ascii_lowercase()).collect()
}
