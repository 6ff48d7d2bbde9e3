use osier_sdk::{Ctx, Result, State, Value, json};

fn split(state: &State, _ctx: &Ctx) -> Result<Value> {
    let numbers: Vec<u64> = (0..state.get("tasks")?).collect();
    Ok(json!({ "numbers": numbers }))
}

fn square(_state: &State, ctx: &Ctx) -> Result<Value> {
    let number: u64 = ctx.input()?;
    Ok(json!({ "squares": [number * number] }))
}

fn add(state: &State, _ctx: &Ctx) -> Result<Value> {
    let squares: Vec<u64> = state.get("squares")?;
    Ok(json!({ "total": squares.iter().sum::<u64>() }))
}

osier_sdk::export!(split, square, add);
