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
async fn a_cargo_project_is_linked_unless_it_has_a_start_function() {
    // Each brings the toolchain to add a module: WASI's adapter, and one that calls `_initialize`.
    const DRAWS: &str = r#"
        #[link(wasm_import_module = "wasi_snapshot_preview1")]
        unsafe extern "C" { fn random_get(buffer: *mut u8, length: usize) -> i32; }
        fn node(_: &State, _: &Ctx) -> Result<bool> {
            let mut bytes = [0; 16];
            Ok(unsafe { random_get(bytes.as_mut_ptr(), 16) } == 0 && bytes != [0; 16])
        }"#;
    const STARTS: &str = r#"
        static STARTED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
        #[unsafe(no_mangle)]
        extern "C" fn _initialize() { STARTED.get_or_init(|| ()); }
        fn node(_: &State, _: &Ctx) -> Result<bool> { Ok(STARTED.get().is_some()) }"#;
    let folder = project(Language::Rust);
    for (source, is_linked) in [(DRAWS, true), (STARTS, false)] {
        folder.write(
            "nodes/src/lib.rs",
            format!("use osier_sdk::{{Ctx, Result, State}}; {source} osier_sdk::export!(node);"),
        );
        folder.returns("nodes#node", "true").await;
        let component = fs::read(folder.build("nodes").await.unwrap().component.path).unwrap();
        let payloads = wasmparser::Parser::new(0).parse_all(&component).map(Result::unwrap);
        let modules = payloads.filter(|payload| matches!(payload, wasmparser::Payload::ModuleSection { .. }));
        // The program, and the module that fills in its host functions.
        assert_eq!(modules.count() == 2, is_linked, "{source}");
    }
}
