//! Checking a bearer JWT, and learning whom it names.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use osier::catalog::now_ms;
use osier::{Failure, FailureKind};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::keys::KeySet;
use super::{Caller, UsersConfig, signatures};

/// How far the issuer's clock may be from this machine's.
const LEEWAY: Duration = Duration::from_secs(5);
/// A token that lasts longer is taken to last this long by each request.
const MAX_LIFETIME: Duration = Duration::from_secs(366 * 24 * 3_600);
/// As OpenID Connect has it.
const MAX_USER_BYTES: usize = 255;

pub struct TokenVerifier {
    keys: Arc<KeySet>,
    validation: Validation,
    config: UsersConfig,
}

/// Of any type, so that a claim that is wrong is refused by name.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Claims {
    sub: Value,
    exp: Value,
}

impl TokenVerifier {
    pub async fn open(config: &UsersConfig) -> Result<Self, Failure> {
        let UsersConfig { jwks, issuer, audience } = config;
        for (option, value) in [("--jwks", jwks), ("--issuer", issuer), ("--audience", audience)] {
            if value.is_empty() || value.trim() != value {
                return Err(FailureKind::Input.because(format!("{option} is empty, or has spaces around it")));
            }
        }
        signatures::install();
        let unusable = |reason| FailureKind::Input.because(format!("cannot use --jwks `{jwks}`: {reason}"));
        let keys = KeySet::open(jwks).await.map_err(unusable)?;
        let mut validation = Validation { leeway: LEEWAY.as_secs(), validate_nbf: true, ..Validation::default() };
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[issuer]);
        validation.set_audience(&[audience]);
        Ok(Self { keys, validation, config: config.clone() })
    }

    pub fn audience(&self) -> &str {
        &self.config.audience
    }

    /// The user that `token` names, or why it is refused. The reason has nothing of the token in it.
    pub async fn verify(&self, token: &[u8]) -> Result<Caller, String> {
        let header = jsonwebtoken::decode_header(token).ok().filter(|header| signatures::is_accepted(header.alg));
        let header = header.ok_or_else(|| format!("it is not a JWT that is signed with {}", signatures::ACCEPTED))?;
        if let Some(claims) = self.claims(token, &header)? {
            return claims.into_caller();
        }
        // The issuer may have a new key.
        self.keys.refresh().await;
        self.claims(token, &header)?.ok_or("none of the issuer's keys has signed it")?.into_caller()
    }

    /// `None` if no known key has signed the token.
    fn claims(&self, token: &[u8], header: &Header) -> Result<Option<Claims>, String> {
        let validation = Validation { algorithms: vec![header.alg], ..self.validation.clone() };
        for key in self.keys.current().iter().filter(|key| key.fits(header)) {
            match jsonwebtoken::decode(token, &key.public, &validation) {
                Ok(decoded) => return Ok(Some(decoded.claims)),
                Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
                Err(error) => return Err(self.explain(error.kind())),
            }
        }
        Ok(None)
    }

    fn explain(&self, error: &ErrorKind) -> String {
        match error {
            ErrorKind::ExpiredSignature => "it has expired".to_owned(),
            ErrorKind::ImmatureSignature => "it is not valid yet".to_owned(),
            ErrorKind::InvalidIssuer => format!("its issuer is not `{}`", self.config.issuer),
            ErrorKind::InvalidAudience => format!("its audience is not `{}`", self.config.audience),
            ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
                format!("it has no valid `{claim}`")
            }
            _ => "it is not a well-formed JWT".to_owned(),
        }
    }
}

impl Claims {
    fn into_caller(self) -> Result<Caller, String> {
        let is_name = |name: &&str| (1..=MAX_USER_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        let name = self.sub.as_str().filter(is_name);
        let name = name.ok_or_else(|| format!("its `sub` is not 1 to {MAX_USER_BYTES} bytes of visible text"))?;
        let seconds_left = self.exp.as_f64().unwrap_or(0.0) + LEEWAY.as_secs_f64() - now_ms() as f64 / 1_000.0;
        if seconds_left <= 0.0 {
            return Err("it has expired".to_owned());
        }
        let left = Duration::from_secs_f64(seconds_left.min(MAX_LIFETIME.as_secs_f64()));
        Ok(Caller::User { name: name.into(), expires: Instant::now() + left })
    }
}
