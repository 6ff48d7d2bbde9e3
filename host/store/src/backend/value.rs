//! What goes into a statement, and what comes out of a row.
//!
//! Stored values are JSON as text, never a database's own JSON type, so that NUL and huge integers survive.

use std::borrow::Cow;

use osier_graph::{Digest, FailureKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StoreError;

/// A statement's parameter. A null has a type too, which Postgres needs.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<String>),
}

impl Value<'_> {
    pub fn to_owned_value(&self) -> Value<'static> {
        match self.clone() {
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => Value::Text(text.map(|text| text.into_owned().into())),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::List(texts) => Value::List(texts),
        }
    }
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::backend::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! conversions {
    ($($name:ident: $from:ty => $value:expr;)*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from($name: $from) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    number: i64 => Self::Integer(Some(number));
    number: Option<i64> => Self::Integer(number);
    number: u32 => Self::Integer(Some(number.into()));
    bits: u64 => Self::Integer(Some(bits as i64));
    flag: bool => Self::Integer(Some(flag.into()));
    text: &'a str => Self::Text(Some(text.into()));
    text: &'a String => Self::Text(Some(text.into()));
    text: String => Self::Text(Some(text.into()));
    text: Option<&'a str> => Self::Text(text.map(Into::into));
    text: Option<String> => Self::Text(text.map(Into::into));
    bytes: &'a [u8] => Self::Bytes(bytes.into());
    digest: Digest => Self::Bytes(digest.0.to_vec().into());
}

/// Says which stored value cannot be right, and why.
pub(crate) struct Damaged(pub String);

/// A row of a query. A column gives `None` if it is null, or of another type.
pub(crate) trait Row {
    fn maybe_integer(&self, column: usize) -> Option<i64>;

    /// The bytes of a blob, or of text.
    fn maybe_bytes(&self, column: usize) -> Option<&[u8]>;

    /// About how many bytes the whole row has.
    fn size(&self) -> usize;
}

impl dyn Row + '_ {
    pub fn integer(&self, column: usize) -> Result<i64, Damaged> {
        self.maybe_integer(column).ok_or_else(|| Damaged("a row lacks a number".to_owned()))
    }

    pub fn maybe_text(&self, column: usize) -> Option<&str> {
        str::from_utf8(self.maybe_bytes(column)?).ok()
    }

    pub fn text(&self, column: usize) -> Result<String, Damaged> {
        self.maybe_text(column).map(str::to_owned).ok_or_else(|| Damaged("a row lacks a name".to_owned()))
    }

    /// Reads JSON that has no checksum of its own.
    pub fn json<T: DeserializeOwned>(&self, column: usize, name: &str) -> Result<Option<T>, Damaged> {
        let parsed = self.maybe_bytes(column).map(serde_json::from_slice).transpose();
        parsed.map_err(|_| Damaged(format!("{name} is not whole")))
    }

    /// Reads the first two columns, which are a value and its checksum.
    pub fn decode<T: DeserializeOwned>(&self, name: impl FnOnce() -> String) -> Result<T, Damaged> {
        match self.maybe_bytes(0) {
            Some(body) if self.maybe_integer(1) == Some(crc32fast::hash(body).into()) => {
                // The parser's message is left out, since it may quote state.
                serde_json::from_slice(body).map_err(|_| Damaged(format!("{} is not in the stored format", name())))
            }
            _ => Err(Damaged(format!("{} does not match its checksum", name()))),
        }
    }
}

/// A value as it is stored, and its checksum.
pub(crate) fn encode(value: &impl Serialize) -> Result<(String, i64), StoreError> {
    let body = serde_json::to_string(value).map_err(|error| FailureKind::Store.because(error))?;
    let crc = crc32fast::hash(body.as_bytes());
    Ok((body, crc.into()))
}
