//! `ctx.embed`, and search by meaning in `ctx.memory` and the server's store.

use crate::examples::example;
use crate::support::model::KEY;
use crate::support::{Outcome, Project, Reply, Request, Server, Value, assert_mentions, items, json, pluck, text};

const WORDS: [&str; 4] = ["tea", "cake", "warranty", "crack"];

/// Makes the calls in `calls`, each a name and its arguments, and gives what the last one returned.
const NODES: &str = r#"export async function a({ calls }, ctx) {
    const functions = { ...ctx.memory, embed: ctx.embed, pause: () => ctx.interrupt("go on?") };
    let result;
    for (const [name, ...args] of calls) result = await functions[name](...args);
    return { result: result ?? null };
}"#;

const GRAPH: &str = r#"
start = "a"
state = { calls = "replace", result = "replace" }

[nodes.a]
run = "nodes.js#a"
allow = { memory = ["users/ada", "notes"], models = ["small"] }

[models.small]
url = "${MODEL_URL}"
model = "${MODEL_NAME}"
key = "${MODEL_KEY}"

[memory.index]
model = "small"
fields = ["text"]
"#;

/// How often each of [`WORDS`] is in a text. The last two count as one.
fn vector(text: &str) -> [usize; 3] {
    let [tea, cake, warranty, crack] = WORDS.map(|word| text.matches(word).count());
    [tea, cake, warranty + crack]
}

/// Gives the vectors in reverse, as their `index` permits.
fn embeddings(request: &Request) -> Reply {
    let input = request.json()["input"].take();
    let data = items(&input).iter().enumerate().rev();
    let data: Value = data.map(|(index, input)| json!({"index": index, "embedding": vector(text(input))})).collect();
    Reply::ok(json!({"data": data, "usage": {"prompt_tokens": 2}}))
}

fn project(model: &Server) -> Project {
    Project::new(GRAPH, NODES).with_model(model)
}

fn call(project: &Project, calls: Value) -> Outcome {
    project.run(json!({ "calls": calls }))
}

#[track_caller]
fn result(project: &Project, calls: Value) -> Value {
    call(project, calls).done()["result"].take()
}

/// Each result's key, and its score in hundredths.
fn scores(found: &Value) -> Value {
    let score = |item: &Value| item.get("score").unwrap().as_f64().map(|score| (score * 100.0).round() as i64);
    items(found).iter().map(|item| json!([item["key"], score(item)])).collect()
}

#[test]
fn embed_gives_a_vector_for_each_text_in_order() {
    let model = Server::new(embeddings);
    let project = project(&model);
    assert_eq!(result(&project, json!([["embed", "tea, tea and cake"]])), json!([2, 1, 0]));
    let request = &model.requests_to("/v1/embeddings")[0];
    assert_eq!(request.json(), json!({"model": "scripted", "input": ["tea, tea and cake"]}));
    assert_eq!(request.header("authorization"), Some(&*format!("Bearer {KEY}")));

    let texts = Vec::from_iter((1..=40).map(|count| "tea ".repeat(count)));
    let expected = Vec::from_iter(texts.iter().map(|text| vector(text)));
    assert_eq!(result(&project, json!([["embed", []], ["embed", texts]])), json!(expected));
    assert_eq!(model.count("/v1/embeddings"), 3);

    call(&project, json!([["embed", "tea", {"model": "large"}]])).failed("denied", &["`large`", "allow.models"]);
    call(&project, json!([["embed", ["tea", ""]]])).failed("node", &["a text is empty"]);
    call(&project, json!([["embed", "tea", {"dimensions": 2}]])).failed("node", &["3 numbers where 2"]);
}

