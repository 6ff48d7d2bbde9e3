//! A node reads state and returns a delta: a write for each key that it changes.

use osier_sdk::{Ctx, Result, State, Value, json};

fn greet(state: &State, ctx: &Ctx) -> Result<Value> {
    let name: Option<String> = state.get("name")?;
    let config: Value = ctx.config()?;
    let salutation = config["salutation"].as_str().ok_or("`config.salutation` must be a string")?;
    Ok(json!({ "greeting": format!("{salutation}, {}!", name.as_deref().unwrap_or("world")) }))
}

fn count(state: &State, _ctx: &Ctx) -> Result<Value> {
    let greeting: String = state.get("greeting")?;
    Ok(json!({ "words": greeting.split_whitespace().count() }))
}

osier_sdk::export!(greet, count);
