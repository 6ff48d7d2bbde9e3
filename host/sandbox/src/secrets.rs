//! Values that the host sends on a node's behalf, and keeps out of everything that comes back.

use osier_graph::{Json, Template, TemplateError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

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
        // Were a short secret replaced first, the rest of a longer one that holds it would be left.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Adds what `template` takes from the environment.
    pub fn add_variables(&mut self, template: &Template) {
        _ = template.expand(|name| std::env::var(name).ok().inspect(|value| self.add(value)));
    }

    pub fn scrub(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.scrub_bytes(text.into())).into_owned()
    }

    pub fn scrub_bytes(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for secret in &self.0 {
            let (mut scrubbed, mut copied) = (Vec::new(), 0);
            for at in memchr::memmem::find_iter(&bytes, secret) {
                scrubbed.extend([&bytes[copied..at], REDACTED.as_bytes()].concat());
                copied = at + secret.len();
            }
            if copied > 0 {
                scrubbed.extend(&bytes[copied..]);
                bytes = scrubbed;
            }
        }
        bytes
    }

    /// Whether more text could complete a secret that `text` ends with the start of.
    pub fn may_continue(&self, text: &str) -> bool {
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
        assert!(secrets.may_continue("it is ab/") && !secrets.may_continue("it is ab/x"));
    }
}
