//! Arithmetic for `sum`, `min` and `max`: exact for integers, floating point otherwise.

use std::cmp::Ordering;

use num_bigint::BigInt;

use crate::{Json, JsonType};

/// Parsing digits takes quadratic time, which a plugin must not be able to spend on the host.
const MAX_DIGITS: usize = 10_000;

pub(super) fn check(value: &Json) -> Result<(), String> {
    if value.kind() != JsonType::Number {
        return Err(format!("expected a number, got {}", value.kind()));
    }
    if value.text().len() > MAX_DIGITS {
        return Err(format!("the number is past the limit of {MAX_DIGITS} digits"));
    }
    if integer(value).is_none() {
        float(value)?;
    }
    Ok(())
}

pub(super) fn add(a: &Json, b: &Json) -> Result<Json, String> {
    check(b)?;
    if let (Some(a), Some(b)) = (integer(a), integer(b)) {
        return Json::assembled((a + b).to_string()).map_err(|error| error.to_string());
    }
    let sum = float(a)? + float(b)?;
    if sum.is_finite() { Ok(Json::of(&sum)) } else { Err("the sum overflows".to_owned()) }
}

pub(super) fn subtract(a: &Json, b: &Json) -> Result<Json, String> {
    check(a)?;
    let negated = b.text().strip_prefix('-').map_or_else(|| format!("-{b}"), str::to_owned);
    add(a, &Json::parse(&negated).map_err(|error| error.to_string())?)
}

pub(super) fn compare(a: &Json, b: &Json) -> Result<Ordering, String> {
    check(a)?;
    Ok(match (integer(a), integer(b)) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => float(a)?.partial_cmp(&float(b)?).unwrap_or(Ordering::Equal),
    })
}

fn integer(value: &Json) -> Option<BigInt> {
    value.text().parse().ok()
}

fn float(value: &Json) -> Result<f64, String> {
    value.to().map_err(|_| format!("{} overflows a floating-point number", value.preview(30)))
}
