//! Values that the host sends on a node's behalf, and keeps out of everything that comes back.

use osier_graph::{Json, Template, TemplateError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::charset::Charset;

const REDACTED: &str = "[redacted]";
/// Anything shorter would also match ordinary text.
const SHORTEST: usize = 6;
/// What `encodeURIComponent` and its like leave alone.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub struct Secrets(Vec<String>);

/// Fills in a template from the environment.
pub fn expand(template: &Template) -> Result<String, TemplateError> {
    template.expand(|name| std::env::var(name).ok())
}

impl Secrets {
    /// Adds `secret`, as it is and as a server might quote it.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < SHORTEST {
            return;
        }
        let quoted = Json::of(secret);
        let quoted = &quoted.text()[1..quoted.text().len() - 1];
        let encoded = utf8_percent_encode(secret, URL_ESCAPED).to_string();
        for form in [secret, quoted, &quoted.replace('/', "\\/"), &encoded] {
            if !self.0.iter().any(|known| known == form) {
                self.0.push(form.to_owned());
            }
        }
        // Longest first: replacing a short secret inside a longer one would leave the rest of the longer one.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Adds what `template` takes from the environment.
    pub fn add_variables(&mut self, template: &Template) {
        // An unset variable is reported when the header is built.
        _ = template.expand(|name| std::env::var(name).ok().inspect(|value| self.add(value)));
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.0 {
            if text.contains(secret) {
                text = text.replace(secret, REDACTED);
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
            Some(text) if self.0.iter().any(|secret| text.contains(secret)) => {
                charset.encode(&self.scrub(&text)).into_owned()
            }
            _ => body,
        }
    }

    /// Replaces each secret as `charset` encodes it. The bytes need not be valid text.
    pub fn scrub_bytes(&self, mut bytes: Vec<u8>, charset: Charset) -> Vec<u8> {
        let redacted = charset.encode(REDACTED);
        for secret in &self.0 {
            let secret = charset.encode(secret);
            let mut scrubbed = Vec::new();
            let mut copied = 0;
            for at in memchr::memmem::find_iter(&bytes, &secret) {
                scrubbed.extend_from_slice(&bytes[copied..at]);
                scrubbed.extend_from_slice(&redacted);
                copied = at + secret.len();
            }
            if copied > 0 {
                scrubbed.extend_from_slice(&bytes[copied..]);
                bytes = scrubbed;
            }
        }
        bytes
    }

    /// Whether `text` ends with the start of a secret, which more text could complete.
    pub fn ends_with_partial_secret(&self, text: &str) -> bool {
        let ends_within = |secret: &[u8]| (1..secret.len()).any(|end| text.as_bytes().ends_with(&secret[..end]));
        self.0.iter().any(|secret| ends_within(secret.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
