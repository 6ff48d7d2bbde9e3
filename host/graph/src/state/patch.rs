//! What a custom reducer did to a value's text, stored at about the size of what is new in it.

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use crate::Json;

/// The shortest run of old text that is looked for. A shorter one costs about as much to point at as to store.
const BLOCK: usize = 32;

/// All but the first `head` and last `tail` bytes become `text`, with the `kept` runs of the old text put into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    head: usize,
    tail: usize,
    text: String,
    /// For each, its place in `text`, its start in the old text, and its length.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kept: Vec<(usize, usize, usize)>,
}

impl Patch {
    pub(super) fn between(old: &str, new: &str) -> Self {
        let head = shared_start(old, new);
        let tail = shared_end(&old[head..], &new[head..]);
        let old = &old[head..old.len() - tail];
        let new = &new[head..new.len() - tail];
        let mut blocks = HashMap::with_capacity(old.len() / BLOCK);
        for (index, block) in old.as_bytes().chunks_exact(BLOCK).enumerate() {
            blocks.entry(block).or_insert(index * BLOCK);
        }

        let mut patch = Self { head, tail, text: String::new(), kept: Vec::new() };
        // How much of `new` the patch covers so far, and how far the search for old text has come.
        let mut done = 0;
        let mut searched = 0;
        while let Some((mut from, mut at)) = find_block(&blocks, new.as_bytes(), searched) {
            // A block may end inside a character. The text is the same up to there, so both go back to its start.
            let back = at - new.floor_char_boundary(at);
            from -= back;
            at -= back;
            let before = shared_end(&old[..from], &new[done..at]);
            let after = shared_start(&old[from..], &new[at..]);
            searched = at + after;
            if before + after >= BLOCK {
                patch.text.push_str(&new[done..at - before]);
                patch.kept.push((patch.text.len(), head + from - before, before + after));
                done = searched;
            }
        }
        patch.text.push_str(&new[done..]);
        patch
    }

    pub(super) fn apply(&self, old: &str) -> Option<Json> {
        let mut parts = vec![old.get(..self.head)?];
        let mut done = 0;
        for &(place, from, length) in &self.kept {
            parts.extend([self.text.get(done..place)?, old.get(from..)?.get(..length)?]);
            done = place;
        }
        parts.extend([&self.text[done..], old.get(old.len().checked_sub(self.tail)?..)?]);
        Json::assembled(parts.concat()).ok()
    }
}

/// Finds the first block of the old text that occurs in `new` and ends past the character at `start`. Returns where
/// it ends in the old text and in `new`.
///
/// The block may begin before `start`. It then includes the bytes at which the last match stopped, which in a list of
/// similar items are the bytes that tell one item from another.
fn find_block(blocks: &HashMap<&[u8], usize>, new: &[u8], start: usize) -> Option<(usize, usize)> {
    let mut ends = (start + char::MAX_LEN_UTF8).max(BLOCK)..=new.len();
    ends.find_map(|end| Some((blocks.get(&new[end - BLOCK..end])? + BLOCK, end)))
}

/// How many bytes of whole characters both begin with.
fn shared_start(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

fn shared_end(a: &str, b: &str) -> usize {
    let bytes = a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count();
    a.len() - a.ceil_char_boundary(a.len() - bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The stored size of the patch from `old` to `new`, once it is seen to give `new`.
    #[track_caller]
    fn stored_size(old: &impl Serialize, new: &impl Serialize) -> usize {
        let old = Json::of(old);
        let new = Json::of(new);
        let stored = Json::of(&Patch::between(old.text(), new.text()));
        assert_eq!(stored.to::<Patch>().unwrap().apply(old.text()), Some(new));
        stored.text().len()
    }

    #[test]
    fn a_sliding_window_costs_about_its_new_item() {
        for padding in 0..130 {
            let item =
                |n: u64| format!("{}{}", n.wrapping_mul(0x9E37_79B9) % 1_000_000 + 1_000_000, "-".repeat(padding));
            let window = |first| (first, Vec::from_iter((first..first + 500).map(item)), first);
            let size = stored_size(&window(7), &window(8));
            assert!(size < 400, "{size} bytes, with items padded by {padding}");
        }
    }

    #[test]
    fn a_patch_of_one_splice_is_still_read() {
        let patch: Patch = serde_json::from_str(r#"{"head":2,"tail":1,"text":",2"}"#).unwrap();
        assert_eq!(patch.apply("[1]"), Some(Json::of(&[1, 2])));
        assert_eq!(patch.apply("1"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// These characters share first and last bytes, so that runs begin and end inside them.
        #[test]
        fn any_rearrangement_is_rebuilt(
            pieces in prop::collection::vec("[aéèĩ😀😁🐀]{0,40}", 6),
            orders in prop::array::uniform2(prop::collection::vec(0..6_usize, 0..12)),
        ) {
            let [old, new] = orders.map(|order| String::from_iter(order.iter().map(|&index| &*pieces[index])));
            stored_size(&old, &new);
        }
    }
}
