//! The Rust nodes of every graph in this folder. `bench/peer/graphs.py` has the same in Python.

use osier_sdk::{Ctx, Result, State, Value, json};

fn step(state: &State, _ctx: &Ctx) -> Result<Value> {
    let n: i64 = state.get("n")?;
    Ok(json!({ "n": n + 1 }))
}

fn split(state: &State, _ctx: &Ctx) -> Result<Value> {
    let numbers: Vec<u64> = (0..state.get("tasks")?).collect();
    Ok(json!({ "numbers": numbers }))
}

fn square(_state: &State, ctx: &Ctx) -> Result<Value> {
    let number: u64 = ctx.input()?;
    Ok(json!({ "squares": [number * number] }))
}

fn total(state: &State, _ctx: &Ctx) -> Result<Value> {
    let squares: Vec<u64> = state.get("squares")?;
    Ok(json!({ "total": squares.iter().sum::<u64>() }))
}

fn split_into_states(state: &State, _ctx: &Ctx) -> Result<Value> {
    let numbers: Vec<Value> = (0..state.get::<u64>("tasks")?).map(|n| json!({ "n": n })).collect();
    Ok(json!({ "numbers": numbers }))
}

fn square_n(state: &State, _ctx: &Ctx) -> Result<Value> {
    let n: u64 = state.get("n")?;
    Ok(json!({ "squares": [n * n] }))
}

fn scan(state: &State, _ctx: &Ctx) -> Result<Value> {
    let (n, documents): (u64, Vec<String>) = (state.get("n")?, state.get("documents")?);
    Ok(json!({ "n": n + 1, "length": documents.iter().map(String::len).sum::<usize>() }))
}

fn reply(_state: &State, ctx: &Ctx) -> Result<Value> {
    let tail: Vec<Value> = ctx.tail("messages", 1)?;
    let said = tail.last().and_then(|message| message["content"].as_str()).ok_or("there is no message to answer")?;
    let reply: String = said.chars().rev().collect();
    Ok(json!({ "messages": [{ "role": "assistant", "content": reply }], "seen": ctx.count("messages")? }))
}

fn ask(_state: &State, ctx: &Ctx) -> Result<Value> {
    Ok(json!({ "answer": ctx.interrupt::<Value>("Go on?")? }))
}

fn assistant(_state: &State, ctx: &Ctx) -> Result<Value> {
    let config: Value = ctx.config()?;
    let tool = &config["tools"][0];
    let tools = [json!({ "name": tool["name"], "description": tool["description"], "parameters": tool["schema"] })];
    let reply = ctx.chat(json!({ "messages": [{ "stored": "messages" }], "tools": tools })).wait()?;
    for call in reply["tool_calls"].as_array().into_iter().flatten() {
        let name = call["function"]["name"].as_str().ok_or("a tool call has no name")?;
        ctx.send(name, json!({ "id": call["id"], "arguments": call["function"]["arguments"] }))?;
    }
    Ok(json!({ "messages": [reply] }))
}

fn add(_state: &State, ctx: &Ctx) -> Result<i64> {
    let arguments: Value = ctx.input()?;
    let (a, b) = arguments["a"].as_i64().zip(arguments["b"].as_i64()).ok_or("`a` and `b` are integers")?;
    Ok(a + b)
}

osier_sdk::export!(step, split, square, total, split_into_states, square_n, scan, reply, ask, assistant, add);
