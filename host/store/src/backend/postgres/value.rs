//! Converting parameters and rows to and from the forms that Postgres uses.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::backend::{Row, Value};

/// Turns the marks `?` and `?1` into `$1`. No statement mixes the two, or has a `?` of another meaning.
pub(super) fn with_dollars(sql: &str) -> String {
    let mut parts = sql.split('?');
    let mut converted = parts.next().unwrap_or_default().to_owned();
    for (number, part) in (1_usize..).zip(parts) {
        converted.push('$');
        if !part.starts_with(|character: char| character.is_ascii_digit()) {
            converted.push_str(&number.to_string());
        }
        converted.push_str(part);
    }
    converted
}

pub(super) fn type_of(value: &Value<'_>) -> Type {
    match value {
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
        Value::List(_) => Type::TEXT_ARRAY,
    }
}

/// Postgres refuses NUL in text. Stored text never has one, since JSON escapes it and names have no control
/// characters. So a NUL is in a name that is being looked up, and another control character is just as sure to miss.
fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{1}").into() } else { text.into() }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Integer(number) => number.to_sql(kind, out),
            Self::Text(text) => text.as_deref().map(without_nul).to_sql(kind, out),
            Self::Bytes(bytes) => bytes.to_sql(kind, out),
            Self::List(texts) => Vec::from_iter(texts.iter().map(|text| without_nul(text))).to_sql(kind, out),
        }
    }

    /// Each statement is prepared with the types of its values.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A column's bytes, whether it is text or not.
struct RawBytes<'a>(&'a [u8]);

impl<'a> FromSql<'a> for RawBytes<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::TEXT, Type::BYTEA].contains(kind)
    }
}

impl Row for tokio_postgres::Row {
    /// Tables have `bigint`, but a literal or a length is a 32-bit `integer`.
    fn maybe_integer(&self, column: usize) -> Option<i64> {
        match self.try_get::<_, Option<i64>>(column) {
            Ok(number) => number,
            Err(_) => self.try_get::<_, Option<i32>>(column).unwrap_or_default().map(i64::from),
        }
    }

    fn maybe_bytes(&self, column: usize) -> Option<&[u8]> {
        let raw: Option<RawBytes<'_>> = self.try_get(column).unwrap_or_default();
        raw.map(|raw| raw.0)
    }

    fn size(&self) -> usize {
        self.raw_size_bytes()
    }
}
