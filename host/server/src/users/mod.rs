//! Users, whom a bearer JWT names.
//!
//! `token` checks a token against the issuer's `keys`, with the signatures of `signatures`. The guard then gives the
//! request a [`Caller`], and `expiry` ends its reply when the token expires. `discovery` tells MCP clients of the issuer.

mod caller;
pub mod discovery;
pub mod expiry;
mod keys;
mod signatures;
mod token;

pub use caller::Caller;
pub use token::TokenVerifier;

/// Which tokens name a user.
#[derive(Clone, Debug)]
pub struct UsersConfig {
    /// The URL or the file of the issuer's public keys, as a JSON Web Key Set.
    pub jwks: String,
    /// What a token's `iss` must be.
    pub issuer: String,
    /// What a token's `aud` must be or include.
    pub audience: String,
}
