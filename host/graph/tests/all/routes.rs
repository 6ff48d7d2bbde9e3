//! CEL in `when` and `each`.

use osier_graph::Failure;
use osier_graph::FailureKind::{Graph, Limit};
use osier_graph::schedule::RouteEvaluator;
use osier_graph::state::EvalError;

use crate::support::{Thread, assert_fails, json, last_three, load};

const KEYS: &str = "n = 'sum', score = 'replace', big = 'replace', text = 'replace', unset = 'replace', \
                    docs = 'append', table = 'merge', chat = 'messages', 'two words' = 'sum'";
const DOCS: [&str; 2] = [r#"{"z":1,"a":[1,2]}"#, r#"{"z":2,"a":[],"m":1.50}"#];

/// Where `route` leads from a task that returned `delta`: node names, each with its item if it has one.
fn follow(route: &str, delta: &str) -> Result<String, Failure> {
    let nodes = format!("n = {{ run = 'n.js', route = {route} }}\nyes.run = 'n.js'\nno.run = 'n.js'");
    let mut thread = Thread::new(load(&format!("start = 'n'\nstate = {{ {KEYS} }}\n[nodes]\n{nodes}")));
    let docs = DOCS.join(",");
    thread.step(&[format!(
        r#"{{"n":2,"score":0.5,"big":[{{"z":1267650600228229401496703205376,"a":1}}],"text":"héllo😀","docs":[{docs}],
        "table":{{"k":null,"deep":{{"x":1}}}},"chat":[{{"role":"user"}},{{"role":"assistant","tool_calls":[1]}}]}}"#
    )])?;
    let (context, input) = (json(r#"{"user":"ada"}"#), json(r#"{"page":3}"#));
    let (graph, view) = (&thread.graph, &thread.state.view());
    let evaluator = RouteEvaluator { graph, view, reducers: &last_three, context: &context, input: &input };
    let targets = evaluator.follow(&graph.nodes["n"].edges, &thread.check_task("n", &[], delta)?);
    let targets = targets.map_err(EvalError::into_failure)?.into_iter();
    let shown = targets.map(|it| it.input.map_or(it.node.to_string(), |item| format!("{}:{item}", it.node)));
    Ok(Vec::from_iter(shown).join(" "))
}

fn when(condition: &str) -> Result<String, Failure> {
    follow(&format!("[{{ when = '''{condition} ''', to = 'yes' }}, {{ to = 'no' }}]"), "{}")
}

fn each(list: &str) -> Result<String, Failure> {
    follow(&format!("[{{ each = '''{list} ''', to = 'yes' }}]"), "{}")
}

/// Each line is true, and its negation false.
#[track_caller]
fn check(conditions: &str) {
    let holds = |line: &str| (when(line), when(&format!("!({line})"))) == (Ok("yes".into()), Ok("no".into()));
    let wrong = Vec::from_iter(conditions.lines().filter(|line| !holds(line)).map(|line| (line.trim(), when(line))));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn paths() {
    check(
        "state.n == 2 && state['n'] == 2 && state['two words'] == 0
        state.table.deep.x == 1 && state.table['deep']['x'] == 1
        state.docs[1].z == 2 && state.docs[0].a[state.n - 1] == 2
        state.chat[size(state.chat) - 1].role == 'assistant'
        state.table[state.n == 2 ? 'k' : 'deep'] == null
        context.user == 'ada' && input.page == 3
        state.unset == null
        state.big[0].a == 1",
    );
}

#[test]
fn size_and_has() {
    check(
        "size(state.docs) == 2 && state.docs.size() == 2 && size(state.table) == 2 && size(state.docs[1].a) == 0
        size(state.text) == 6 && size(state.big) == 1
        size(state.text + '') == 6
        has(state.n) && !has(state.unset)
        has(state.table.k) && !has(state.table.other) && !has(state.table.other.deeper)
        has(state.chat[1].tool_calls) && !has(state.chat[0].tool_calls)
        has(context.user) && !has(input.user)",
    );
}

#[test]
fn macros_and_functions() {
    check(
        "state.docs.all(d, d.z > 0) && state.docs.exists(d, has(d.m)) && state.docs.exists_one(d, d.z == state.n)
        state.docs.map(d, d.z) == [1, 2] && size(state.docs.filter(d, size(d.a) > 0)) == 1
        [0, 1].all(i, state.docs[i].z == i + 1)
        [{'n': 7}].all(state, state.n == 7) && [1].all(input, input == 1)
        'deep' in state.table && 2 in state.docs[0].a
        state.text.startsWith('hé') && state.text.contains('ll') && state.text.matches('^h.l+o')
        ['ab'].all(s, s.startsWith('a'))
        string(state.n) == '2' && type(state.n) == int",
    );
}

#[test]
fn integers_and_floats_compare() {
    check(
        "state.score < 1 && state.score > 0 && state.n > 1.5 && state.n >= 2.0
        state.n == 2.0 && state.score != 1
        double(state.n) * state.score == 1.0",
    );
}

#[test]
fn what_cannot_be_evaluated_is_an_error() {
    assert_fails(when("state.big[0].z > 0"), Graph, "overflow");
    assert_fails(when("9223372036854775807 + state.n > 0"), Graph, "verflow");
    assert_fails(when("1 / (state.n - 2) > 0"), Graph, "zero");
    assert_fails(when("state.n"), Graph, "not true or false");
    assert_fails(when("state.docs[2].z == 1"), Graph, "there is no 2 in a list");
    assert_fails(when("state.docs[-1].z == 1"), Graph, "there is no -1 in a list");
    assert_fails(when("state.unset.x == 1"), Graph, r#"there is no "x" in an unset key"#);
    assert_fails(when("size(state.unset) > 0"), Graph, "an unset key has no size");
    assert_fails(each("state.table"), Graph, "it gave an object, not a list");
    check("true || state.unset.x\n state.unset.x || true\n !(has(state.unset) && state.unset.x)");
}

#[test]
fn the_first_match_wins_and_sees_its_own_delta() {
    let route = "[{ when = 'state.n > 4', to = 'end' }, { when = 'state.n > 2', to = ['yes', 'no'] }, { to = 'no' }]";
    assert_eq!(follow(route, "{}").unwrap(), "no");
    assert_eq!(follow(route, r#"{"n":1}"#).unwrap(), "yes no");
    assert_eq!(follow(route, r#"{"n":3}"#).unwrap(), "");
    assert_eq!(follow(route, r#"{"n":{"__overwrite__":3}}"#).unwrap(), "yes no");
}

#[test]
fn each_hands_on_items_exactly() {
    assert_eq!(each("state.docs").unwrap(), format!("yes:{} yes:{}", DOCS[0], DOCS[1]));
    assert_eq!(each("state.docs.filter(d, d.z > 1)").unwrap(), format!("yes:{}", DOCS[1]));
    assert_eq!(each("state.big").unwrap(), r#"yes:{"z":1267650600228229401496703205376,"a":1}"#);
    assert_eq!(each("state.docs.map(d, {'z': d.z})").unwrap(), r#"yes:{"z":1} yes:{"z":2}"#);
    assert_eq!(each("[null, context.user]").unwrap(), r#"yes:null yes:"ada""#);
}

#[test]
fn each_is_bounded() {
    assert_fails(follow("[{ each = '[]', to = 'n' }]", "{}"), Graph, "whose own edges lead back to it");
    let wide = format!(r#"{{"unset":{:?}}}"#, vec![0; 100_001]);
    assert_fails(follow("[{ each = 'state.unset', to = 'yes' }]", &wide), Limit, "past the limit of 100000");
}
