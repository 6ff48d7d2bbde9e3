//! A search by meaning gives what a plain model would, whatever was written before it.

use std::collections::BTreeMap;
use std::time::Duration;

use osier_graph::{Embeddings, FailureKind, Json, MemoryItem, MemoryQuery, MemoryWrite};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::support::*;
use crate::Op;
use crate::backend::values;

/// One block of the dot product, and a remainder.
const DIMS: usize = 19;
const NAMESPACES: [&str; 5] = ["a", "a/b", "a-b", "a0", "b/c"];

/// Each value's `n` and vectors, by namespace and key.
type Model = BTreeMap<(String, String), (u32, Vec<Vec<f32>>)>;

fn vector(random: &mut StdRng) -> Vec<f32> {
    (0..DIMS).map(|_| random.random_range(-3.0..3.0)).collect()
}

fn cosine(left: &[f32], right: &[f32]) -> f32 {
    let dot = |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f32>();
    dot(left, right) / (dot(left, left) * dot(right, right)).sqrt()
}

fn embedded(model: &str, vectors: Vec<Vec<f32>>) -> Option<Embeddings> {
    (!vectors.is_empty()).then(|| Embeddings { model: model.to_owned(), vectors })
}

fn put(namespace: &str, key: &str, value: Json, embeddings: Option<Embeddings>) -> MemoryWrite {
    MemoryWrite { namespace: namespace.to_owned(), key: key.to_owned(), value: Some(value), ttl: None, embeddings }
}

fn near(namespace: &str, model: &str, vector: Vec<f32>) -> MemoryQuery {
    let similar_to = embedded(model, vec![vector]);
    MemoryQuery { namespace: namespace.to_owned(), similar_to, limit: 10, ..MemoryQuery::default() }
}

/// Writes over a page of values to `a`, and fewer elsewhere. Later ones replace, delete or expire earlier ones.
fn fill(test: &TestStore, random: &mut StdRng) -> Model {
    let mut model = Model::new();
    let mut ops = Vec::new();
    for index in 0..5_400 {
        let (namespace, key) = match index {
            ..4_600 => ("a", format!("k{index}")),
            _ => (*NAMESPACES.choose(random).unwrap(), format!("k{}", random.random_range(0..120))),
        };
        let n = random.random_range(0..500);
        let value = json!({"n": n, "padding": "x".repeat(if index % 200 == 0 { 20_000 } else { 0 })});
        let count = if index % 20 == 0 { random.random_range(0..4) } else { 1 };
        let vectors = Vec::from_iter((0..count).map(|_| vector(random)));
        let mut write = put(namespace, &key, value.into(), embedded("m", vectors.clone()));
        let name = (namespace.to_owned(), key);
        model.remove(&name);
        match random.random_range(0..50) {
            0 => write.value = None,
            1 => write.ttl = Some(Duration::from_millis(1)),
            _ => _ = model.insert(name, (n, vectors)),
        }
        ops.push(Op::Remember(write));
    }
    block_on(test.open_again().commit(ops)).unwrap();
    std::thread::sleep(Duration::from_millis(3));
    model
}

#[test]
fn a_search_by_meaning_gives_what_a_model_does() {
    on_durable_stores(|test| {
        let random = &mut StdRng::seed_from_u64(2);
        let model = fill(test, random);
        for round in 0..36 {
            let wanted = vector(random);
            let below = [None, Some(1), Some(25), Some(400)][round % 4];
            let query = MemoryQuery {
                prefix: ["", "", "k1"].choose(random).unwrap().to_string(),
                filter: below.map(|below| json!({"n": {"$lt": below}}).into()),
                offset: *[0, 0, 3, 90].choose(random).unwrap(),
                limit: *[0, 1, 10, 10, 200].choose(random).unwrap(),
                ..near(["a", "", "b"][round % 3], "m", wanted.clone())
            };
            let mut scores = BTreeMap::new();
            for (name @ (namespace, key), (n, vectors)) in &model {
                let is_within = format!("{namespace}/").starts_with(&format!("{}/", query.namespace));
                if (is_within || query.namespace.is_empty())
                    && key.starts_with(&query.prefix)
                    && below.is_none_or(|below| *n < below)
                {
                    scores.insert(name.clone(), vectors.iter().map(|vector| cosine(vector, &wanted)).reduce(f32::max));
                }
            }
            let mut expected = Vec::from_iter(scores.clone());
            expected.sort_by(|(_, left), (_, right)| right.partial_cmp(left).unwrap());
            let expected = Vec::from_iter(expected.into_iter().skip(query.offset as usize).take(query.limit as usize));

            let found = test.store.read(|reader| reader.recall(&query)).unwrap();
            assert_eq!(found.len(), expected.len(), "{query:?}");
            for (MemoryItem { namespace, key, score, .. }, (name, expected)) in found.into_iter().zip(expected) {
                // Two scores that are within the rounding of each other may come in either order.
                let own = scores.remove(&(namespace.clone(), key.clone())).expect("it matches, and comes once");
                match (score, own, expected) {
                    (Some(score), Some(own), Some(expected)) => {
                        assert!((score - own).abs() < 1e-4 && (score - expected).abs() < 1e-4, "{query:?}");
                    }
                    other => assert_eq!((other, (namespace, key)), ((None, None, None), name), "{query:?}"),
                }
            }
        }

        block_on(test.store.commit(vec![Op::Sweep])).unwrap();
        let with_vectors = model.values().filter(|(_, vectors)| !vectors.is_empty()).count();
        assert_eq!(test.texts("SELECT model FROM memory_vectors").len(), with_vectors);
    });
}

