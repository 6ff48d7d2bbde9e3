//! Orders the stops into a short round trip: the part that needs speed.

use osier_sdk::{Ctx, Result, State, Value, json};
use serde::Deserialize;

const EARTH_RADIUS_KM: f64 = 6371.0;

#[derive(Deserialize)]
struct Stop {
    name: String,
    latitude: f64,
    longitude: f64,
}

fn plan(state: &State, _ctx: &Ctx) -> Result<Value> {
    let stops: Vec<Stop> = state.get("stops")?;
    if stops.len() < 2 {
        return Err("a trip needs two or more stops".into());
    }
    let mut trip: Vec<&Stop> = stops.iter().chain(stops.first()).collect();
    while shorten(&mut trip) {}
    let leg = |ends: &[&Stop]| json!({ "from": ends[0].name, "to": ends[1].name, "km": km(ends[0], ends[1]) });
    Ok(json!({ "legs": trip.windows(2).map(leg).collect::<Vec<_>>() }))
}

/// One pass of 2-opt: reverses each stretch that is shorter the other way round. Returns whether any was.
fn shorten(trip: &mut [&Stop]) -> bool {
    let mut shortened = false;
    for first in 1..trip.len() - 1 {
        for last in first + 1..trip.len() - 1 {
            let (before, after) = (trip[first - 1], trip[last + 1]);
            let now = km(before, trip[first]) + km(trip[last], after);
            let reversed = km(before, trip[last]) + km(trip[first], after);
            // The margin keeps rounding errors from reversing a stretch for ever.
            if reversed < now - 1e-6 {
                trip[first..=last].reverse();
                shortened = true;
            }
        }
    }
    shortened
}

/// The great-circle distance, by the haversine formula.
fn km(a: &Stop, b: &Stop) -> f64 {
    let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
    let narrowing = a.latitude.to_radians().cos() * b.latitude.to_radians().cos();
    let angle = haversine(b.latitude - a.latitude) + narrowing * haversine(b.longitude - a.longitude);
    2.0 * EARTH_RADIUS_KM * angle.sqrt().min(1.0).asin()
}

osier_sdk::export!(plan);
