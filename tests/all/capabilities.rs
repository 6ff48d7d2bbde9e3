//! Capabilities that a program embedding Osier registers.

use std::sync::{Arc, Mutex};

use osier::capability::{Capabilities, CapabilityCall, CapabilityError, NoEffect, Repeat};
use osier::{FailureKind, Json, Options, Resume, Run, Runtime, Status, ThreadState};

use crate::conformance::{PYTHON, RUST, TYPESCRIPT};
use crate::support::*;

type Calls = Arc<Mutex<Vec<CapabilityCall>>>;

/// Registers `charge`, which is given the number of its call.
fn open(
    project: &Project,
    repeat: Repeat,
    reply: impl Fn(usize) -> Result<Json, CapabilityError> + Send + Sync + 'static,
) -> (Runtime, Calls) {
    let calls = Calls::default();
    let seen = calls.clone();
    let mut capabilities = Capabilities::default();
    capabilities.register_fn("charge", repeat, move |call| {
        let mut seen = seen.lock().unwrap();
        seen.push(call);
        std::future::ready(reply(seen.len()))
    });
    (Runtime::open_with(project.root(), Options { capabilities, ..project.options() }).unwrap(), calls)
}

fn project(node: &str, settings: &str) -> Project {
    let graph = format!("start = 'pay'\nstate.out = 'replace'\n[nodes.pay]\nrun = 'nodes.js'\n{settings}");
    Project::empty().with("graph.toml", graph).with("nodes.js", format!("export default async (_, ctx) => {node};"))
}

async fn run(runtime: &Runtime) -> ThreadState {
    runtime.run(Run::new(json!({})).thread("t").context(json!({ "user": "ada" }))).await.unwrap()
}

const PAY: &str = "({ out: await ctx.capability('charge', 5) })";
const GRANT: &str = "allow.capabilities = ['charge']";

#[tokio::test(flavor = "multi_thread")]
async fn every_sdk_reaches_it_with_the_settings_of_its_grant() {
    for sdk in [RUST, TYPESCRIPT, PYTHON] {
        let graph = format!(
            "start = 'pay'\nstate = {{ given = 'replace', out = 'replace' }}
             [nodes.pay]\nrun = {}\nconfig.key = 'charge'\nallow.capabilities.charge = {{ max = 9 }}",
            sdk.function("by_name")
        );
        let project = Project::empty().with("graph.toml", graph);
        let (runtime, calls) = open(&project, Repeat::Unsafe, |_| Ok(json!({ "paid": "é" }).into()));
        let input = Run::new(json!({ "given": [1, "two"] })).context(json!({ "user": "ada" }));
        assert_eq!(json!(runtime.run(input).await.unwrap().state)["out"], json!({ "paid": "é" }));
        let call = calls.lock().unwrap().pop().unwrap();
        assert_eq!(
            json!([call.request, call.grant, call.context]),
            json!([[1, "two"], { "max": 9 }, { "user": "ada" }])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resume_by_another_engine_replays_the_reply() {
    for repeat in [Repeat::Safe, Repeat::Unsafe] {
        let project = project("({ out: [await ctx.capability('charge', 5), ctx.interrupt('ok?')] })", GRANT);
        let (first, _) = open(&project, repeat, |number| Ok(Json::of(&number)));
        assert_eq!(run(&first).await.status, Status::Paused);
        let (second, calls) = open(&project, repeat, |_| Ok(Json::of("again")));
        let done = second.resume(Resume::new("t").answer(json!(true))).await.unwrap();
        assert_eq!(json!(done.state)["out"], json!([1, true]));
        assert!(calls.lock().unwrap().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retried_task_repeats_only_a_safe_call() {
    for (repeat, expected_calls) in [(Repeat::Safe, 2), (Repeat::Unsafe, 1)] {
        let node = "{ await ctx.capability('charge', 5); throw Error('later') }";
        let project = project(node, &format!("{GRANT}\nretry = {{ attempts = 2, backoff = '1ms' }}"));
        let (runtime, calls) = open(&project, repeat, |_| Ok(Json::null()));
        assert_mentions(&run(&runtime).await.error.unwrap().message, &["later"]);
        assert_eq!(calls.lock().unwrap().len(), expected_calls);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsafe_call_that_failed_is_repeated_without_asking_only_if_it_had_no_effect() {
    for (had_no_effect, status, expected_calls) in [(true, Status::Done, 2), (false, Status::Paused, 1)] {
        let project = project(PAY, GRANT);
        let (runtime, calls) = open(&project, Repeat::Unsafe, move |number| match number {
            1 if had_no_effect => Err(NoEffect::new("the bank is closed").into()),
            1 => Err("the line went dead".into()),
            _ => Ok(Json::null()),
        });
        assert_mentions(&run(&runtime).await.error.unwrap().message, &["capability `charge`: the"]);
        assert_eq!(runtime.resume(Resume::new("t")).await.unwrap().status, status);
        let calls = calls.lock().unwrap();
        assert_eq!(calls.len(), expected_calls);
        assert_eq!(calls[0].idempotency_key, calls[calls.len() - 1].idempotency_key);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_needs_a_grant_and_a_grant_needs_it() {
    let ungranted = project(PAY, "");
    let (runtime, calls) = open(&ungranted, Repeat::Safe, |_| Ok(Json::null()));
    let failure = run(&runtime).await.error.unwrap();
    assert_eq!(failure.kind, FailureKind::Denied);
    assert_mentions(&failure.message, &["`charge`", "allow.capabilities"]);
    assert!(calls.lock().unwrap().is_empty());

    let misspelt = project(PAY, "allow.capabilities = ['charg']");
    let refusal = open(&misspelt, Repeat::Safe, |_| Ok(Json::null())).0.build().await.unwrap_err().to_string();
    assert_mentions(&refusal, &["`pay`", "`charg`", "did you mean `charge`"]);
    misspelt.run(json!({})).exits(2).mentions(&["not registered"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_cannot_take_the_name_of_a_built_in_one() {
    let project = project("({ out: await ctx.http({ url: 'http://localhost/' }) })", "");
    let mut capabilities = Capabilities::default();
    capabilities.register_fn("http", Repeat::Safe, async |_| Ok(Json::null()));
    let runtime = Runtime::open_with(project.root(), Options { capabilities, ..project.options() }).unwrap();
    assert_mentions(&runtime.build().await.unwrap_err().to_string(), &["already a capability named `http`"]);
}
