//! What nodes take from the top of their graph file, and from the graph around it.

use crate::support::model::{MODELS, says, scripted};
use crate::support::{Project, Server, json};

const NODES: &str = r#"
    const get = async (ctx, path) => ctx.http({ url: ctx.context.url + path }).then(() => path, () => "denied");
    const both = async (_, ctx) => ({ log: [[await get(ctx, "/a"), await get(ctx, "/b")]] });
    export { both as first, both as second, both as third };
    export const ask = async (_, ctx) => ({ log: [(await ctx.chat({ messages: [{ role: "user", content: "hi" }] })).content] });"#;

#[test]
fn a_node_has_each_default_grant_that_it_does_not_replace_also_once_built() {
    let server = Server::counting();
    let graph = "start = 'first'
        state.log = 'append'
        allow.http = ['${SERVER}/a']
        [nodes]
        first = { next = 'second', allow.memory = ['notes'] }
        second = { next = 'third', allow.http = ['${SERVER}/b'] }
        third = { allow.http = [] }";
    let project = Project::new(graph, NODES).with_server(&server);
    project.osier(&["build", "."]).exits(0);
    let context = json!({ "url": server.url() }).to_string();
    for folder in [".", "dist"] {
        let log = project.osier(&["run", folder, "--json", "--context", &context]).done()["log"].take();
        assert_eq!(log, json!([["/a", "denied"], ["denied", "/b"], ["denied", "denied"]]));
    }
}

#[test]
fn a_subgraph_inherits_models_but_not_grants() {
    let model = scripted([says("hello")]);
    let graph = format!(
        "start = 'child'\nstate.log = 'append'\nallow.models = ['default']\nnodes.child.run = 'child.toml'{MODELS}"
    );
    let child = "start = 'ask'\nstate.log = 'append'\n[nodes.ask]";
    let project = Project::new(&graph, NODES).with_graph("child.toml", child).with_model(&model);
    project.run("{}").failed("denied", &["allow.models"]);
    project.write_graph("child.toml", &format!("{child}\nallow.models = ['default']"));
    assert_eq!(project.resume().done()["log"], json!(["hello"]));
}

#[test]
fn a_top_level_sees_its_nodes_variables_and_the_placeholders_of_its_neighbours() {
    let graph = "start = 'a'
        state.log = 'append'
        [nodes]
        a = { next = 'b', env.WHO = 'ada', allow.http = [{ url = 'https://example.com', secrets = ['KEY'] }] }
        b = { env.WHO = '${WHO}' }";
    let nodes = "const seen = () => [process.env.WHO, process.env.KEY ?? null];
        const atTop = seen();
        export const a = () => ({ log: [atTop, seen()] });
        export const b = a;";
    let project = Project::new(graph, nodes);
    let key = "osier-secret-KEY-placeholder";
    for who in ["bo", "cy"] {
        project.write(".env", format!("KEY=hunter2-hunter2\nWHO={who}"));
        assert_eq!(
            project.on(who).run("{}").done()["log"],
            json!([["ada", key], ["ada", key], [who, key], [who, null]])
        );
    }
}
