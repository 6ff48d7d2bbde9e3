//! Builds a graph in code, lets its node charge a card, and shows that a resume does not charge it again.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use osier::capability::{Capabilities, CapabilityCall, CapabilityError, NoEffect, Repeat};
use osier::{GraphBuilder, Json, NodeBuilder, Options, Resume, Run, Runtime};
use serde::Deserialize;
use serde_json::json;

/// An amount of money: what a node asks to charge, and the most that its grant allows.
#[derive(Deserialize)]
struct Amount {
    cents: u32,
}

/// Stands in for a payment service.
#[derive(Default)]
struct Payments {
    charges: AtomicU32,
}

impl Payments {
    async fn charge(self: Arc<Self>, call: CapabilityCall) -> Result<Json, CapabilityError> {
        // `NoEffect` says that nothing happened, so the task may be retried without asking a person.
        let asked: Amount = call.request.to().map_err(NoEffect::new)?;
        let allowed: Amount = call.grant.to().map_err(NoEffect::new)?;
        if asked.cents > allowed.cents {
            return Err(NoEffect::denied(format!("a charge is at most {} cents", allowed.cents)).into());
        }
        let number = self.charges.fetch_add(1, Ordering::Relaxed) + 1;
        println!("charged {} cents", asked.cents);
        Ok(Json::of(&format!("payment-{number}")))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let payments = Arc::new(Payments::default());
    let mut capabilities = Capabilities::default();
    let service = payments.clone();
    capabilities.register_fn("charge", Repeat::Unsafe, move |call| service.clone().charge(call));

    let checkout = NodeBuilder::new("nodes.js#checkout").allow("capabilities", json!({"charge": {"cents": 10_000}}));
    let graph = GraphBuilder::new("shop")
        .folder(env!("CARGO_MANIFEST_DIR"))
        .key("cents", "replace")
        .key("receipt", "replace")
        .start(["checkout"])
        .node("checkout", checkout);
    let options = Options { store: Some(":memory:".into()), capabilities, ..Options::default() };
    let shop = Runtime::open_with(graph, options)?;

    let paused = shop.run(Run::new(json!({"cents": 2_500})).thread("order")).await?;
    if let Some(failure) = paused.error {
        return Err(failure.into());
    }
    println!("paused: {}", paused.interrupts[0].value);

    // The node runs again from its first line, and gets the reply to its charge from the journal.
    let done = shop.resume(Resume::new("order").answer(json!("ada@example.com"))).await?;
    println!("receipt: {}", done.state.get("receipt").ok_or("there is no receipt")?);
    println!("charges: {}", payments.charges.load(Ordering::Relaxed));
    Ok(())
}
