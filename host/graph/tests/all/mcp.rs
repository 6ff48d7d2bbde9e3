//! `[mcp]` in a graph file.

use osier_graph::{McpTransport, StoredGrants, ToolSet};

use crate::support::{load, load_files, try_load};

fn with_server(server: &str) -> String {
    format!("start = 'n'\nnodes.n = {{ run = 'n.js', allow.mcp = 's' }}\n[mcp.s]\n{server}")
}

#[test]
fn a_command_is_a_list_of_words() {
    let cases = [
        "command = ['node', 'my server.js']",
        "command = 'node'\nargs = ['my server.js']",
        "command = ['node']\nargs = ['my server.js']",
    ];
    let words = |server| match &load(&with_server(server)).mcp["s"].transport {
        McpTransport::Command(command) => Vec::from_iter(command.words().map(|word| word.0.clone())),
        McpTransport::Url { .. } => panic!("{server} has no `url`"),
    };
    for server in cases {
        assert_eq!(words(server), ["node", "my server.js"]);
    }
    assert_eq!(words("command = 'npx -y  server'"), ["npx", "-y", "server"]);
}

#[test]
fn a_mistake_is_named() {
    let cases = [
        ("", "either a `command` or a `url`"),
        ("command = 'a'\nurl = 'http://localhost'", "either a `command` or a `url`"),
        ("command = []", "names no program"),
        ("command = 'a | b'", "no shell reads"),
        ("command = 'a'\nheaders.A = 'b'", "`headers` is only for a server with a `url`"),
        ("url = 'http://localhost'\nenv.A = 'b'", "`env` is only for a server with a `command`"),
        ("url = 'ftp://localhost'", "not an http or https URL"),
        ("command = 'a'\nenv.A = '${B'", "never closed"),
        ("command = 'a'\ntools = ['write']\napprove = ['wirte']", "unknown tool `wirte`"),
        ("command = 'a'\n[mcp.'a b']\ncommand = 'a'", "cannot name an MCP server"),
        ("command = 'a'\n[nodes.m]\nrun = 'n.js'\ncalls = ['mcp:t']", "unknown MCP server `t`"),
    ];
    for (server, problem) in cases {
        let error = try_load(&with_server(server)).map(drop).expect_err(server).to_string();
        assert!(error.contains(problem), "{server}: {error}");
    }
}

#[test]
fn a_default_grant_reaches_only_trusted_nodes_and_a_subgraph_inherits_only_the_server() {
    let top = "start = 'source'\nallow.mcp = ['s']\nmcp.s.command = 'a'
        nodes.source.run = 'n.js'
        nodes.component = { run = 'n.wasm', reads = [], writes = [] }
        nodes.inner.run = 'inner.toml'";
    let inner = "start = 'plain'\nnodes.plain.run = 'n.js'\nnodes.caller = { run = 'n.js', calls = ['mcp:s'] }";
    let top = load_files(&[("graph.toml", top), ("inner.toml", inner)]).unwrap();
    let nodes = top.with_subgraphs().into_iter().flat_map(|graph| graph.nodes.values());
    let mut granted = Vec::from_iter(nodes.filter(|node| !node.grants.mcp.is_empty()).map(|node| &*node.name));
    granted.sort_unstable();
    assert_eq!(granted, ["caller", "source"]);
}

#[test]
fn a_description_can_neither_add_a_server_nor_take_one() {
    let described = |file: &str, graph: &str, node: &str| {
        let description = format!(r##"{{"start": "n", {graph} "nodes": {{"n": {{ {node} "run": "#n"}}}}}}"##);
        let file = format!("from = 'n.js#g'\nmcp.s.command = 'a'\n{file}");
        load_files(&[("graph.toml", &file), ("g.json", &description)])
    };
    let cases = [
        (r#""mcp": {"t": {"command": "a"}},"#, "", "mcp"),
        ("", r#""allow": {"mcp": ["s"]},"#, "allow"),
        ("", r#""tools": ["mcp:s"],"#, "tools"),
        ("", r#""calls": ["mcp:s"],"#, "calls"),
    ];
    for (graph, node, key) in cases {
        let error = described("", graph, node).map(drop).expect_err(key).to_string();
        assert!(error.contains(&format!("cannot have `{key}`")), "{error}");
    }
    assert!(described("", "", "").unwrap().nodes["n"].grants.mcp.is_empty());
    assert_eq!(described("nodes.n.allow.mcp = ['s']", "", "").unwrap().nodes["n"].grants.mcp.len(), 1);
}

#[test]
fn a_paused_task_gains_no_server_or_tool_from_a_later_graph() {
    let before = load(&with_server("command = 'a'\ntools = ['kept', 'removed']"));
    let after = with_server("command = 'a'\ntools = ['kept', 'added']\n[mcp.t]\ncommand = 'b'");
    let after = load(&after.replace("allow.mcp = 's'", "allow.mcp = ['s', 't']"));
    let grants = StoredGrants::of(&before, &before.nodes["n"]).narrow(&after.nodes["n"].grants);
    assert_eq!(Vec::from_iter(grants.mcp.keys()), ["s"]);
    assert_eq!(grants.mcp["s"].tools, ToolSet::Only(vec!["kept".to_owned()]));
}

#[test]
fn a_paused_agent_lists_no_more_than_it_could_when_it_began() {
    let agent = |calls: &str, tools: &str| {
        load(&format!(
            "start = 'n'\nstate.messages = 'messages'
            nodes.n = {{ run = 'std:agent', tools = ['code'] }}
            nodes.code = {{ run = 'std:python', calls = [{calls}] }}
            mcp.s = {{ command = 'a', tools = [{tools}] }}\nmcp.t.command = 'b'"
        ))
    };
    let (before, after) = (agent("'mcp:s'", "'kept'"), agent("'mcp:s', 'mcp:t'", "'kept', 'added'"));
    assert_eq!(after.nodes["n"].grants.mcp_listed.len(), 2);
    let grants = StoredGrants::of(&before, &before.nodes["n"]).narrow(&after.nodes["n"].grants);
    assert_eq!(Vec::from_iter(grants.mcp_listed.keys()), ["s"]);
    assert_eq!(grants.mcp_listed["s"].tools, ToolSet::Only(vec!["kept".to_owned()]));
}
