//! What `explain` says that a write did.

use osier_graph::Json;
use osier_graph::state::Change;

use crate::support::written;

/// `expected` lists what `write` did after `earlier`: `+added`, `old>new` and `-dropped`.
#[track_caller]
fn check(key: &str, earlier: &[&str], write: &str, expected: &str) {
    let before = written(key, earlier).unwrap();
    let after = written(key, &[earlier, &[write]].concat()).unwrap();
    let change = Change::of(after.log.last().unwrap(), before.state.get("k"), after.state.get("k"));
    let signed = |sign: char, items: &[Json]| Vec::from_iter(items.iter().map(|item| format!("{sign}{item}")));
    let replaced = change.replaced.iter().map(|it| format!("{}>{}", it.old, it.new)).collect();
    assert_eq!([signed('+', &change.added), replaced, signed('-', &change.dropped)].concat().join(" "), expected);
}

#[test]
fn values() {
    check("'replace'", &[], "1", "+1");
    check("'replace'", &["1"], "2", "1>2");
    check("'replace'", &["[1,2,2]"], "[2,3]", "+3 [1,2,2]>[2,3] -1 -2");
    check("'sum'", &["1"], "2", "1>3");
    check("'max'", &["5"], "2", "");
}

#[test]
fn collections() {
    check("'append'", &["[1]"], "[1,2]", "+1 +2");
    check("'union'", &["[1]"], "[1,2]", "+2");
    check("'append'", &["[1,2]"], r#"{"__overwrite__":[2,3]}"#, "+3 -1");
    check("'merge'", &[r#"{"a":1,"b":1}"#], r#"{"a":2,"b":1,"c":3}"#, r#"+{"c":3} {"a":1}>{"a":2}"#);
    check("'merge'", &[r#"{"a":1}"#], r#"{"__overwrite__":{}}"#, r#"-{"a":1}"#);
    check("'n.js#last_three'", &["1", "2", "3"], "4", "+4 -1");
}

#[test]
fn messages() {
    let [a, edited, b] = [r#"{"role":"user","id":"a"}"#, r#"{"role":"tool","id":"a"}"#, r#"{"role":"user","id":"b"}"#];
    check("'messages'", &[a], &format!("[{edited},{b}]"), &format!("+{b} {a}>{edited}"));
    check("'messages'", &[a, b], r#"{"type":"remove","id":"a"}"#, &format!("-{a}"));
    check("'messages'", &[a, b], r#"{"type":"remove","id":"__remove_all__"}"#, &format!("-{a} -{b}"));
}
