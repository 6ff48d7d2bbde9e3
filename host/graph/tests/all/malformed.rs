//! Damaged and outsized input gets an error, never a panic or a stack overflow.

use osier_graph::Json;
use osier_graph::schedule::RouteEvaluator;
use osier_graph::state::Change;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::graph_file::FULL;
use crate::support::{Thread, last_three, shown, try_load, with_state};

const SCRAPS: &str = r#"" ' [ ] { } ( ) , . : = # \ - ! ? 0 -1 1e999 99999999999999999999 null true [] {} "" é 😀 \u0000
    \ud800 ${ state input size( has( "__overwrite__" "remove" "id""#;

/// `text` with a few stretches cut out, repeated or swapped for scraps of syntax.
fn damaged(text: &str, seed: u64) -> String {
    let mut rng = StdRng::seed_from_u64(seed);
    let scraps = Vec::from_iter(SCRAPS.split_whitespace());
    let mut pieces = Vec::from_iter(text.split_inclusive(|it: char| it.is_ascii_punctuation()));
    for _ in 0..rng.random_range(1..3) {
        let place = rng.random_range(0..pieces.len());
        match rng.random_range(0..4) {
            0 => pieces[place] = "",
            1 => pieces[place] = pieces.choose(&mut rng).unwrap(),
            2 => pieces[place] = scraps.choose(&mut rng).unwrap(),
            _ => pieces.insert(place, scraps.choose(&mut rng).unwrap()),
        }
    }
    pieces.concat()
}

/// Whether a graph with this condition loads. If it does, the condition is also evaluated.
fn condition_loads(condition: &str) -> bool {
    let route = format!("[{{ when = {}, to = 'n' }}, {{ to = 'end' }}]", Json::of(condition));
    let state = "k = { reducer = 'append', default = [{ a = 'é' }, 2] }";
    let Ok(graph) = try_load(&format!("start = {route}\nnodes.n.run = 'n.js'\n[state]\n{state}")) else { return false };
    let (state, null) = (Thread::new(graph.clone()).state, Json::null());
    let evaluator =
        RouteEvaluator { graph: &graph, view: &state.view(), reducers: &last_three, context: &null, input: &null };
    assert_ne!(evaluator.follow(&graph.start, &[]), Err(osier_graph::state::EvalError::Blocked));
    true
}

#[test]
fn damaged_graph_files() {
    let errors = Vec::from_iter((0..3_000).filter_map(|seed| try_load(&damaged(FULL, seed)).err()));
    assert!((1_500..2_950).contains(&errors.len()), "{} were refused", errors.len());
    for error in errors {
        assert!(error.to_string().starts_with("graph.toml:"), "{error}");
        miette::GraphicalReportHandler::new().render_report(&mut String::new(), &error).unwrap();
    }
}

#[test]
fn a_damaged_graph_file_that_still_loads_is_whole() {
    let texts = (0..3_000).map(|seed| damaged(FULL, seed));
    for (graph, text) in texts.filter_map(|text| Some((try_load(&text).ok()?, text))) {
        assert_eq!(crate::schema::validate(&text), Ok(()), "{text}");
        let written = graph.standalone(|_| "n.wasm".to_owned(), |_| unreachable!("it has no subgraph"));
        assert_eq!(try_load(&written).unwrap().mermaid(), graph.mermaid(), "{text}");
    }
}

#[test]
fn damaged_json() {
    let whole = r#"{"a": [1, -2.5e3, true, null], "é\n": {"\ud83d\ude00": "\\ \"", "b": [[], {}]}}"#;
    let mut refused = 0;
    for text in (0..20_000).map(|seed| damaged(whole, seed)) {
        match (Json::parse(&text), serde_json::from_str::<serde_json::Value>(&text)) {
            (Ok(json), Ok(value)) => assert_eq!(json.to::<serde_json::Value>().unwrap(), value, "{text}"),
            // Numbers stay text, so none is too large.
            (Ok(_), Err(error)) => assert!(error.to_string().contains("number out of range"), "{text}: {error}"),
            (Err(error), Ok(_)) => panic!("{text} {error}"),
            (Err(_), Err(_)) => refused += 1,
        }
    }
    assert!((5_000..19_000).contains(&refused), "{refused} were refused");
}

#[test]
fn damaged_conditions() {
    let condition = "has(state.k[0].a) && state.k[size(state.k) - 1] % 2 == 0 ? state.k.exists(x, x in [1, {'a': -2.5}]) \
                     : !'é'.matches('^a')";
    let loaded = (0..3_000).filter(|&seed| condition_loads(&damaged(condition, seed))).count();
    assert!((100..2_000).contains(&loaded), "{loaded} loaded");
}

#[test]
fn damaged_deltas() {
    let graph =
        with_state("a = 'append'\nu = 'union'\no = 'merge'\ns = 'sum'\nx = 'max'\nm = 'messages'\nc = 'n.js#f'");
    let delta = r#"{"a":{"__overwrite__":[1]},"u":[1.5,{"k":"é"}],"o":{"k":[2]},"s":-3,"x":4e2,"c":"é",
        "m":[{"role":"user","id":"a"},{"type":"ai"},{"type":"remove","id":"a"}]}"#;
    let (mut accepted, mut refused) = (0, 0);
    for text in (0..20_000).map(|seed| damaged(delta, seed)).filter(|text| Json::parse(text).is_ok()) {
        let mut thread = Thread::new(graph.clone());
        thread.step(&[delta]).unwrap();
        let (before, since) = (thread.state.clone(), thread.log.len());
        if thread.step(&[&text]).is_err() {
            refused += 1;
            assert_eq!(shown(&thread.state), shown(&before), "{text}");
            continue;
        }
        accepted += 1;
        for write in &thread.log[since..] {
            let (old, new) = (before.get(&write.key), thread.state.get(&write.key));
            let change = Change::of(write, old, new);
            let is_same = old.map(|cell| cell.json()) == new.map(|cell| cell.json());
            assert!(is_same || change.added.len() + change.replaced.len() + change.dropped.len() > 0, "{text}");
        }
    }
    assert!(accepted > 300 && refused > 300, "{accepted} accepted, {refused} refused");
}

#[test]
fn deep_toml() {
    for (open, close) in [("[", "]"), ("{a=", "}")] {
        let nested = format!("{}1{}", open.repeat(100_000), close.repeat(100_000));
        assert!(try_load(&format!("start = 'n'\nnodes.n = {{ run = 'n.js', config = {nested} }}")).is_err());
    }
    assert!(
        try_load(&format!("start = 'n'\nnodes.n.run = 'n.js'\nnodes.n.config{} = 1", ".a".repeat(100_000))).is_err()
    );
}

#[test]
fn deep_conditions() {
    let shapes = [
        ("(", "true", ")"),
        ("[", "1", "]"),
        ("size(", "1", ")"),
        ("", "1", " + 1"),
        ("", "true", " && true"),
        ("", "input", ".a"),
        ("", "state.k", "[0]"),
        ("state.k[", "0", "]"),
        ("true ? true : ", "true", ""),
        ("[1].all(x, ", "true", ")"),
    ];
    for (before, middle, after) in shapes {
        let nested = |depth| format!("{}{middle}{}", before.repeat(depth), after.repeat(depth));
        assert!(condition_loads(&nested(8)), "{}", nested(8));
        for depth in [30, 90, 300, 1_000, 20_000] {
            condition_loads(&nested(depth));
        }
    }
}

#[test]
fn a_long_chain_of_joins_loads() {
    let node = |at: usize| format!("n{at} = {{ run = 'n.js', next = ['n{}', 'n{}'] }}\n", at + 1, at + 2);
    let nodes: String = (0..20_000).map(node).collect();
    let graph = try_load(&format!("start = 'n0'\n[nodes]\n{nodes}n20000.run = 'n.js'\nn20001.run = 'n.js'")).unwrap();
    assert_eq!(graph.node_ids().filter(|&id| graph.is_join(id)).count(), 19_999);
}
