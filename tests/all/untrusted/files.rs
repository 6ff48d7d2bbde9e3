//! `allow.files`, `env` and `.env`.

use std::os::unix::fs::symlink;

use super::stranger;
use crate::support::{Project, json};

fn with_files(function: &str, settings: &str) -> Project {
    stranger(function, settings)
        .with("prompts/a.txt", "Zoë")
        .with("prompts/deep er/b.txt", "b")
        .with("prompts/.hidden", "no")
        .with("prompts/prod.env", "no")
        .with("other.txt", "other")
        .with(".env", "KEY=no")
}

#[test]
fn a_node_reads_only_the_files_that_it_is_granted() {
    assert_eq!(with_files("files", "").run("{}").done()["found"], json!([]));
    let found = with_files("files", "allow.files = ['./prompts/']").run("{}").done();
    assert_eq!(found["found"], json!([["prompts/a.txt", "Zoë"], ["prompts/deep er/b.txt", "b"]]));
}

#[test]
fn a_paused_task_keeps_the_files_that_it_began_with_while_they_are_granted() {
    let project = with_files("files_later", "allow.files = ['prompts', 'other.txt']");
    project.run("{}").paused();
    let graph = std::fs::read_to_string(project.path("graph.toml")).unwrap().replace(", 'other.txt'", "");
    let project = project.with("graph.toml", &graph).with("prompts/a.txt", "edited").with("prompts/new.txt", "new");
    assert_eq!(project.answer(true).done()["found"], json!([["prompts/a.txt", "Zoë"], ["prompts/deep er/b.txt", "b"]]));

    let later = project.on("later");
    later.run("{}").paused();
    let found = later.answer(true).done();
    assert_eq!(
        found["found"],
        json!([["prompts/a.txt", "edited"], ["prompts/deep er/b.txt", "b"], ["prompts/new.txt", "new"]])
    );
}

#[test]
fn a_grant_never_gives_variables_a_store_or_what_is_outside() {
    let project = with_files("files", "allow.files = ['data']").with("data/kept-journal", "kept");
    let in_data = ["run", ".", "--json", "--store", "data/threads.db"];
    project.osier(&in_data).done();
    std::fs::copy(project.path("data/threads.db"), project.path("data/backup")).unwrap();
    symlink("../.env", project.path("data/settings")).unwrap();
    assert_eq!(project.osier(&in_data).done()["found"], json!([["data/kept-journal", "kept"]]));

    let outside = Project::empty().with("secret.txt", "no");
    symlink(outside.path("secret.txt"), project.path("data/link")).unwrap();
    project.run("{}").refused("graph", &["`data/link` is a link to outside"]);
    for (path, problem) in [
        (".env", "never gets"),
        (".a/b", "never gets"),
        ("../x", "outside"),
        ("/tmp", "outside"),
        ("nowhere", "No such"),
    ] {
        with_files("files", &format!("allow.files = ['{path}']")).run("{}").refused("graph", &[problem]);
    }
}

#[test]
fn only_the_scratch_folder_can_be_changed_and_each_task_has_its_own() {
    let project = with_files("change_files", "allow.files = ['prompts']");
    let refused = "read-only";
    let expected = json!([
        false,
        "ok",
        "ok",
        "ok",
        "not-empty",
        "insufficient-space",
        refused,
        refused,
        refused,
        refused,
        "onetwo"
    ]);
    assert_eq!(project.run("{}").done()["found"], expected);
    assert_eq!(project.on("other").run("{}").done()["found"], expected);
}

#[test]
fn a_node_sees_its_own_variables_and_a_placeholder_for_each_secret() {
    let settings = r#"env = { REGION = "${REGION}", OWN = "mine", ALIAS = "${KEY}", UNSET = "${NOWHERE}" }
        allow.http = [{ url = "https://api.example.com", secrets = ["KEY", "ABSENT"] }]
        [env]
        OWN = "the graph's"
        SHARED = "${FROM_BOTH}" "#;
    let dotenv = "\u{feff}REGION=eu\r\nKEY=hunter2-hunter2\r\nFROM_BOTH=file\r\nOTHER=hidden\r\n";
    let project = stranger("variables", settings).with(".env", dotenv).with_env("FROM_BOTH", "process");
    let key = "osier-secret-KEY-placeholder";
    let expected = [["ALIAS", key], ["KEY", key], ["OWN", "mine"], ["REGION", "eu"], ["SHARED", "process"]];
    assert_eq!(project.run("{}").done()["found"], json!(expected));
    let utf16: Vec<u8> = dotenv.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let project = project.with(".env", utf16);
    assert_eq!(project.on("other").run("{}").done()["found"], json!(expected));
    let checked = project.osier(&["check", ".", "--no-build"]);
    checked.exits(0).mentions(&["variable `ABSENT`, which is not set", "variable `NOWHERE`", "sends KEY"]);
    assert!(!checked.to_string().contains("hunter2"), "{checked}");
}

#[test]
fn the_graphs_default_grants_are_not_for_a_prebuilt_component() {
    assert_eq!(with_files("files", "[allow]\nfiles = ['prompts']").run("{}").done()["found"], json!([]));
}

#[test]
fn a_resumed_task_keeps_the_names_that_it_first_saw() {
    let project = stranger("names", "");
    let asked = project.run("{}").paused();
    let names = project.answer(true).done()["found"].take();
    assert_eq!((&names[0], &names[1], &names), (&json!("t"), &json!("a"), &asked[0]["value"]));
    assert_ne!(project.run("{}").paused()[0]["value"][2], names[2]);
}
