//! How a plugin is named: by where it comes from in a graph file, and by digest everywhere else.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use crate::code::Runner;

/// A `run` value without its `#fn`. Paths include the folder of the graph file that names them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// JavaScript or TypeScript.
    JavaScript(PathBuf),
    Python(PathBuf),
    /// A script in one of those languages with `trusted = false`, which is built from its own folder alone.
    UntrustedScript(PathBuf),
    /// A Cargo project's folder.
    Cargo(PathBuf),
    Component(PathBuf),
    /// A reference, without `oci://`.
    Oci(String),
    /// The ready-made nodes. The name after `std:` is the function.
    Std,
    /// `std:python` or `std:javascript`. It is untrusted, since it runs any program that it is given.
    Runner(Runner),
}

impl Source {
    /// Whether the graph's author may vouch for the code, which they do unless they write `trusted = false`.
    pub(crate) fn can_be_trusted(&self) -> bool {
        matches!(self, Self::JavaScript(_) | Self::Python(_) | Self::Cargo(_) | Self::Std)
    }
}

/// A built plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// The whole plugin or, with `script`, the interpreter that every script of its language shares.
    pub component: Blob,
    /// What the interpreter's `load` is handed.
    pub script: Option<Blob>,
}

/// A file in the build cache, which never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    pub digest: Digest,
    pub path: PathBuf,
}

impl Code {
    pub fn digest(&self) -> Digest {
        match &self.script {
            Some(script) => Digest::of([self.component.digest.0, script.digest.0].as_flattened()),
            None => self.component.digest,
        }
    }
}

/// A SHA-256, written `sha256:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        write!(f, "sha256:{}", str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        text.strip_prefix("sha256:")
            .and_then(|digits| hex::decode_to_slice(digits, &mut bytes).ok())
            .map(|()| Self(bytes))
            .ok_or_else(|| format!("`{text}` is not a digest, which is `sha256:` and 64 hex digits"))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
