//! Values that the host sends on a node's behalf, and keeps out of everything that comes back.

use osier_graph::Json;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::charset::Charset;

const REDACTED: &str = "[redacted]";
/// Anything shorter would also match ordinary text.
const SHORTEST: usize = 6;
/// What `encodeURIComponent` and its like leave alone.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

#[derive(Clone)]
struct Secret {
    text: String,
    replacement: String,
}

/// Whether a header of this name holds a secret, even if the graph file gives its value literally.
pub fn is_secret_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "key", "password", "secret", "token"].iter().any(|word| name.contains(word))
}

pub fn url_escaped(text: &str) -> String {
    utf8_percent_encode(text, URL_ESCAPED).to_string()
}

pub fn replace_bytes(bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    let mut copied = 0;
    for at in memchr::memmem::find_iter(&bytes, old) {
        replaced.extend_from_slice(&bytes[copied..at]);
        replaced.extend_from_slice(new);
        copied = at + old.len();
    }
    if copied == 0 {
        return bytes;
    }
    replaced.extend_from_slice(&bytes[copied..]);
    replaced
}

impl Secrets {
    /// Adds `secret`, as it is and as a server might quote it.
    pub fn add(&mut self, secret: &str) {
        self.add_as(secret, REDACTED);
    }

    pub fn extend(&mut self, other: Self) {
        for secret in other.0 {
            self.add_as(&secret.text, &secret.replacement);
        }
    }

    /// As [`Secrets::add`], with the text that takes its place.
    pub fn add_as(&mut self, secret: &str, replacement: &str) {
        let secret = secret.trim();
        if secret.len() < SHORTEST {
            return;
        }
        let quoted = Json::of(secret);
        let quoted = &quoted.text()[1..quoted.text().len() - 1];
        let encoded = url_escaped(secret);
        for form in [secret, quoted, &quoted.replace('/', "\\/"), &encoded] {
            if !self.0.iter().any(|known| known.text == form) {
                self.0.push(Secret { text: form.to_owned(), replacement: replacement.to_owned() });
            }
        }
        // Longest first: replacing a short secret inside a longer one would leave the rest of the longer one.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.text.len()));
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.0 {
            if text.contains(&secret.text) {
                text = text.replace(&secret.text, &secret.replacement);
            }
        }
        text
    }

    /// Scrubs a response's body, so that neither its bytes nor the text that they decode to hold a secret.
    pub fn scrub_body(&self, body: Vec<u8>, charset: Charset) -> Vec<u8> {
        let body = self.scrub_bytes(body, Charset::UTF_8);
        if charset == Charset::UTF_8 || self.0.is_empty() {
            return body;
        }
        let body = self.scrub_bytes(body, charset);
        // A charset with escape sequences can spell the same text in many ways.
        match charset.decode(&body) {
            Some(text) if self.0.iter().any(|secret| text.contains(&secret.text)) => {
                charset.encode(&self.scrub(&text)).into_owned()
            }
            _ => body,
        }
    }

    /// Replaces each secret as `charset` encodes it. The bytes need not be valid text.
    pub fn scrub_bytes(&self, mut bytes: Vec<u8>, charset: Charset) -> Vec<u8> {
        for secret in &self.0 {
            bytes = replace_bytes(bytes, &charset.encode(&secret.text), &charset.encode(&secret.replacement));
        }
        bytes
    }

    /// How many bytes at the end of `bytes` to hold back, so that no secret is split between what is sent and the rest.
    pub fn unfinished_bytes(&self, bytes: &[u8], charset: Charset) -> usize {
        let forms =
            self.0.iter().flat_map(|secret| [Charset::UTF_8.encode(&secret.text), charset.encode(&secret.text)]);
        let forms: Vec<_> = forms.collect();
        let mut cut = bytes.len();
        // Moving the cut back to the start of one secret may put it inside another.
        loop {
            let straddles = |secret: &[u8], start: usize| {
                let rest = &bytes[start..];
                start + secret.len() > cut && (rest.starts_with(secret) || secret.starts_with(rest))
            };
            let starts = forms
                .iter()
                .filter_map(|secret| (cut.saturating_sub(secret.len())..cut).find(|start| straddles(secret, *start)));
            match starts.min() {
                Some(start) => cut = start,
                None => return bytes.len() - cut,
            }
        }
    }

    /// Whether `text` ends with the start of a secret, which more text could complete.
    pub fn ends_with_partial_secret(&self, text: &str) -> bool {
        let ends_within = |secret: &[u8]| (1..secret.len()).any(|end| text.as_bytes().ends_with(&secret[..end]));
        self.0.iter().any(|secret| ends_within(secret.text.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_stream_is_scrubbed_as_its_whole_would_be(pieces in prop::collection::vec("(abcabd|abd|abcab|xyzabc|[a-dx-z]){0,3}", 0..8)) {
            let mut secrets = Secrets::default();
            secrets.add("abcabd");
            secrets.add("xyzabc");
            let mut held = Vec::new();
            let mut sent = Vec::new();
            for piece in &pieces {
                held.extend(piece.as_bytes());
                let whole = held.len() - secrets.unfinished_bytes(&held, Charset::UTF_8);
                sent.extend(secrets.scrub_body(held.drain(..whole).collect(), Charset::UTF_8));
            }
            sent.extend(secrets.scrub_body(held, Charset::UTF_8));
            prop_assert_eq!(String::from_utf8(sent).unwrap(), secrets.scrub(&pieces.concat()));
        }
    }

    #[test]
    fn an_echo_is_scrubbed_however_it_is_quoted() {
        let mut secrets = Secrets::default();
        for secret in ["ab/c\"d=1", "ab/c\"d=1-longer", "v1"] {
            secrets.add(secret);
        }
        let echo = r#"v1 ab/c"d=1 "ab\/c\"d=1" ?k=ab%2Fc%22d%3D1 ab/c"d=1-longer"#;
        assert_eq!(secrets.scrub(echo), r#"v1 [redacted] "[redacted]" ?k=[redacted] [redacted]"#);
        assert!(secrets.ends_with_partial_secret("it is ab/") && !secrets.ends_with_partial_secret("it is ab/x"));
    }
}
