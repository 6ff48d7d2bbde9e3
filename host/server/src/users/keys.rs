//! The issuer's public keys, read from a URL or a file and kept up to date.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Header};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use url::Url;

use super::signatures;
use crate::guard::is_loopback;

/// How long a key that the issuer has withdrawn may still be accepted.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// However many tokens come with unknown keys, the issuer is left alone for this long after each read.
const MIN_READ_INTERVAL: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SET_BYTES: usize = 1 << 20;
const MIN_RSA_BYTES: usize = 256;

pub struct KeySet {
    source: Source,
    keys: RwLock<Arc<[Key]>>,
    /// When the last read ended. It is held during a read, so that requests share one.
    last_read: tokio::sync::Mutex<Instant>,
}

pub struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    pub public: DecodingKey,
}

enum Source {
    Url(reqwest::Client, Url),
    File(PathBuf),
}

/// Keys are parsed one by one, since a set may also have some of other kinds.
#[derive(Deserialize)]
struct UnparsedSet {
    keys: Vec<Value>,
}

impl KeySet {
    /// Fails, with the reason, unless `location` has a key to check tokens with.
    pub async fn open(location: &str) -> Result<Arc<Self>, String> {
        let source = Source::parse(location)?;
        let keys = source.read().await?;
        if keys.is_empty() {
            return Err(format!(
                "it has no public key for signatures by {}; an RSA key needs 2048 bits or more",
                signatures::ACCEPTED
            ));
        }
        let set = Arc::new(Self { source, keys: RwLock::new(keys.into()), last_read: Instant::now().into() });
        tokio::spawn(refresh_while_used(Arc::downgrade(&set)));
        Ok(set)
    }

    pub fn current(&self) -> Arc<[Key]> {
        self.keys.read().clone()
    }

    /// Reads the keys again, unless that has just been done. If they cannot be read, the old ones stay.
    pub async fn refresh(self: &Arc<Self>) {
        let set = self.clone();
        // A task of its own, so that a client that leaves does not cut short a read that others wait for.
        let refresh = tokio::spawn(async move {
            let mut last_read = set.last_read.lock().await;
            if last_read.elapsed() < MIN_READ_INTERVAL {
                return;
            }
            match set.source.read().await {
                Ok(keys) => {
                    if keys.is_empty() {
                        tracing::error!("the issuer has no usable key left, so every token is refused");
                    }
                    *set.keys.write() = keys.into();
                }
                Err(reason) => tracing::warn!(reason, "the issuer's keys could not be read, so the old ones stay"),
            }
            *last_read = Instant::now();
        });
        if let Err(error) = refresh.await {
            tracing::warn!(%error, "reading the issuer's keys crashed");
        }
    }
}

async fn refresh_while_used(set: Weak<KeySet>) {
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        let Some(set) = set.upgrade() else { return };
        set.refresh().await;
    }
}

impl Key {
    /// Whether a token with this header may have been signed with it.
    pub fn fits(&self, header: &Header) -> bool {
        self.algorithms.contains(&header.alg) && (header.kid.is_none() || self.id.is_none() || header.kid == self.id)
    }

    /// `None` for a key that is not a public one for signatures of an accepted kind.
    fn parse(given: Value) -> Option<Self> {
        let stated = given.get("alg").cloned();
        let jwk: Jwk = serde_json::from_value(given).ok()?;
        let mut algorithms = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms().to_vec(),
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => vec![Algorithm::ES256],
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => vec![Algorithm::ES384],
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => vec![Algorithm::EdDSA],
            _ => return None,
        };
        if let Some(stated) = stated {
            let stated: Algorithm = serde_json::from_value(stated).ok()?;
            algorithms.retain(|algorithm| *algorithm == stated);
        }
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        let is_weak = matches!(public.kind(), DecodingKeyKind::RsaModulusExponent { n, .. }
            if signatures::unpadded(n).len() < MIN_RSA_BYTES);
        let is_for_signatures = jwk.common.public_key_use.is_none_or(|usage| usage == PublicKeyUse::Signature)
            && jwk.common.key_operations.is_none_or(|operations| operations.contains(&KeyOperations::Verify));
        let is_usable = is_for_signatures && !is_weak && !algorithms.is_empty();
        is_usable.then_some(Self { id: jwk.common.key_id, algorithms, public })
    }
}

impl Source {
    fn parse(location: &str) -> Result<Self, String> {
        if !location.contains("://") {
            return Ok(Self::File(location.into()));
        }
        let url = checked_url(location)?;
        #[expect(deprecated, reason = "ring is the provider that the rest of the host is built with")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("osier/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        if is_loopback(url.authority()) {
            builder = builder.no_proxy();
        }
        if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self::Url(builder.build().map_err(with_causes)?, url))
    }

    async fn read(&self) -> Result<Vec<Key>, String> {
        let bytes = tokio::time::timeout(READ_TIMEOUT, self.read_bytes()).await;
        let bytes = bytes.map_err(|_| format!("it gave no answer in {READ_TIMEOUT:?}"))??;
        if bytes.len() > MAX_SET_BYTES {
            return Err(format!("it is past the limit of {} MiB", MAX_SET_BYTES >> 20));
        }
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let Ok(UnparsedSet { keys }) = serde_json::from_slice(json) else {
            return Err("it is not a JSON Web Key Set, which is an object with a list of `keys`; \
                        an issuer's `openid-configuration` names its set as `jwks_uri`"
                .to_owned());
        };
        Ok(keys.into_iter().filter_map(Key::parse).collect())
    }

    /// Stops soon after the limit.
    async fn read_bytes(&self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        match self {
            Self::File(path) => {
                let file = tokio::fs::File::open(path).await.map_err(|error| error.to_string())?;
                file.take(MAX_SET_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
            }
            Self::Url(client, url) => {
                let mut response = client.get(url.clone()).send().await.map_err(with_causes)?;
                if !response.status().is_success() {
                    return Err(format!("it answered {}", response.status()));
                }
                while bytes.len() <= MAX_SET_BYTES
                    && let Some(chunk) = response.chunk().await.map_err(with_causes)?
                {
                    bytes.extend(chunk);
                }
            }
        }
        Ok(bytes)
    }
}

/// Whoever could change the keys on their way could sign in as anyone, so plain HTTP is for this machine only.
fn checked_url(location: &str) -> Result<Url, String> {
    let url = Url::parse(location).map_err(|error| format!("it is not a URL: {error}"))?;
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_loopback(url.authority()) => Ok(url),
        _ => Err("a URL must be https, or else http on localhost; a file is named by its path".to_owned()),
    }
}

fn with_causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_over_https_or_from_this_machine() {
        for url in ["https://id.test/keys", "http://localhost:8080/keys", "http://127.0.0.1/k", "http://[::1]:1/k"] {
            assert!(checked_url(url).is_ok(), "{url}");
        }
        for url in ["http://id.test/keys", "http://localhost@id.test/", "http://192.0.2.1/", "file:///k", "https://"] {
            assert!(checked_url(url).is_err(), "{url}");
        }
    }
}
