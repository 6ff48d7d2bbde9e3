//! Sets words in a script's image, at the script's request.
//!
//! `std:python` makes its snapshot's objects immortal in this way, since Python code cannot write to an address. A task
//! then changes no reference count, and so writes to a third as many pages. The words are in the script's own memory,
//! so it gains nothing that native code lacks.

use std::borrow::Cow;

use memchr::memmem;

/// A script with a request has this in its source. In its memory the request is this twice, and then little-endian
/// words: the value, how many addresses there are, and the addresses.
const MARKER: &[u8] = b"osier:set-words;";

/// The memory `dump` that `script` left, with its request carried out if it has a valid one.
pub fn set_requested<'a>(script: &[u8], dump: &'a [u8]) -> Cow<'a, [u8]> {
    memmem::find(script, MARKER).and_then(|_| with_words_set(dump)).map_or(Cow::Borrowed(dump), Cow::Owned)
}

fn with_words_set(dump: &[u8]) -> Option<Vec<u8>> {
    let start = memmem::find(dump, &MARKER.repeat(2))? + 2 * MARKER.len();
    let ([value, count, rest @ ..], _) = dump[start..].as_chunks::<4>() else { return None };
    let mut changed = dump.to_vec();
    for address in rest.get(..u32::from_le_bytes(*count) as usize)? {
        *changed.get_mut(u32::from_le_bytes(*address) as usize..)?.first_chunk_mut()? = *value;
    }
    Some(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(request: &[u32]) -> Vec<u8> {
        [vec![0; 8], MARKER.repeat(2), request.iter().flat_map(|word| word.to_le_bytes()).collect()].concat()
    }

    #[test]
    fn only_a_whole_request_within_the_memory_is_carried_out() {
        let valid = memory(&[7, 1, 4]);
        assert_eq!(set_requested(MARKER, &valid)[..8], [0, 0, 0, 0, 7, 0, 0, 0]);
        assert_eq!(set_requested(b"another script", &valid), valid);
        for request in [&[][..], &[7], &[7, 2, 4], &[7, 2, 4, 54], &[7, 1, u32::MAX], &[7, u32::MAX, 4]] {
            assert_eq!(set_requested(MARKER, &memory(request)), memory(request));
        }
    }
}
