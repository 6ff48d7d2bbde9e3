use osier_sdk::{Ctx, Result, State, Value, json};

fn step(state: &State, _ctx: &Ctx) -> Result<Value> {
    let n: i64 = state.get("n")?;
    Ok(json!({ "n": n + 1 }))
}

osier_sdk::export!(step);