#[test]
fn gemini_embeds_and_anthropic_cannot() {
    let model = Server::new(|_| Reply::ok(json!({"embeddings": [{"values": [0.5, 1]}, {"values": [2, 3]}]})));
    let project = project(&model);
    project.edit("graph.toml", "[models.small]", "[models.small]\napi = \"gemini\"");
    assert_eq!(result(&project, json!([["embed", ["a", "b"], {"dimensions": 2}]])), json!([[0.5, 1], [2, 3]]));
    let sent = model.requests_to("/v1/models/scripted:batchEmbedContents")[0].json();
    let expected =
        json!({"model": "models/scripted", "content": {"parts": [{"text": "b"}]}, "outputDimensionality": 2});
    assert_eq!(sent["requests"][1], expected);

    project.edit("graph.toml", "gemini", "anthropic");
    call(&project, json!([["embed", "a"]])).failed("node", &["has no embeddings"]);
}

#[test]
fn a_query_finds_the_nearest_values_within_the_grant() {
    let model = Server::new(embeddings);
    let project = project(&model);
    let wider = GRAPH.replace("users/ada", "users");
    project.write("graph.toml", &wider);
    let calls = json!([
        ["put", "users/ada", "both", {"text": "tea and cake", "n": 1}],
        ["put", "users/ada/old", "cake", {"text": "cake", "n": 2}],
        ["put", "users/ada", "parts", {"text": "cake", "parts": ["cake", "tea tea cake"], "n": 3}, {"index": ["parts[*]"]}],
        ["put", "users/ada", "hidden", {"text": "tea", "n": 4}, {"index": false}],
        ["put", "users/adam", "his", {"text": "tea"}],
        ["put", "users", "theirs", {"text": "tea"}],
    ]);
    result(&project, calls);
    project.write("graph.toml", GRAPH);

    let search = |query: Value| scores(&result(&project, json!([["search", "users/ada", query]])));
    assert_eq!(search(json!({"query": "tea"})), json!([["parts", 89], ["both", 71], ["cake", 0], ["hidden", null]]));
    assert_eq!(search(json!({"query": "tea", "filter": {"n": {"$lt": 3}}, "offset": 1})), json!([["cake", 0]]));

    let requests = model.requests().len();
    for namespace in [json!("users"), json!("users/adam"), json!([])] {
        call(&project, json!([["search", namespace, {"query": "tea"}]])).failed("denied", &["allow.memory"]);
    }
    assert_eq!(model.requests().len(), requests);

    let changes = json!([["put", "users/ada", "both", {"n": 1}], ["delete", "users/ada", "parts"]]);
    result(&project, changes);
    assert_eq!(search(json!({"query": "tea"})), json!([["cake", 0], ["both", null], ["hidden", null]]));
}

