use serde::de::DeserializeOwned;

use crate::value::decode;
use crate::{Result, host};

/// The state as the step began. A key is fetched when it is read, so those left unread cost nothing.
pub struct State(pub(crate) ());

impl State {
    /// A key's value. For a key that may be unset, ask for an `Option`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        match host::read(key)? {
            Some(text) => decode(format_args!("state key `{key}`"), &text),
            None => serde_json::from_str("null").map_err(|_| {
                format!("state key `{key}` is unset; read it as an `Option`, or give it a `default`").into()
            }),
        }
    }

    /// The keys that this node may read.
    pub fn keys(&self) -> Vec<String> {
        host::keys()
    }
}
