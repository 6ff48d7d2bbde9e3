//! Putting secrets in place of the placeholders that a node was given for them.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use osier_graph::{Failure, FailureKind, HostVariables, HttpGrant, Json, placeholder};

use super::request::HttpRequest;
use crate::secrets::{Secrets, replace_bytes, url_escaped};

/// Each placeholder that one grant may fill, with its secret.
#[derive(Default)]
pub struct Placeholders {
    secrets: Vec<(String, String)>,
    in_body: bool,
}

impl Placeholders {
    pub fn of(grant: &HttpGrant, variables: &HostVariables) -> Self {
        let with_value = |name: &String| Some((placeholder(name), variables.get(name)?.trim().to_owned()));
        Self { secrets: grant.secrets.iter().filter_map(with_value).collect(), in_body: grant.secrets_in_body }
    }

    pub fn without_body(self) -> Self {
        Self { in_body: false, ..self }
    }

    /// Adds to `secrets` any new form in which it sends one.
    pub fn fill(&self, request: &mut HttpRequest, secrets: &mut Secrets) -> Result<(), Failure> {
        if self.secrets.is_empty() {
            return Ok(());
        }
        for value in request.headers.values_mut() {
            self.fill_header(value, secrets)?;
        }
        if let Some(query) = request.url.query() {
            let query = self.filled(query.into(), url_escaped);
            request.url.set_query(Some(str::from_utf8(&query).expect("a query and its escapes are ASCII")));
        }
        if self.in_body {
            request.body = self.filled(request.body.to_vec(), body_escape(&request.headers)).into();
        }
        Ok(())
    }

    fn fill_header(&self, value: &mut HeaderValue, secrets: &mut Secrets) -> Result<(), Failure> {
        let credentials = value.as_bytes().strip_prefix(b"Basic ").and_then(|text| BASE64_STANDARD.decode(text).ok());
        let given = credentials.as_deref().unwrap_or(value.as_bytes());
        let mut filled = self.filled(given.to_vec(), str::to_owned);
        if filled == given {
            return Ok(());
        }
        if credentials.is_some() {
            let encoded = BASE64_STANDARD.encode(filled);
            secrets.add(&encoded);
            filled = format!("Basic {encoded}").into_bytes();
        }
        let unfit = |_| FailureKind::Node.because("a secret has characters that a header cannot carry");
        *value = HeaderValue::try_from(filled).map_err(unfit)?;
        value.set_sensitive(true);
        Ok(())
    }

    fn filled(&self, mut bytes: Vec<u8>, escape: fn(&str) -> String) -> Vec<u8> {
        for (placeholder, secret) in &self.secrets {
            bytes = replace_bytes(bytes, placeholder.as_bytes(), escape(secret).as_bytes());
        }
        bytes
    }
}

fn body_escape(headers: &HeaderMap) -> fn(&str) -> String {
    match headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default() {
        media_type if media_type.contains("x-www-form-urlencoded") => url_escaped,
        media_type if media_type.contains("json") => |secret| {
            let quoted = Json::of(secret);
            quoted.text()[1..quoted.text().len() - 1].to_owned()
        },
        _ => str::to_owned,
    }
}