#[test]
fn a_resume_embeds_nothing_again() {
    let model = Server::new(embeddings);
    let project = project(&model);
    let search = json!(["search", "notes", {"query": "tea"}]);
    call(&project, json!([["embed", "cake"], ["put", "notes", "k", {"text": "tea"}], search, ["pause"]])).paused();
    project.answer(true).done();
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_value_is_not_stored_without_its_vector() {
    let model = Server::new(|request| match text(&request.json()["input"][0]) {
        "refused" => Reply::status(400, format!(r#"{{"error": {{"message": "too long for {KEY}"}}}}"#)),
        "none" => Reply::ok(json!({"data": []})),
        "huge" => Reply::ok(r#"{"data": [{"embedding": [1e60]}]}"#),
        "page" => Reply::ok("<html>"),
        _ => embeddings(request),
    });
    let project = project(&model);
    let put = |text: &str| call(&project, json!([["put", "notes", "k", {"text": text}]]));
    put("tea").done();
    put("refused").failed("node", &["400", "too long for [redacted]"]);
    put("none").failed("node", &["0 embeddings for 1 texts"]);
    put("huge").failed("node", &["model `small`"]);
    put("page").failed("node", &["not a list of embeddings: <html>"]);
    let found = result(&project, json!([["search", "notes", {"query": "tea"}]]));
    assert_eq!((&found[0]["value"]["text"], scores(&found)), (&json!("tea"), json!([["k", 100]])));
}

#[test]
fn a_changed_or_missing_index_is_an_error() {
    let model = Server::new(embeddings);
    let project = project(&model);
    let put = json!(["put", "notes", "k", {"text": "tea"}]);
    let search = json!(["search", "notes", {"query": "tea"}]);
    result(&project, json!([put]));
    project.edit("graph.toml", "${MODEL_NAME}", "newer");
    call(&project, json!([search])).failed("input", &["embedded by `scripted`", "`newer`", "put the values again"]);
    assert_eq!(scores(&result(&project, json!([put, search]))), json!([["k", 100]]));

    project.edit("graph.toml", r#"fields = ["text"]"#, "dims = 384");
    call(&project, json!([put])).failed("node", &["gives 3 dimensions", "memory.index.dims"]);
    for (bad, words) in [(r#"model = "smal""#, "unknown model"), ("model = 'small'\nfields = ['a[']", "not a field")] {
        project.write("graph.toml", GRAPH.replace("model = \"small\"\nfields = [\"text\"]", bad));
        project.osier(&["check", "."]).mentions(&[words]);
    }

    project.write("graph.toml", GRAPH.split_once("[memory.index]").unwrap().0);
    call(&project, json!([search])).failed("node", &["`query`", "[memory.index]"]);
    call(&project, json!([["put", "notes", "k", 1, {"index": ["a"]}]])).failed("node", &["`index`", "[memory.index]"]);
}

#[test]
fn a_subgraph_and_the_server_share_the_index_with_other_processes() {
    let model = Server::new(embeddings);
    let inner = "start = 'a'\nstate = { calls = 'replace', result = 'replace' }\nnodes.a.allow.memory = ['notes']";
    let project = project(&model).with_graph("inner.toml", inner);
    project.edit("graph.toml", "nodes.js#a", "inner.toml");
    project.edit("graph.toml", "allow =", "# allow =");
    let served = project.serve(&["."]);
    let put = |key: &str, index: Value| {
        let item =
            json!({"namespace": ["notes"], "key": key, "value": {"text": "cake", "title": "tea"}, "index": index});
        served.request("PUT", "/store/items", &item)
    };
    put("default", Value::Null);
    put("title", json!(["title"]));
    put("hidden", json!(false));
    result(&project, json!([["put", "notes", "node", {"text": "tea and cake"}]]));

    let expected = json!([["title", 100], ["node", 71], ["default", 0], ["hidden", null]]);
    let search = |request: Value| served.try_request("POST", "/store/items/search", &request);
    assert_eq!(scores(&search(json!({"namespace_prefix": ["notes"], "query": "tea"})).1["items"]), expected);
    assert_eq!(scores(&result(&project, json!([["search", "notes", {"query": "tea"}]]))), expected);
    let (_, filtered) = search(json!({"filter": {"title": {"$ne": "tea"}}}));
    assert_eq!(scores(&filtered["items"]), json!([["node", null]]));
    let (status, refusal) = search(json!({"query": "tea", "offset": 10_000}));
    assert_eq!(status, 422);
    assert_mentions(text(&refusal["detail"]), &["at most 10000"]);
}

#[test]
fn the_reviews_example_embeds_its_articles_once() {
    let model = Server::new(embeddings);
    let project = example("reviews").with_env("EMBEDDING_URL", model.url()).with_env("EMBEDDING_NAME", "org/small.v2");
    let review = json!({"review": "Looks lovely, but the lid cracked after two days."});
    project.run(&review).paused();
    assert!(items(&pluck(&project.state()["reranked"], "id")).contains(&json!("warranty")));
    let requests = model.requests().len();
    assert!(requests > 10, "only {requests} texts were embedded");
    project.on("second").run(&review).paused();
    assert_eq!(model.requests().len(), requests + 1);
}