#[test]
fn vectors_of_another_model_or_damaged_ones_fail_only_the_searches_that_reach_them() {
    on_all_stores(|test| {
        let writes = [
            put("a", "old", json!({"n": 1}).into(), embedded("first", vec![vec![1.0, 0.0]])),
            put("a", "new", json!({"n": 2}).into(), embedded("second", vec![vec![1.0, 0.0]])),
            put("b", "zero", Json::null(), embedded("second", vec![vec![0.0, 0.0]])),
            put("b", "huge", Json::null(), embedded("second", vec![vec![f32::MAX, 0.0]])),
        ];
        block_on(test.store.commit(writes.map(Op::Remember).into())).unwrap();
        let scores = |query: MemoryQuery| {
            let found = test.store.read(|reader| reader.recall(&query));
            found.map(|items| Vec::from_iter(items.iter().map(|item| (item.score.unwrap() * 1e3).round())))
        };
        let query = near("a", "second", vec![2.0, 0.0]);
        let failure = scores(query.clone()).unwrap_err();
        assert!(failure.message.contains("`old` in `a` was embedded by `first`"), "{failure}");
        assert_eq!(scores(MemoryQuery { filter: Some(json!({"n": 2}).into()), ..query }).unwrap(), [1e3]);
        assert_eq!(scores(near("b", "second", vec![2.0, 0.0])).unwrap(), [1e3, 0.0]);
        assert!(scores(near("b", "second", vec![1.0])).unwrap_err().message.contains("in 2 dimensions"));

        test.execute("UPDATE memory_vectors SET vectors = ?", values![&[1_u8; 8][..]]);
        let failure = scores(near("b", "second", vec![2.0, 0.0])).unwrap_err();
        assert_eq!(failure.kind, FailureKind::Store);
        assert!(failure.message.contains("`memory_vectors`") && !failure.message.contains("huge"), "{failure}");
    });
}

#[test]
fn a_refresh_keeps_a_value_and_its_vectors_for_its_latest_ttl() {
    on_all_stores(|test| {
        let commit = |op| block_on(test.store.commit(vec![op])).unwrap();
        let write = |ttl| MemoryWrite { ttl, ..put("a", "k", Json::null(), embedded("m", vec![vec![1.0]])) };
        let refresh = || Op::RefreshMemory { namespace: "a".to_owned(), key: "k".to_owned() };
        for hours in [2, 5] {
            commit(Op::Remember(write(Some(Duration::from_secs(hours * 3_600)))));
            // As if it had been written an hour ago.
            test.execute("UPDATE memory SET expires = expires - 3600000, updated = updated - 3600000", &[]);
            test.execute("UPDATE memory_vectors SET expires = expires - 3600000", &[]);
            commit(refresh());
            commit(refresh());
            for table in ["memory", "memory_vectors"] {
                let expires = test.texts(&format!("SELECT CAST(expires AS TEXT) FROM {table}"));
                let minutes_left = (expires[0].parse::<i64>().unwrap() - crate::now_ms()) as f64 / 60_000.0;
                assert_eq!((minutes_left / 10.0).round() as u64, hours * 6, "{table}");
            }
        }
        for ttl in [None, Some(Duration::MAX)] {
            commit(Op::Remember(write(ttl)));
            commit(refresh());
            assert_eq!(test.store.read(|reader| reader.recall(&near("a", "m", vec![1.0]))).unwrap().len(), 1);
        }
    });
}
