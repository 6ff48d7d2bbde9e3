use osier_sdk::{Ctx, Result, State, Value, json};

fn reply(_state: &State, ctx: &Ctx) -> Result<Value> {
    let tail: Vec<Value> = ctx.tail("messages", 1)?;
    let said = tail.last().and_then(|message| message["content"].as_str()).ok_or("there is no message to answer")?;
    let content: String = said.chars().rev().collect();
    Ok(json!({ "messages": [{ "role": "assistant", "content": content }], "turns": 1 }))
}

osier_sdk::export!(reply);
