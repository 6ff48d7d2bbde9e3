//! Values to and from JSON. Where `serde_json` would write NaN or infinity as `null`, these fail.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::finite::Finite;
use crate::{Result, Value};

/// As `serde_json::to_value`, but NaN and infinity are errors.
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Value> {
    value.serialize(Finite)?;
    serde_json::to_value(value)
}

pub(crate) fn encode(what: &str, value: &impl Serialize) -> Result<String> {
    let text = value.serialize(Finite).and_then(|()| serde_json::to_string(value));
    text.map_err(|error| format!("{what} cannot be written as JSON: {error}").into())
}

pub(crate) fn decode<T: DeserializeOwned>(what: impl Display, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| format!("{what} does not fit the type it is read as: {error}").into())
}

/// Builds a [`Value`] from JSON syntax, with Rust expressions in it. A key that is computed goes in parentheses.
///
/// # Panics
/// If an expression has no JSON form, as NaN and infinity do not.
#[macro_export]
macro_rules! json {
    (@items $items:ident) => {};
    (@items $items:ident $item:tt $(, $($rest:tt)*)?) => {
        $items.push($crate::json!($item));
        $crate::json!(@items $items $($($rest)*)?);
    };
    (@items $items:ident $item:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@items $items $item $(, $($rest)*)?);
    };
    (@entries $entries:ident) => {};
    (@entries $entries:ident $key:tt : $value:tt $(, $($rest:tt)*)?) => {
        $entries.insert(::std::string::ToString::to_string(&$key), $crate::json!($value));
        $crate::json!(@entries $entries $($($rest)*)?);
    };
    (@entries $entries:ident $key:tt : $value:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@entries $entries $key : $value $(, $($rest)*)?);
    };
    (null) => { $crate::Value::Null };
    ([]) => { $crate::Value::Array(::std::vec::Vec::new()) };
    ({}) => { $crate::Value::Object($crate::Map::new()) };
    ([ $($rest:tt)+ ]) => {{
        let mut items = ::std::vec::Vec::with_capacity(1);
        $crate::json!(@items items $($rest)+);
        $crate::Value::Array(items)
    }};
    ({ $($rest:tt)+ }) => {{
        let mut entries = $crate::Map::new();
        $crate::json!(@entries entries $($rest)+);
        $crate::Value::Object(entries)
    }};
    ($value:expr) => {
        match $crate::to_value(&$value) {
            Ok(value) => value,
            Err(error) => panic!("`{}` cannot be written as JSON: {error}", stringify!($value)),
        }
    };
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn json_takes_literals_and_expressions_in_order() {
        let (n, key) = (2_u128, "k");
        let value = json!({ "z": n.pow(100), (key): [null, -1, n + 1, { "a": [] },], "y": {}, });
        assert_eq!(value.to_string(), r#"{"z":1267650600228229401496703205376,"k":[null,-1,3,{"a":[]}],"y":{}}"#);
    }

    #[test]
    fn big_integers_pass_through() {
        let text = r#"{"b":123456789012345678901234567890123456789012345,"a":9007199254740993}"#;
        let value: Value = decode("it", text).unwrap();
        assert_eq!(encode("it", &json!(value)).unwrap(), text);
    }

    #[test]
    fn nan_is_an_error_at_any_depth() {
        let delta = BTreeMap::from([("scores", vec![Some((1.0, f32::INFINITY))])]);
        let error = encode("the delta", &delta).unwrap_err().to_string();
        assert_eq!(error, "the delta cannot be written as JSON: inf is not a JSON number");
    }

    #[test]
    #[should_panic = "NaN is not a JSON number"]
    fn nan_does_not_become_null() {
        json!({ "score": f64::NAN });
    }
}
