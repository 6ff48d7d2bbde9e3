//! `osier init`, and the commands that then need no argument. `tests/libraries/test_init.py` runs real programs.

use std::fs;

use crate::support::*;

/// Variables of the test's own process that would change what is chosen.
const AMBIENT: [&str; 6] = [
    "OPENAI_API_KEY",
    "OPENAI_API_BASE",
    "OPENAI_BASE_URL",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_API_URL",
    "ANTHROPIC_BASE_URL",
];

fn project(manifest: Value) -> Project {
    let project = Project::empty().with("langgraph.json", manifest.to_string()).with("app.py", "");
    AMBIENT.iter().fold(project, |project, name| project.with_env(name, ""))
}

fn one_graph() -> Value {
    json!({ "graphs": { "agent": "./app.py:graph" } })
}

fn text_of(project: &Project, file: &str) -> String {
    fs::read_to_string(project.path(file)).unwrap()
}

fn written(project: &Project, file: &str) -> Value {
    toml::from_str(&text_of(project, file)).unwrap()
}

#[test]
fn each_variable_is_granted_passed_on_or_named_as_left_out() {
    let env = "\u{feff}OPENAI_API_KEY=hidden-1\r\nexport ANTHROPIC_API_KEY = 'hidden-2'\r\nANTHROPIC_BASE_URL=http://gateway:1\r\n\
               TAVILY_API_KEY=hidden-3\nGROQ_API_KEY=\nAZURE_OPENAI_API_KEY=hidden-4\nSTRIPE_KEY=hidden-5\n\
               DATABASE=postgres://me:hidden-6@db/x\nCOPY=${STRIPE_KEY}\nLANGSMITH_TRACING=true\nMAX_TOKENS=100\n\
               hidden0123456789abcdefghij==";
    let project = project(one_graph()).with(".env", env);
    let outcome = project.osier(&["init"]);
    outcome.exits(0).mentions(&[
        "STRIPE_KEY: it may be",
        "DATABASE: it may be",
        "COPY: it may be",
        "GROQ_API_KEY: it is",
    ]);
    outcome.mentions(&["LANGSMITH_TRACING: tracing stays off", "AZURE_OPENAI_API_KEY: no variable"]);

    let file = written(&project, "graph.toml");
    let grants = json!([
        { "url": "https://api.openai.com/v1", "secrets": ["OPENAI_API_KEY"], "safe": true },
        { "url": "${ANTHROPIC_BASE_URL}", "secrets": ["ANTHROPIC_API_KEY"], "private": true, "safe": true },
        { "url": "https://api.tavily.com", "secrets": ["TAVILY_API_KEY"], "secrets_in_body": true, "safe": true },
    ]);
    assert_eq!(file["allow"], json!({ "memory": ["*"], "http": grants }));
    assert_eq!(file["env"], json!({ "ANTHROPIC_BASE_URL": "${ANTHROPIC_BASE_URL}", "MAX_TOKENS": "${MAX_TOKENS}" }));
    let all = [outcome.to_string(), project.osier(&["init", "--json"]).to_string(), text_of(&project, "graph.toml")];
    assert!(!all.concat().contains("hidden"), "{all:?}");
}

#[test]
fn env_may_be_another_file_or_an_object() {
    let with_env = |env| project(json!({ "graphs": one_graph()["graphs"], "env": env }));
    let project = with_env(json!("./config/dev env")).with("config/dev env", "OPENAI_API_KEY=a");
    let project = project.with_env("OPENAI_API_KEY", "b").with_env("OPENAI_BASE_URL", "https://gateway.test/v1");
    project.osier(&["init"]).exits(0).mentions(&["OPENAI_API_KEY has another value in your shell"]);
    let file = written(&project, "graph.toml");
    assert_eq!([&file["env_file"], &file["allow"]["http"][0]["url"]], ["config/dev env", "${OPENAI_BASE_URL}"]);

    let project =
        with_env(json!({ "OPENAI_API_KEY": "hidden", "MY_TOKEN": "hidden", "TONE": "dry \"wit\"\n", "N": 3 }));
    let outcome = project.osier(&["init"]);
    outcome.exits(0).mentions(&["OPENAI_API_KEY is in langgraph.json", "MY_TOKEN: it may be"]);
    assert_eq!(written(&project, "graph.toml")["env"], json!({ "N": "3", "TONE": "dry \"wit\"\n" }));
    assert!(!format!("{outcome}{}", text_of(&project, "graph.toml")).contains("hidden"));

    with_env(json!(".env")).osier(&["init"]).exits(0).mentions(&["there is no .env"]);
}

