//! What sets up an editor, a shell and the cache.

use std::fs;

use crate::support::*;

#[test]
fn a_new_graph_names_its_schema_for_editors() {
    let project = Project::empty().with(".git/HEAD", "");
    project.osier(&["new", "."]).exits(0);
    let graph = fs::read_to_string(project.path("graph.toml")).unwrap();
    let named = graph.lines().next().unwrap().strip_prefix("#:schema ").unwrap();
    let schema = project.osier(&["schema"]);
    assert_eq!(schema.ok()["else"]["required"], json!(["start", "nodes"]));
    assert_eq!(fs::read_to_string(project.path(named)).unwrap(), schema.stdout);
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let project = Project::empty();
    project.write("completions", &project.osier(&["completions", "bash"]).exits(0).stdout);
    let complete = r#"source completions; COMP_WORDS=(osier "$@"); COMP_CWORD=$#
                      _osier osier "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [("comp", "completions"), ("run . --th", "--thread"), ("new x --lang p", "python")] {
        let mut bash = project.program("bash");
        let outcome = Process::start(bash.args(["-c", complete, "bash"]).args(typed.split(' '))).finish();
        assert_eq!(outcome.exits(0).stdout.trim(), offered);
    }
}

#[test]
fn a_cleared_cache_is_filled_again() {
    let project = Project::new(
        "start = 'a'\nnodes.a = { run = 'node.wasm', reads = [], writes = [] }\nstate.log = 'append'",
        LOGGERS,
    );
    project.write("node.wasm", wat::parse_file(repository("host/sandbox/tests/all/node.wat")).unwrap());
    let project = project.with_env("OSIER_CACHE_DIR", "my cache");
    let bytes = |flags: &[&str]| project.osier(&[&["cache", "--json"], flags].concat()).ok()["bytes"].as_u64().unwrap();
    assert_eq!(bytes(&["--clear"]), 0);
    for _ in 0..2 {
        project.osier(&["check", "."]).exits(0);
        let used = bytes(&[]);
        assert!(used > 0);
        assert_eq!((bytes(&["--clear"]), bytes(&[])), (used, 0));
    }
}

#[test]
fn a_folder_with_other_things_in_it_is_not_cleared() {
    let project = Project::empty().with("tools/mine", "").with("notes", "").with_env("OSIER_CACHE_DIR", ".");
    project.osier(&["cache", "--clear", "--json"]).refused("input", &["`notes`"]);
    assert!(project.path("tools/mine").exists());
}
