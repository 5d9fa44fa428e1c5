//! Matching routing keys against the binding keys of a topic exchange.

use std::collections::BTreeMap;

use belfry_message::Name;
use smallvec::SmallVec;

/// A trie of a topic exchange's binding keys, where `*` matches one word and `#` any number.
#[derive(Default)]
pub(super) struct TopicTree {
    /// The pattern that ends here.
    pattern: Option<Name>,
    /// This node is a `#`, so it can take further words itself.
    repeats: bool,
    children: BTreeMap<Box<str>, TopicTree>,
}

/// The nodes of the trie that the words read so far lead to.
type Nodes<'a> = SmallVec<[&'a TopicTree; 8]>;

/// The empty key has no words, though other empty words count.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').filter(|_| !text.is_empty())
}

impl TopicTree {
    pub(super) fn insert(&mut self, pattern: &Name) {
        let end = words(pattern).fold(self, |node, word| {
            node.children
                .entry(word.into())
                .or_insert_with(|| Self { repeats: word == "#", ..Self::default() })
        });
        end.pattern = Some(pattern.clone());
    }

    pub(super) fn remove(&mut self, pattern: &str) {
        self.remove_words(&mut words(pattern));
    }

    fn remove_words<'a>(&mut self, words: &mut impl Iterator<Item = &'a str>) {
        let Some(word) = words.next() else { return self.pattern = None };
        if let Some(child) = self.children.get_mut(word) {
            child.remove_words(words);
            if child.pattern.is_none() && child.children.is_empty() {
                self.children.remove(word);
            }
        }
    }

    /// Follows all possible paths at once, so that many `#`s cannot make it take exponential time.
    pub(super) fn for_each_match(&self, key: &str, mut visit: impl FnMut(&str)) {
        let mut nodes = Nodes::new();
        self.enter(&mut nodes);
        for word in words(key) {
            for node in std::mem::take(&mut nodes) {
                let next = [node.children.get(word), node.children.get("*"), node.repeats.then_some(node)];
                next.into_iter().flatten().for_each(|next| next.enter(&mut nodes));
            }
            nodes.sort_unstable_by_key(|node| std::ptr::from_ref(*node));
            nodes.dedup_by_key(|node| std::ptr::from_ref(*node));
        }
        nodes.into_iter().filter_map(|node| node.pattern.as_deref()).for_each(&mut visit);
    }

    /// `#` can match no word at all, so entering a node also enters the `#` nodes below it.
    fn enter<'a>(&'a self, nodes: &mut Nodes<'a>) {
        nodes.extend(std::iter::successors(Some(self), |node| node.children.get("#")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matching(tree: &TopicTree, key: &str) -> Vec<String> {
        let mut found = Vec::new();
        tree.for_each_match(key, |pattern| found.push(pattern.to_owned()));
        found.sort();
        found
    }

    #[test]
    fn each_matching_pattern_is_found_once() {
        let mut tree = TopicTree::default();
        for pattern in ["", "#", "#.#", "#.c", "*", "a*", "a.#", "a.*.b", "a.#.c", "a.b"] {
            tree.insert(&pattern.into());
        }
        assert_eq!(matching(&tree, ""), ["", "#", "#.#"]);
        assert_eq!(matching(&tree, "a"), ["#", "#.#", "*", "a.#"]);
        assert_eq!(matching(&tree, "a..b"), ["#", "#.#", "a.#", "a.*.b"]);
        assert_eq!(matching(&tree, "a.c.c"), ["#", "#.#", "#.c", "a.#", "a.#.c"]);

        tree.remove("#");
        tree.remove("a.#");
        assert_eq!(matching(&tree, "a.c.c"), ["#.#", "#.c", "a.#.c"]);
    }
}
