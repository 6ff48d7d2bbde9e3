//! Searching memory gives what a plain model would, and loads only what it must.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use osier_graph::{FailureKind, Json, MemoryQuery};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::support::*;
use crate::{MAX_RECALL_BYTES, NamespaceQuery};
use osier_graph::MemoryItem;

/// Some have a character that sorts before `/`, and `0` is the one after it.
const SEGMENTS: [&str; 6] = ["a", "a-b", "a b", "a0", "b", "é"];

fn everything(namespace: &str, limit: u32) -> MemoryQuery {
    MemoryQuery { namespace: namespace.to_owned(), limit, ..MemoryQuery::default() }
}

fn segments(random: &mut StdRng, count: std::ops::Range<usize>) -> Vec<String> {
    (0..random.random_range(count)).map(|_| SEGMENTS.choose(random).unwrap().to_string()).collect()
}

/// Stores a few pages of values, some of them large, and returns each one's `n` by namespace and key.
fn fill(test: &TestStore, random: &mut StdRng) -> BTreeMap<(String, String), u32> {
    let mut model = BTreeMap::new();
    let mut ops = Vec::new();
    for index in 0..900 {
        let namespace = if index < 300 { "a".to_owned() } else { segments(random, 1..5).join("/") };
        let key = format!("{}{index}", ["j", "k"][index % 2]);
        let n = random.random_range(0..3);
        let padding = "x".repeat(if index % 100 == 0 { 20_000 } else { 0 });
        ops.push(remember(&namespace, &key, serde_json::json!({"n": n, "padding": padding}).into()));
        model.insert((namespace, key), n);
    }
    block_on(test.store.commit(ops)).unwrap();
    model
}

fn names(items: Vec<MemoryItem>) -> Vec<(String, String)> {
    items.into_iter().map(|dated| (dated.namespace, dated.key)).collect()
}

#[test]
fn a_search_gives_what_a_model_does_whole_or_in_pages() {
    on_durable_stores(|test| {
        let random = &mut StdRng::seed_from_u64(1);
        let model = fill(test, random);
        for _ in 0..40 {
            let wanted = random.random_bool(0.5).then(|| random.random_range(0..4));
            let mut query = MemoryQuery {
                prefix: ["", "k", "j1"].choose(random).unwrap().to_string(),
                filter: wanted.map(|n| serde_json::json!({"n": n}).into()),
                offset: *[0, 0, 3, 270].choose(random).unwrap(),
                ..everything(&segments(random, 0..2).join("/"), *[0, 1, 10, 1000].choose(random).unwrap())
            };
            let is_found = |((namespace, key), n): &(&(String, String), &u32)| {
                (query.namespace.is_empty() || format!("{namespace}/").starts_with(&format!("{}/", query.namespace)))
                    && key.starts_with(&query.prefix)
                    && wanted.is_none_or(|wanted| wanted == **n)
            };
            let found = model.iter().filter(is_found).skip(query.offset as usize).take(query.limit as usize);
            let expected: Vec<_> = found.map(|(name, _)| name.clone()).collect();
            assert_eq!(
                names(test.store.read(|reader| reader.recall_page(&query, None, usize::MAX)).unwrap().items),
                expected,
                "{query:?}"
            );

            let mut paged: Vec<(String, String)> = Vec::new();
            loop {
                let after = paged.last().map(|(namespace, key)| (namespace.as_str(), key.as_str()));
                let page = test.store.read(|reader| reader.recall_page(&query, after, 4_000)).unwrap();
                query.limit -= page.items.len() as u32;
                query.offset = 0;
                paged.extend(names(page.items));
                if !page.is_cut {
                    break;
                }
            }
            assert_eq!(paged, expected, "{query:?}");
        }
    });
}

#[test]
fn namespaces_are_listed_as_a_model_lists_them() {
    on_durable_stores(|test| {
        let random = &mut StdRng::seed_from_u64(2);
        let model = fill(test, random);
        for _ in 0..150 {
            let mut query = NamespaceQuery {
                hidden_depth: 0,
                prefix: segments(random, 0..2),
                suffix: segments(random, 0..2),
                max_depth: *[None, Some(1), Some(2)].choose(random).unwrap(),
                limit: *[0, 1, 3, 1000].choose(random).unwrap(),
                offset: *[0, 0, 2, 40].choose(random).unwrap(),
            };
            let skipped = usize::from(random.random_bool(0.2));
            let mut all = BTreeSet::new();
            for (namespace, _) in model.keys() {
                let mut segments: Vec<_> = namespace.split('/').map(str::to_owned).collect();
                if segments[skipped..].starts_with(&query.prefix) && segments.ends_with(&query.suffix) {
                    segments.truncate(query.max_depth.unwrap_or(usize::MAX));
                    all.insert(segments);
                }
            }
            query.prefix.splice(0..0, vec!["*".to_owned(); skipped]);
            let page = all.iter().skip(query.offset as usize).take(query.limit as usize);
            let expected: Vec<_> = page.map(|segments| segments.join("/")).collect();
            assert_eq!(test.store.read(|reader| reader.namespaces(&query)).unwrap(), expected, "{query:?}");
        }
    });
}

#[test]
fn large_values_are_loaded_only_once_they_are_known_to_be_wanted_and_to_fit() {
    const VALUE_BYTES: usize = 1 << 20;
    on_durable_stores(|test| {
        let value = Json::parse(&format!(r#"{{"n": 1, "padding": "{}"}}"#, "x".repeat(VALUE_BYTES))).unwrap();
        block_on(test.store.commit(vec![remember("big", "original", value)])).unwrap();
        let copy =
            "INSERT INTO memory SELECT namespace, ?, expires, body, crc, created, updated, NULL FROM memory LIMIT 1";
        for key in 0..MAX_RECALL_BYTES / VALUE_BYTES {
            test.execute(copy, &[key.to_string().as_bytes().into()]);
        }
        // The search's outcome, and how many values it loaded.
        let search = |query: MemoryQuery| {
            test.spy.bytes_read.store(0, Ordering::Relaxed);
            let found = test.store.read(|reader| reader.recall(&query));
            (found.map(|found| found.len()), test.spy.bytes_read.load(Ordering::Relaxed) / VALUE_BYTES)
        };

        assert!(matches!(search(everything("big", 1)), (Ok(1), 1)));
        assert!(matches!(search(MemoryQuery { offset: 30, ..everything("big", 2) }), (Ok(2), 2)));
        let filter = Some(Json::parse(r#"{"n": 1}"#).unwrap());
        assert!(matches!(search(MemoryQuery { filter, ..everything("", 1) }), (Ok(1), 1)));
        let (too_much, loaded) = search(everything("big", 100));
        let failure = too_much.unwrap_err();
        assert_eq!((failure.kind, loaded), (FailureKind::Limit, 0));
        assert!(failure.message.contains("32 MiB") && failure.message.contains("first 31"), "{}", failure.message);
    });
}
