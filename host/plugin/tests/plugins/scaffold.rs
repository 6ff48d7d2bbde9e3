use std::fs;

use osier_plugin::{Language, scaffold};

use crate::support::{Folder, mentions};

fn project(language: Language) -> Folder {
    let folder = Folder::new(&[]);
    scaffold(&folder.path(""), language).unwrap();
    folder
}

#[tokio::test]
async fn each_new_project_runs_at_once() {
    for language in Language::ALL {
        let folder = project(language.name().parse().unwrap());
        let graph: toml::Table = toml::from_slice(&fs::read(folder.path("graph.toml")).unwrap()).unwrap();
        let run = |node: &str| graph["nodes"][node]["run"].as_str().unwrap();
        folder.returns(run("greet"), r#"{"greeting":"Hi, Ada!"}"#).await;
        folder.returns(run("count"), r#"{"words":3}"#).await;
        mentions(&scaffold(&folder.path(""), language).unwrap_err().message, &["not empty"]);
    }
}

#[tokio::test]
async fn cargo_projects_of_one_name_stay_apart_and_follow_their_path_dependencies() {
    let [plain, other] = [Language::Rust; 2].map(project);
    other.write("mark/Cargo.toml", "[package]\nname = 'mark'\nedition = '2024'");
    other.write("mark/src/lib.rs", "pub const MARK: &str = \"?\";");
    other.write(
        "nodes/Cargo.toml",
        "[package]\nname = 'nodes'\nversion = '0.1.0'\nedition = '2024'\n\
         [dependencies]\nosier-sdk = '0.1'\nmark = { path = '../mark' }",
    );
    other.edit("nodes/src/lib.rs", "{}!\", name.as_deref().unwrap_or(\"world\")", "{name:?}{}\", mark::MARK");
    other.returns("nodes#greet", r#"{"greeting":"Hi, Some(\"Ada\")?"}"#).await;
    plain.returns("nodes#greet", r#"{"greeting":"Hi, Ada!"}"#).await;

    other.progress.lock().clear();
    other.build("nodes").await.unwrap();
    assert!(other.progress.lock().is_empty());
    other.edit("mark/src/lib.rs", "?", ".");
    other.returns("nodes#greet", r#"{"greeting":"Hi, Some(\"Ada\")."}"#).await;
    other.edit("nodes/src/lib.rs", "state.get", "state.got");
    other.fails("nodes#greet", &["cannot build", "src/lib.rs:6:"]).await;
}

#[tokio::test]
async fn a_cargo_project_is_linked_into_one_module_and_its_filler() {
    let code = project(Language::Rust).build("nodes").await.unwrap();
    let component = fs::read(code.component.path).unwrap();
    let payloads = wasmparser::Parser::new(0).parse_all(&component).map(Result::unwrap);
    assert_eq!(payloads.filter(|payload| matches!(payload, wasmparser::Payload::ModuleSection { .. })).count(), 2);
}
