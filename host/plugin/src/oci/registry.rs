//! The pull side of the OCI distribution API.
//!
//! The usual client crate loads manifests, tokens and error bodies whole, whatever their size. Here every response is
//! read against a limit.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use docker_credential::DockerCredential;
use http_auth::ChallengeRef;
use oci_spec::distribution::Reference;
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::{Host, Url, form_urlencoded};

use crate::tool::excerpt;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The distribution specification asks clients to accept manifests of this size, and lets them refuse larger ones.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const MAX_TOKEN_BYTES: u64 = 1 << 20;
const MAX_ERROR_BYTES: usize = 2000;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.oci.image.index.v1+json, \
                              application/vnd.docker.distribution.manifest.v2+json, \
                              application/vnd.docker.distribution.manifest.list.v2+json";

/// One repository in a registry.
pub struct Repository {
    client: Client,
    /// `SCHEME://REGISTRY/v2/NAME/`.
    url: Url,
    name: String,
    credential: Option<DockerCredential>,
    authorization: Option<Authorization>,
}

enum Authorization {
    Basic { user: String, password: String },
    Bearer(String),
}

impl Repository {
    pub fn new(reference: &Reference, credential: Option<DockerCredential>) -> Result<Self> {
        let name = reference.repository().to_owned();
        let path = format!("{}/v2/{name}/", reference.resolve_registry());
        let mut url = Url::parse(&format!("http://{path}"))?;
        if !is_loopback(&url) {
            url = Url::parse(&format!("https://{path}"))?;
        }
        #[expect(deprecated, reason = "ring needs no C toolchain beyond a compiler, unlike the other provider")]
        if rustls::crypto::ring::default_provider().install_default().is_err() {
            tracing::debug!("the process already has a TLS provider");
        }
        let user_agent = concat!("osier/", env!("CARGO_PKG_VERSION"));
        let client = Client::builder().user_agent(user_agent).connect_timeout(TIMEOUT).read_timeout(TIMEOUT).build()?;
        Ok(Self { client, url, name, credential, authorization: None })
    }

    /// The bytes of a manifest or an index, by tag or digest.
    pub async fn manifest(&mut self, tag_or_digest: &str) -> Result<Vec<u8>> {
        let response = self.get(&format!("manifests/{tag_or_digest}"), MANIFEST_TYPES).await?;
        read_body(response, MAX_MANIFEST_BYTES, "the manifest").await
    }

    /// The bytes of a blob that the manifest says has `size` of them.
    pub async fn blob(&mut self, digest: &str, size: u64) -> Result<Vec<u8>> {
        let response = self.get(&format!("blobs/{digest}"), "*/*").await?;
        read_body(response, size, "the layer").await
    }

