//! `ctx.memory`: values that threads share.

use crate::support::{Outcome, Project, Value, eventually, json, pluck, rust_node};

/// Makes the calls in `calls`, each a method's name and its arguments, and gives what the last one returned.
const NODES: &str = r#"export function a({ calls }, ctx) {
    const make = ([name, ...args]) => (name === "pause" ? ctx.interrupt("go on?") : ctx.memory[name](...args));
    return { result: calls.map(make).at(-1) ?? null };
}"#;

fn project(grants: &str) -> Project {
    let graph = r#"
        start = "a"
        state = { calls = "replace", result = "replace" }
        [nodes.a]
        run = "nodes.js#a"
        allow.memory = "#;
    Project::new(&format!("{graph}{grants}"), NODES)
}

#[track_caller]
fn result(project: &Project, calls: Value) -> Value {
    project.run(json!({ "calls": calls })).done()["result"].take()
}

fn as_user(project: &Project, user: &Value, call: Value) -> Outcome {
    let (input, context) = (json!({"calls": [call]}).to_string(), json!({ "user": user }).to_string());
    project.exec("run", &["--input", &input, "--context", &context])
}

#[test]
fn a_value_is_shared_across_threads_until_it_is_replaced_or_deleted() {
    let project = project(r#"["notes"]"#);
    let get = || result(&project.on("reader"), json!([["get", "notes", "thé"]]));
    assert_eq!(get(), Value::Null);
    for value in [json!({"sugar": 2, "id": 9_007_199_254_740_993_u64}), json!(false)] {
        assert_eq!(result(&project, json!([["put", "notes", "thé", value], ["get", "notes", "thé"]])), value);
        assert_eq!(get(), value);
    }
    project.exec("delete", &[]).exits(0);
    assert_eq!(get(), false);
    result(&project, json!([["delete", "notes", "thé"], ["delete", "notes", "absent"]]));
    assert_eq!(get(), Value::Null);
}

#[test]
fn python_and_rust_share_the_same_values() {
    let project = project(r#"["notes"]"#);
    let python =
        "def a(state, ctx):\n  ctx.memory.put(['notes', 'py'], 'k', ctx.memory.get('notes', 'k') + 1, ttl=600)";
    project.write("nodes.py", python);
    result(&project, json!([["put", "notes", "k", 1]]));
    project.edit("graph.toml", "nodes.js#a", "nodes.py#a");
    project.run("{}").done();
    project.edit("graph.toml", r#""nodes.py#a""#, &rust_node("notes"));
    let expected =
        json!([{"namespace": "notes", "key": "k", "value": 1}, {"namespace": "notes/py", "key": "k", "value": 2}]);
    assert_eq!(project.run("{}").done()["result"], expected);
}

#[test]
fn a_search_goes_by_namespace_prefix_and_filter() {
    let project = project(r#"["shop", "shop-old"]"#);
    let stock = [
        ("shop", "tea:green", json!({"hot": true, "price": 3})),
        ("shop", "tea:iced", json!({"hot": false, "price": 3})),
        ("shop", "tea%", json!("no object")),
        ("shop/cellar", "tea:aged", json!({"hot": true, "price": 9})),
        ("shop-old", "tea:stale", json!({"hot": true})),
    ];
    result(&project, stock.into_iter().map(|(namespace, key, value)| json!(["put", namespace, key, value])).collect());
    let keys = |namespace, query| pluck(&result(&project, json!([["search", namespace, query]])), "key");
    assert_eq!(keys("shop", json!({})), json!(["tea%", "tea:green", "tea:iced", "tea:aged"]));
    assert_eq!(keys("shop/cellar", json!({})), json!(["tea:aged"]));
    assert_eq!(keys("shop", json!({"prefix": "tea%"})), json!(["tea%"]));
    assert_eq!(keys("shop", json!({"prefix": "tea:", "filter": {"hot": true}})), json!(["tea:green", "tea:aged"]));
    assert_eq!(keys("shop", json!({"filter": {"hot": true, "price": 3}})), json!(["tea:green"]));
    assert_eq!(keys("shop", json!({"prefix": "tea:", "offset": 1, "limit": 1})), json!(["tea:iced"]));
    assert_eq!(keys("shop", json!({"prefix": "coffee"})), json!([]));
}

#[test]
fn a_value_expires_unless_it_is_put_again_without_a_ttl() {
    let project = project(r#"["notes"]"#);
    let put = |key, ttl: Value| json!(["put", "notes", key, 1, { "ttl": ttl }]);
    let (soon, late) = (json!(0.05), json!(1e18));
    result(
        &project,
        json!([put("kept", soon.clone()), put("kept", Value::Null), put("late", late), put("brief", soon)]),
    );
    eventually("it expires", || result(&project, json!([["get", "notes", "brief"]])).is_null());
    assert_eq!(pluck(&result(&project, json!([["search", "notes"]])), "key"), json!(["kept", "late"]));
}

#[test]
fn a_grant_scoped_by_context_keeps_users_apart() {
    let project = project(r#"["users/{context.user}"]"#);
    let (ada, bob) = (json!("ada"), json!("bob"));
    as_user(&project, &ada, json!(["put", "users/ada/notes", "k", "hers"])).done();
    assert_eq!(as_user(&project.on(1), &ada, json!(["get", ["users", "ada", "notes"], "k"])).done()["result"], "hers");
    assert_eq!(as_user(&project, &bob, json!(["search", "users/bob"])).done()["result"], json!([]));

    let others = [
        json!(["get", "users/ada/notes", "k"]),
        json!(["put", "users/ada/notes", "k", "his"]),
        json!(["delete", "users/ada/notes", "k"]),
        json!(["search", "users"]),
    ];
    for call in others {
        as_user(&project, &bob, call).failed("denied", &["is not granted", "users/{context.user}"]);
    }
    for user in [json!(null), json!(""), json!("ad"), json!("ada/notes")] {
        as_user(&project, &user, json!(["get", "users/ada/notes", "k"])).failed("denied", &["is not granted"]);
    }
    assert_eq!(as_user(&project, &ada, json!(["get", "users/ada/notes", "k"])).done()["result"], "hers");
}

#[test]
fn no_grant_gives_nothing_and_a_read_only_one_gives_no_writes() {
    project("[]").run(json!({"calls": [["get", "faq", "k"]]})).failed("denied", &["`faq`", "allow.memory"]);
    let project = project(r#"[{ namespace = "faq", read_only = true }]"#);
    assert_eq!(result(&project, json!([["search", "faq"]])), json!([]));
    for call in [json!(["put", "faq", "k", 1]), json!(["delete", "faq", "k"])] {
        project.run(json!({"calls": [call]})).failed("denied", &["writing", "read only"]);
    }
}

#[test]
fn a_resume_sees_what_it_first_read_and_does_not_write_again() {
    let project = project(r#"["notes"]"#);
    let nodes = r#"export function a(_, ctx) {
        const seen = ctx.memory.get("notes", "k");
        ctx.memory.put("notes", "k", `${seen} ${ctx.context.user}`);
        if (ctx.context.user === "ada") ctx.interrupt("go on?");
        return { result: seen };
    }"#;
    project.write("nodes.js", nodes);
    let visit = |user: &str| as_user(&project.on(user), &json!(user), Value::Null);
    visit("ada").paused();
    assert_eq!(visit("bob").done()["result"], "null ada");
    assert_eq!(project.on("ada").answer(true).done()["result"], Value::Null);
    assert_eq!(visit("cy").done()["result"], "null ada bob");
}

#[test]
fn a_bad_call_says_what_is_wrong() {
    let project = project(r#"["notes"]"#);
    let cases = [
        (json!(["get", "notes/../other", "k"]), "each segment of a namespace"),
        (json!(["get", "notes"]), "needs a `key`"),
        (json!(["put", "notes", "k"]), "needs a `value`"),
        (json!(["put", "notes", "k", 1, {"ttl": -1}]), "`ttl`"),
        (json!(["search", "notes", {"filter": "tea"}]), "`filter` is an object"),
        (json!(["search", "notes", {"limit": 1001}]), "`limit` is at most 1000"),
        (json!(["search", "notes", {"prefx": "a"}]), "prefx"),
    ];
    for (call, words) in cases {
        project.run(json!({"calls": [call]})).failed("node", &[words]);
    }
}

#[test]
fn only_the_grant_of_every_namespace_searches_them_all() {
    let calls = json!([["put", "a", "k", 1], ["put", "b/c", "k", 2], ["search", [], { "dates": true }]]);
    let found = result(&project(r#"["*"]"#), calls.clone());
    assert_eq!(pluck(&found, "namespace"), json!(["a", "b/c"]));
    assert!(found[0]["created_at"].as_i64().unwrap() > 1_700_000_000_000);
    project(r#"["a", "b"]"#).run(json!({ "calls": calls })).failed("denied", &["allow.memory"]);
}