#[test]
fn a_stores_index_becomes_the_memorys() {
    let index = json!({ "embed": "openai:text-embedding-3-small", "dims": 1536, "fields": ["text"] });
    let indexed = || project(json!({ "graphs": one_graph()["graphs"], "store": { "index": index } }));
    indexed().osier(&["init"]).exits(0).mentions(&["`store.index` in langgraph.json is ignored", "no OPENAI_API_KEY"]);

    let project = indexed().with(".env", "OPENAI_API_KEY=a");
    assert!(!project.osier(&["init"]).exits(0).stdout.contains("ignored"));
    let file = written(&project, "graph.toml");
    assert_eq!(file["memory"]["index"], json!({ "model": "embeddings", "dims": 1536, "fields": ["text"] }));
    let model =
        json!({ "url": "https://api.openai.com/v1", "model": "text-embedding-3-small", "key": "${OPENAI_API_KEY}" });
    assert_eq!(file["models"]["embeddings"], model);
}

#[test]
fn each_graph_gets_a_file_and_none_is_overwritten() {
    let manifest = r#"{ "graphs": {
        "Deep Research": "agent.flows.deep:make",
        "deep research": { "path": ".\\my app\\graph.ts:graph", "description": "In TypeScript" },
        "mine": "./app.py:graph",
        "plain": "./plain.mjs" } }"#;
    let project = project(json!({})).with("langgraph.json", format!("\u{feff}{}", manifest.replace('\n', "\r\n")));
    let project = project.with("src/agent/flows/deep.py", "").with("my app/graph.ts", "").with("plain.mjs", "");
    let project = project.with("graph.toml", "name = 'mine'");
    project.osier(&["init"]).exits(0).mentions(&["Kept graph.toml", "Wrote plain.graph.toml"]);
    assert_eq!(text_of(&project, "graph.toml"), "name = 'mine'");
    for (file, name, from) in [
        ("deep-research.graph.toml", "Deep Research", "src/agent/flows/deep.py#make"),
        ("deep-research-2.graph.toml", "deep research", "my app/graph.ts#graph"),
        ("plain.graph.toml", "plain", "plain.mjs#default"),
    ] {
        let file = written(&project, file);
        assert_eq!([&file["name"], &file["from"]], [name, from]);
    }
    assert_eq!(
        pluck(&project.osier(&["init", "--json"]).ok()["graphs"], "written"),
        json!([false, false, false, false])
    );
}

#[test]
fn a_mistake_is_named_and_nothing_is_written() {
    Project::empty().osier(&["init"]).exits(2).mentions(&["langgraph.json", "osier new"]);
    for (second, problem) in [
        (json!("./gone.py:graph"), "gone.py, which does not exist"),
        (json!("installed.graph:graph"), "not in this project"),
        (json!("./app.py"), "names no variable"),
        (json!(1), "a graph must be a string"),
    ] {
        let project = project(json!({ "graphs": { "a": "app.py:graph", "b": second } }));
        project.osier(&["init"]).exits(2).mentions(&[problem]);
        project.osier(&["serve"]).exits(2).mentions(&["`osier init` writes one"]);
    }
}

#[test]
fn what_init_wrote_is_served_checked_and_swapped_with_no_path() {
    let graphs = json!({ "first": "./app.py:app", "second graph": "./app.py:app" });
    let store = json!({ "index": { "dims": 3 } });
    let project = project(json!({ "graphs": graphs, "auth": { "path": "a.py:auth" }, "store": store, "ui": {} }));
    let ignored = ["`auth` in langgraph.json is ignored", "`store.index`"];
    project.osier(&["init"]).exits(0).mentions(&ignored);
    // The Rust fixture stands in for a LangGraph program, and reads its description from a file.
    let node = |next: &str| json!({ "run": "#scripted", "config": { "delta": { "log": [next] } }, "next": next });
    let nodes = json!({ "a": node("b"), "b": node("__end__") });
    project.write("app.json", json!({ "start": "a", "state": { "log": "append" }, "nodes": nodes }).to_string());
    for file in ["graph.toml", "second-graph.graph.toml"] {
        project.edit(file, "\"app.py#app\"", &format!("{}\nallow.files = ['app.json']", rust_node("app")));
    }

    assert_eq!(project.osier(&["run", "--json", "--thread", "t"]).done()["log"], json!(["b", "__end__"]));
    project.osier(&["explain", ".", "--thread", "t", "log"]).exits(0).mentions(&["__end__"]);
    let check = project.osier(&["check"]);
    check.exits(0).mentions(&ignored).mentions(&["The graph `first`, from "]);
    assert_eq!(check.stdout.matches("memory *").count(), 1, "nodes with the same grants share a row\n{check}");

    let served = project.serve(&[]);
    let mut names = items(&pluck(&served.request("POST", "/assistants/search", &json!({})), "graph_id")).to_vec();
    names.sort_by_key(Value::to_string);
    assert_eq!(names, ["first", "second graph"]);

    project.osier(&["build", "--out", "dist"]).exits(0);
    let component = written(&project, "dist/graph.toml")["from"].as_str().unwrap().replace("#app", "");
    let client = project.clone().with_env("OSIER_URL", &served.url).with_env("OSIER_API_KEY", API_KEY);
    client.osier(&["swap", ".", &format!("dist/{component}")]).exits(0).mentions(&["first now runs"]);
    client.osier(&["swap", "first", "."]).exits(0).mentions(&["an upload"]);
    served.process.kill().mentions(&ignored);
}