    /// Sends a request, and sends it again with authorization if the registry asks for that.
    async fn get(&mut self, path: &str, accept: &str) -> Result<Response> {
        let url = self.url.join(path)?;
        let mut response = self.request(&url, accept).send().await?;
        // A host that the registry redirected to must not be able to ask for the user's credentials.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            self.authorization = Some(self.authorize(&response).await?);
            response = self.request(&url, accept).send().await?;
        }
        self.check_status(response, "the registry").await
    }

    /// reqwest drops the authorization header when it follows a redirect to another host.
    fn request(&self, url: &Url, accept: &str) -> RequestBuilder {
        let request = self.client.get(url.clone()).header(ACCEPT, accept);
        match &self.authorization {
            Some(Authorization::Basic { user, password }) => request.basic_auth(user, Some(password)),
            Some(Authorization::Bearer(token)) => request.bearer_auth(token),
            None => request,
        }
    }

    async fn authorize(&self, unauthorized: &Response) -> Result<Authorization> {
        let mut challenges = Vec::new();
        for header in unauthorized.headers().get_all(WWW_AUTHENTICATE) {
            let parsed = header.to_str().ok().and_then(|header| http_auth::parse_challenges(header).ok());
            challenges.extend(parsed.context("the registry sent a malformed WWW-Authenticate header")?);
        }
        if let Some(bearer) = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) {
            return Ok(Authorization::Bearer(self.fetch_token(bearer).await?));
        }
        match &self.credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                Ok(Authorization::Basic { user: user.clone(), password: password.clone() })
            }
            Some(DockerCredential::IdentityToken(_)) => {
                bail!("the registry wants a password, but `docker login` stored an identity token; log in again")
            }
            None => bail!("the registry wants a password; run `docker login` for it"),
        }
    }

    /// Gets an access token from the service that a `Bearer` challenge names.
    async fn fetch_token(&self, challenge: &ChallengeRef<'_>) -> Result<String> {
        #[derive(Deserialize)]
        struct TokenReply {
            token: Option<String>,
            access_token: Option<String>,
        }
        let parameter = |wanted: &str| {
            let (_, value) = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let realm = parameter("realm").context("the registry names no token service")?;
        let mut realm = Url::parse(&realm).context("the registry's token service has a malformed URL")?;
        ensure!(
            self.credential.is_none() || may_receive_credentials(&realm, &self.url),
            "the registry's token service, {realm}, does not use TLS, so the credentials were not sent"
        );
        let mut fields = vec![("scope", format!("repository:{}:pull", self.name))];
        fields.extend(parameter("service").map(|service| ("service", service)));

        let request = match &self.credential {
            // An identity token is an OAuth 2 refresh token.
            Some(DockerCredential::IdentityToken(token)) => {
                let grant = [("grant_type", "refresh_token"), ("client_id", "osier"), ("refresh_token", token)];
                let form =
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(grant).finish();
                self.client.post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            Some(DockerCredential::UsernamePassword(user, password)) => {
                realm.query_pairs_mut().extend_pairs(fields);
                self.client.get(realm).basic_auth(user, Some(password))
            }
            None => {
                realm.query_pairs_mut().extend_pairs(fields);
                self.client.get(realm)
            }
        };
        let response = self.check_status(request.send().await?, "the registry's token service").await?;
        let body = read_body(response, MAX_TOKEN_BYTES, "the token").await?;
        let reply: TokenReply = serde_json::from_slice(&body).context("the registry's token service sent no JSON")?;
        reply.token.or(reply.access_token).context("the registry's token service sent no token")
    }

    async fn check_status(&self, mut response: Response, sender: &str) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let mut start = Vec::new();
        while start.len() <= MAX_ERROR_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            start.extend_from_slice(&chunk);
        }
        let is_denied = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let advice = if is_denied && self.credential.is_none() { " (no `docker login` was found for it)" } else { "" };
        bail!("{sender} answered {status}{advice}: {}", excerpt(&start, MAX_ERROR_BYTES))
    }
}

async fn read_body(mut response: Response, limit: u64, what: &str) -> Result<Vec<u8>> {
    let check = |size: u64| {
        ensure!(size <= limit, "{what} that the registry sent passes its size limit of {limit} bytes");
        Ok(())
    };
    check(response.content_length().unwrap_or(0))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        check((body.len() + chunk.len()) as u64)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Only a registry on this machine is used without TLS.
fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn may_receive_credentials(token_service: &Url, registry: &Url) -> bool {
    token_service.scheme() == "https" || (is_loopback(token_service) && is_loopback(registry))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn http(host: &str) -> Url {
        Url::parse(&format!("http://{host}")).unwrap()
    }

    #[test]
    fn only_loopback_goes_without_tls() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000", "[::1]:5000"] {
            assert!(is_loopback(&http(registry)), "{registry}");
        }
        for registry in ["ghcr.io", "localhost.example.com", "127.0.0.1.example.com", "10.0.0.1:5000"] {
            assert!(!is_loopback(&http(registry)), "{registry}");
        }
    }

    #[test]
    fn credentials_leave_this_machine_only_over_tls() {
        let remote = Url::parse("https://registry.example").unwrap();
        assert!(may_receive_credentials(&remote, &http("localhost")));
        assert!(may_receive_credentials(&http("localhost:1"), &http("localhost:2")));
        assert!(!may_receive_credentials(&http("auth.example"), &remote));
        assert!(!may_receive_credentials(&http("localhost"), &remote));
    }
}
