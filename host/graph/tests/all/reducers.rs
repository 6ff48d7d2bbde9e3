//! What each reducer makes of its writes, alone and within one step.

use osier_graph::FailureKind::{Conflict, Delta, Graph};
use osier_graph::state::Occasion;

use crate::support::{Thread, assert_fails, shown, with_state, written};

/// `writes` go to the key one step after another.
#[track_caller]
fn check(key: &str, writes: &[&str], expected: &str) {
    assert_eq!(written(key, writes).unwrap().value("k"), expected);
}

/// `writes` go to the key in one step.
fn together(key: &str, writes: &[&str]) -> Result<String, osier_graph::Failure> {
    let mut thread = written(key, &[])?;
    thread.step(&Vec::from_iter(writes.iter().map(|write| format!(r#"{{"k":{write}}}"#))))?;
    Ok(thread.value("k"))
}

#[test]
fn keys_start_as_their_reducer_or_default_says() {
    let starts = [("replace", "unset"), ("min", "unset"), ("max", "unset"), ("n.js#f", "unset"), ("sum", "0")];
    let collections = [("append", "[]"), ("union", "[]"), ("messages", "[]"), ("merge", "{}")];
    for (reducer, start) in starts.into_iter().chain(collections) {
        check(&format!("'{reducer}'"), &[], start);
    }
    check("{ reducer = 'sum', default = 5 }", &["1"], "6");
    check("{ reducer = 'merge', default = { z = 1, a = 2 } }", &[], r#"{"z":1,"a":2}"#);
}

#[test]
fn collections() {
    check("'replace'", &["[1]", "null"], "null");
    check("'append'", &["[1,1]", "[]", "[[2],null]"], "[1,1,[2],null]");
    check("'union'", &["[2,1,2]", r#"[1.0,"1",3]"#], r#"[2,1,"1",3]"#);
    check("'union'", &[r#"[{"a":1,"b":"é"}]"#, r#"[{"b":"\u00e9","a":1}]"#], r#"[{"a":1,"b":"é"}]"#);
    check("'merge'", &[r#"{"z":{"a":1},"y":1}"#, r#"{"x":null,"z":{"b":2}}"#], r#"{"z":{"b":2},"y":1,"x":null}"#);
    check("'n.js#last_three'", &["1", r#""é""#, r#""è""#, "4"], r#"["é","è",4]"#);
}

#[test]
fn numbers() {
    check("'sum'", &["1", "-3", "0.5"], "-1.5");
    check("'sum'", &["9007199254740992", "1"], "9007199254740993");
    check("'sum'", &["1267650600228229401496703205376", "1"], "1267650600228229401496703205377");
    check("'min'", &["3", "-0.5", "2"], "-0.5");
    check("'max'", &["9007199254740992", "9007199254740993", "1e3"], "9007199254740993");
    assert_fails(together("'sum'", &["1e308", "1e308"]), Delta, "overflows");
}

#[test]
fn values_survive_exactly() {
    let value = r#"{"z":1267650600228229401496703205376,"a":"\u0000😀中文","m":1.10}"#;
    check("'replace'", &[value], value);
    check("'merge'", &[value], value);
    check("'union'", &[&format!("[{value}]")], &format!("[{value}]"));
}

#[test]
fn messages() {
    let said = |id: &str, content: &str| format!(r#"{{"role":"user","content":"{content}","id":"{id}"}}"#);
    let (wednesday, friday, other) = (said("q-17", "Wednesday"), said("q-17", "Friday"), said("x", "ok"));
    let both = format!("[{wednesday},{other}]");
    check("'messages'", &[&both, &friday], &format!("[{friday},{other}]"));
    check("'messages'", &[&wednesday, &both], &both);
    check("'messages'", &[&both, r#"{"type":"remove","id":"q-17"}"#, &friday], &format!("[{other},{friday}]"));
    let restart = format!(r#"[{{"type":"remove","id":"__remove_all__"}},{friday}]"#);
    check("'messages'", &[&both, &restart], &format!("[{friday}]"));

    let yes = r#"{"role":"user","content":"yes"}"#;
    check("'messages'", &[yes, yes], &format!("[{},{}]", said("m1", "yes"), said("m2", "yes")));
    check("'messages'", &[r#"{"type":"ai","id":"a"}"#], r#"[{"type":"ai","id":"a","role":"assistant"}]"#);
}

#[test]
fn an_overwrite_bypasses_the_reducer_and_wins_its_step() {
    check("'append'", &["[1]", r#"{"__overwrite__":[2]}"#, "[3]"], "[2,3]");
    check("'max'", &["9", r#"{"__overwrite__":1}"#], "1");
    check("'n.js#last_three'", &["1", r#"{"__overwrite__":[7]}"#, "2"], "[7,2]");
    check("'merge'", &[r#"{"__overwrite__":1,"a":2}"#], r#"{"__overwrite__":1,"a":2}"#);
    assert_eq!(together("'append'", &["[1]", r#"{"__overwrite__":[2]}"#, "[3]"]).unwrap(), "[2]");
    assert_eq!(together("'replace'", &["1", r#"{"__overwrite__":2}"#, "3"]).unwrap(), "2");
}

#[test]
fn two_tasks_that_set_a_key_conflict() {
    assert_eq!(together("'append'", &["[1]", "[2]", "[3]"]).unwrap(), "[1,2,3]");
    assert_fails(together("'replace'", &["1", "1"]), Conflict, "conflict on `k`: `a` and `b` both replace it");
    let overwrite = r#"{"__overwrite__":[]}"#;
    assert_fails(together("'append'", &[overwrite, "[1]", overwrite]), Conflict, "`a` and `c` both overwrite it");
}

#[test]
fn a_step_that_fails_changes_nothing() {
    let mut thread = Thread::new(with_state("log = 'append'\nk = 'n.js#last_three'"));
    assert_fails(thread.step(&[r#"{"log":[1],"k":1}"#, r#"{"k":"throw"}"#]), Delta, "the reducer threw");
    assert_eq!(shown(&thread.state), r#"{"log":[]}"#);
}

#[test]
fn run_scoped_keys_start_afresh_with_new_input_only() {
    let graph =
        with_state("a = { reducer = 'sum', scope = 'run' }\nb = { reducer = 'replace', scope = 'run' }\nc = 'sum'");
    let mut thread = Thread::new(graph.clone());
    thread.step(&[r#"{"a":1,"b":1,"c":1}"#]).unwrap();
    thread.take_up(graph.clone(), Occasion::SameRun).unwrap();
    assert_eq!(shown(&thread.state), r#"{"a":1,"b":1,"c":1}"#);
    thread.take_up(graph, Occasion::NewInput).unwrap();
    assert_eq!(shown(&thread.state), r#"{"a":0,"c":1}"#);
}

#[test]
fn stored_state_is_fitted_to_a_changed_graph() {
    let under = |state: &str| {
        let mut thread = written("'append'", &["[1,1]"])?;
        thread.take_up(with_state(state), Occasion::NewInput).map(|()| shown(&thread.state))
    };
    assert_eq!(under("k = 'replace'\nnew = 'sum'").unwrap(), r#"{"k":[1,1],"new":0}"#);
    assert_eq!(under("list = { reducer = 'append', renamed_from = 'k' }").unwrap(), r#"{"list":[1,1]}"#);
    assert_fails(under("list = 'append'"), Graph, "`k`, which the graph no longer declares");
    assert_fails(under("k = 'sum'"), Graph, "`k` does not suit the reducer `sum`");
}
