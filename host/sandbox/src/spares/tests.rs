use std::sync::Weak;

use osier_graph::Limits;
use wasmtime::component::Component;

use super::*;
use crate::plugin::Returned;
use crate::task::Task;
use crate::{engine, guest, isolated};

/// Traps if its memory or its global has been written before.
const RUNS_ONCE: (&str, &str) = (
    "(global $ran (mut i32) (i32.const 0))",
    "(if (i32.or (global.get $ran) (i32.load (i32.const 999))) (then unreachable))
     (global.set $ran (i32.const 1)) (i32.store (i32.const 999) (i32.const 1))",
);

fn plugins<const N: usize>(sources: [(&str, &str); N]) -> [Arc<Linked>; N] {
    let engine = engine::for_running(1).unwrap();
    let linker = guest::linker(&engine).unwrap();
    sources.map(|(fields, body)| {
        let text = include_str!("../../tests/all/node.wat").replace(";; FIELDS", fields).replace(";; BODY", body);
        let component = Component::new(&engine, wat::parse_str(text).unwrap()).unwrap();
        Arc::new(Linked::new(&linker, &component).unwrap())
    })
}

async fn run(linked: &Linked, instance: &mut Instance) {
    let (delta,): Returned = instance.call(&linked.run, ("",)).await.unwrap();
    assert_eq!(delta.unwrap(), "{}");
}

/// Hands in an instance that has run, and returns the session that it ran in.
async fn hand_in_one(spares: &Arc<Spares>, linked: &Arc<Linked>) -> Weak<Session> {
    let session = Session::isolated();
    let mut instance = Instance::new(linked, Guest::uncharged(&session)).await.unwrap();
    run(linked, &mut instance).await;
    spares.hand_in(linked, instance);
    Arc::downgrade(&session)
}

async fn spare_of(linked: &Arc<Linked>, spares: &Arc<Spares>) -> Instance {
    loop {
        hand_in_one(spares, linked).await;
        thread::sleep(Duration::from_millis(1));
        if let Some(spare) = spares.take(linked) {
            return spare;
        }
    }
}

#[tokio::test]
async fn a_spare_is_fresh_and_serves_only_its_own_plugin() {
    let ([once, other], spares) = (plugins([RUNS_ONCE; 2]), Spares::new());
    for _ in 0..3 * SLOTS {
        let spare = spare_of(&once, &spares).await;
        assert!(spares.take(&other).is_none());
        let mut instance = spare.adopt(Guest::uncharged(&Session::isolated())).await.unwrap();
        run(&once, &mut instance).await;
        spares.hand_in(&once, instance);
    }
}

#[tokio::test]
async fn a_spare_is_held_to_the_limit_of_the_task_that_takes_it() {
    let ([linked], spares) = (plugins([("", "")]), Spares::new());
    let task = Task { limits: Limits { memory: 1000, ..Limits::default() }, ..isolated::task() };
    let guest = Guest::uncharged(&Session::new(task, Arc::default()));
    let refusal = spare_of(&linked, &spares).await.adopt(guest).await.err().unwrap();
    assert!(refusal.to_string().contains("memory limit of 1000 bytes"), "{refusal}");
}

#[tokio::test]
async fn a_plugin_that_calls_the_host_as_it_starts_has_no_spares() {
    let ([linked], spares) = (plugins([("(func $seed (drop (call $random))) (start $seed)", "")]), Spares::new());
    hand_in_one(&spares, &linked).await;
    assert!(spares.held.load(Relaxed) == 0 && !spares.shelf.lock().has_helper);
}

#[tokio::test]
async fn little_is_held_and_not_for_long() {
    let ([linked], spares) = (plugins([("", "")]), Spares::new());
    for _ in 0..3 * SLOTS {
        assert_eq!(hand_in_one(&spares, &linked).await.strong_count(), 0);
        assert!(spares.held.load(Relaxed) <= SLOTS);
    }
    while spares.shelf.lock().has_helper {
        thread::sleep(SHELF_LIFE);
    }
    assert_eq!(Arc::strong_count(&linked), 1);
}
