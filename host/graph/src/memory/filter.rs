//! Which values a search of memory accepts.

use std::cmp::Ordering;
use std::collections::HashSet;

use crate::{Json, JsonType};

/// Each level holds a copy of the levels below it while a filter is parsed or applied.
const MAX_DEPTH: usize = 8;
const OPERATORS: &str = "$eq, $ne, $gt, $gte, $lt, $lte, $in and $nin";

/// Conditions on the entries of an object, all of which must hold. The default accepts every value.
#[derive(Debug, Default)]
pub struct MemoryFilter(Vec<(String, Condition)>);

#[derive(Debug)]
enum Condition {
    /// The values are in canonical form.
    OneOf(HashSet<String>),
    NoneOf(HashSet<String>),
    Compare {
        bound: Json,
        accepts: fn(Ordering) -> bool,
    },
    Object(MemoryFilter),
}

impl MemoryFilter {
    pub fn parse(filter: &Json) -> Result<Self, String> {
        Self::at_depth(filter, 1)
    }

    fn at_depth(filter: &Json, depth: usize) -> Result<Self, String> {
        if depth > MAX_DEPTH {
            return Err(format!("`filter` is more than {MAX_DEPTH} objects deep; compare a deep value with `$eq`"));
        }
        let entries = filter.entries().ok_or("`filter` is an object, whose entries a value must have too")?;
        let mut conditions = Vec::new();
        for (name, wanted) in entries {
            if depth == 1 && matches!(name.as_str(), "$and" | "$or" | "$not") {
                return Err(format!("`filter` cannot have `{name}`; all of its entries must hold"));
            }
            match wanted.entries() {
                Some(operators) if operators.keys().any(|operator| operator.starts_with('$')) => {
                    for (operator, operand) in operators {
                        conditions.push((name.clone(), Condition::parse(&operator, operand)?));
                    }
                }
                Some(_) => conditions.push((name, Condition::Object(Self::at_depth(&wanted, depth + 1)?))),
                None => conditions.push((name, Condition::OneOf([wanted.canonical()].into()))),
            }
        }
        Ok(Self(conditions))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An entry that the value lacks counts as `null`.
    pub fn accepts(&self, value: &Json) -> bool {
        self.0.iter().all(|(name, condition)| condition.holds(&value.get(name).unwrap_or_else(Json::null)))
    }
}

impl Condition {
    fn parse(operator: &str, operand: Json) -> Result<Self, String> {
        let listed = || match operand.items() {
            Some(items) => Ok(items.iter().map(Json::canonical).collect()),
            None => Err(format!("`{operator}` in a `filter` takes a list, not {}", operand.kind())),
        };
        let accepts = match operator {
            "$eq" => return Ok(Self::OneOf([operand.canonical()].into())),
            "$ne" => return Ok(Self::NoneOf([operand.canonical()].into())),
            "$in" => return Ok(Self::OneOf(listed()?)),
            "$nin" => return Ok(Self::NoneOf(listed()?)),
            "$gt" => Ordering::is_gt,
            "$gte" => Ordering::is_ge,
            "$lt" => Ordering::is_lt,
            "$lte" => Ordering::is_le,
            _ => return Err(format!("`filter` has the unknown operator `{operator:.100}`; there are {OPERATORS}")),
        };
        match operand.kind() {
            JsonType::Number | JsonType::String => Ok(Self::Compare { bound: operand, accepts }),
            other => Err(format!("`{operator}` in a `filter` takes a number or a string, not {other}")),
        }
    }

    fn holds(&self, found: &Json) -> bool {
        match self {
            Self::OneOf(values) => values.contains(&found.canonical()),
            Self::NoneOf(values) => !values.contains(&found.canonical()),
            Self::Compare { bound, accepts } => compare(found, bound).is_some_and(accepts),
            Self::Object(filter) => found.kind() == JsonType::Object && filter.accepts(found),
        }
    }
}

/// Numbers, and strings that hold numbers, compare as numbers. Two other strings, such as dates, compare as text.
fn compare(left: &Json, right: &Json) -> Option<Ordering> {
    let text = |value: &Json| if value.kind() == JsonType::Number { Some(value.to_string()) } else { value.string() };
    let (left_text, right_text) = (text(left)?, text(right)?);
    if let (Ok(left), Ok(right)) = (left_text.parse::<i128>(), right_text.parse::<i128>()) {
        return Some(left.cmp(&right));
    }
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    if let (Some(left), Some(right)) = (number(&left_text), number(&right_text)) {
        return left.partial_cmp(&right);
    }
    (left.kind() == JsonType::String && right.kind() == JsonType::String).then(|| left_text.cmp(&right_text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn operators_and_nested_objects_choose_values() {
        let value = json!({"n": 5, "id": 9_007_199_254_740_993_u64, "day": "2026-03-01", "text": "10", "by": {"name": "ada", "age": 36}, "tags": ["a"]});
        let cases = [
            (json!({"n": 5.0, "tags": ["a"]}), true),
            (json!({"n": {"$gt": 4, "$lte": 5}}), true),
            (json!({"n": {"$gt": 5}}), false),
            (json!({"n": {"$gte": 5, "$lt": 5}}), false),
            (json!({"n": {"$lt": "many"}}), false),
            (json!({"id": {"$gt": 9_007_199_254_740_992_u64}}), true),
            (json!({"text": {"$gt": 9.5}}), true),
            (json!({"day": {"$gte": "2026-01-01", "$lt": "2027"}}), true),
            (json!({"n": {"$in": [1, 5]}, "day": {"$nin": ["x"]}}), true),
            (json!({"n": {"$nin": [1, 5]}}), false),
            (json!({"n": {"$ne": 5}}), false),
            (json!({"absent": {"$ne": 5}, "missing": null}), true),
            (json!({"absent": {"$lt": 5}}), false),
            (json!({"by": {"age": {"$gt": 30}}}), true),
            (json!({"by": {"$eq": {"age": 36}}}), false),
            (json!({"n": {}}), false),
        ];
        for (filter, expected) in cases {
            let accepts = MemoryFilter::parse(&filter.clone().into()).unwrap().accepts(&value.clone().into());
            assert_eq!(accepts, expected, "{filter}");
        }
    }

    #[test]
    fn a_bad_filter_says_what_is_wrong() {
        let deep = (0..=MAX_DEPTH).fold(Value::Null, |inner, _| json!({ "a": inner }));
        let cases = [
            (json!({"n": {"$regex": "a"}}), "unknown operator `$regex`"),
            (json!({"n": {"$gt": 1, "m": 2}}), "unknown operator `m`"),
            (json!({"n": {"$gt": null}}), "a number or a string"),
            (json!({"n": {"$in": 1}}), "takes a list"),
            (json!({"$or": []}), "cannot have `$or`"),
            (deep, "objects deep"),
        ];
        for (filter, words) in cases {
            let problem = MemoryFilter::parse(&filter.into()).unwrap_err();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
