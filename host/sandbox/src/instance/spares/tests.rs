use std::sync::Weak;

use osier_graph::Limits;
use wasmtime::component::Component;

use super::*;
use crate::engine;
use crate::instance::{self, GuestResult};
use crate::task::{Task, isolated};

/// Traps if its memory or its global has been written before.
const RUNS_ONCE: (&str, &str) = (
    "(global $ran (mut i32) (i32.const 0))",
    "(if (i32.or (global.get $ran) (i32.load (i32.const 999))) (then unreachable))
     (global.set $ran (i32.const 1)) (i32.store (i32.const 999) (i32.const 1))",
);

fn plugins<const N: usize>(sources: [(&str, &str); N]) -> [Arc<LinkedPlugin>; N] {
    let engine = engine::for_running(1, usize::MAX).unwrap();
    let linker = instance::linker(&engine).unwrap();
    sources.map(|(fields, body)| {
        let text = include_str!("../../../tests/all/node.wat").replace(";; FIELDS", fields).replace(";; BODY", body);
        let component = Component::new(&engine, wat::parse_str(text).unwrap()).unwrap();
        Arc::new(LinkedPlugin::new(&linker, &component).unwrap())
    })
}

async fn run(linked: &LinkedPlugin, instance: &mut Instance) {
    let (delta,): GuestResult = instance.call(&linked.run, ("",)).await.unwrap();
    assert_eq!(delta.unwrap(), "{}");
}

/// Recycles an instance that has run, and returns the task that it ran in.
async fn recycle_one(spares: &Arc<Spares>, linked: &Arc<LinkedPlugin>) -> Weak<RunningTask> {
    let task = RunningTask::isolated();
    let mut instance = Instance::new(linked, Guest::uncharged(&task)).await.unwrap();
    run(linked, &mut instance).await;
    spares.recycle(linked, instance);
    Arc::downgrade(&task)
}

async fn spare_of(linked: &Arc<LinkedPlugin>, spares: &Arc<Spares>) -> Instance {
    loop {
        recycle_one(spares, linked).await;
        thread::sleep(Duration::from_millis(1));
        if let Some(spare) = spares.take(linked) {
            return spare;
        }
    }
}

#[tokio::test]
async fn a_spare_is_fresh_and_serves_only_its_own_plugin() {
    let [once, other] = plugins([RUNS_ONCE; 2]);
    let spares = Spares::new();
    for _ in 0..3 * SLOTS {
        let spare = spare_of(&once, &spares).await;
        assert!(spares.take(&other).is_none());
        let mut instance = spare.adopt(Guest::uncharged(&RunningTask::isolated())).await.unwrap();
        run(&once, &mut instance).await;
        spares.recycle(&once, instance);
    }
}

#[tokio::test]
async fn a_spare_is_held_to_the_limit_of_the_task_that_takes_it() {
    let [linked] = plugins([("", "")]);
    let spares = Spares::new();
    let task = Task { limits: Limits { memory: 1000, ..Limits::default() }, ..isolated::task() };
    let guest = Guest::uncharged(&RunningTask::new(task, crate::resources::MemoryBound::new(None).unwrap()));
    let refusal = spare_of(&linked, &spares).await.adopt(guest).await.err().unwrap();
    assert!(refusal.to_string().contains("memory limit of 1000 bytes"), "{refusal}");
}

#[tokio::test]
async fn a_plugin_that_calls_the_host_as_it_starts_has_no_spares() {
    let [linked] = plugins([("(func $seed (drop (call $random))) (start $seed)", "")]);
    let spares = Spares::new();
    recycle_one(&spares, &linked).await;
    assert!(spares.held.load(Relaxed) == 0 && !spares.queues.lock().has_helper);
}

#[tokio::test]
async fn little_is_held_and_not_for_long() {
    let [linked] = plugins([("", "")]);
    let spares = Spares::new();
    for _ in 0..3 * SLOTS {
        assert_eq!(recycle_one(&spares, &linked).await.strong_count(), 0);
        assert!(spares.held.load(Relaxed) <= SLOTS);
    }
    while spares.queues.lock().has_helper {
        thread::sleep(MAX_AGE);
    }
    assert_eq!(Arc::strong_count(&linked), 1);
}
