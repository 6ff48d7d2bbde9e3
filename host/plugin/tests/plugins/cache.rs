use std::fs::{self, File};

use osier_graph::Digest;

use crate::support::{Folder, mentions};

const JS: [(&str, &str); 2] =
    [("a.js", "import { n } from './lib/n.js'; export default () => ({ n });"), ("lib/n.js", "export const n = 1;")];
const PYTHON: [(&str, &str); 2] = [("a.py", "from n import n\ndef a(s, c): return {'n': n}"), ("n.py", "n = 1")];

#[tokio::test]
async fn an_edit_to_an_import_is_seen_at_once() {
    for files @ [(main, _), (imported, _)] in [JS, PYTHON] {
        let folder = Folder::new(&files);
        folder.returns(main, r#"{"n":1}"#).await;
        let modified = fs::metadata(folder.path(imported)).unwrap().modified().unwrap();
        folder.edit(imported, "1", "2");
        File::options().write(true).open(folder.path(imported)).unwrap().set_modified(modified).unwrap();
        folder.returns(main, r#"{"n":2}"#).await;
    }
}

#[tokio::test]
async fn the_same_source_is_the_same_code_anywhere_and_leaves_nothing_beside_it() {
    for files @ [(main, _), _] in [JS, PYTHON] {
        let [here, there] = [Folder::new(&files), Folder::new(&files)];
        there.write("unrelated.py", "secret = 1");
        let (first, again, other) = tokio::join!(here.build(main), here.build(main), there.build(main));
        assert_eq!(first, again);
        assert_eq!(first.unwrap(), other.unwrap());
        assert_eq!(fs::read_dir(here.path("")).unwrap().count(), 2);
    }
}

#[tokio::test]
async fn a_standalone_script_comes_apart_again_without_tools() {
    for files @ [(main, _), _] in [JS, PYTHON] {
        let folder = Folder::new(&files);
        let code = folder.build(main).await.unwrap();
        let empty = tempfile::tempdir().unwrap();
        let elsewhere = Folder::cached_in(empty.path().to_owned(), &[]);
        elsewhere.write("a.wasm", folder.builder.standalone(&code).unwrap());
        assert_eq!(elsewhere.build("a.wasm").await.unwrap().digest(), code.digest());
        elsewhere.returns("a.wasm", r#"{"n":1}"#).await;
        assert!(elsewhere.progress.lock().is_empty());
    }
}

#[tokio::test]
async fn a_script_needs_a_real_interpreter() {
    let folder = Folder::new(&JS);
    let mut code = folder.build("a.js").await.unwrap();
    let real = fs::read(&code.component.path).unwrap();
    code.component = folder.builder.adopt(&real[..8]).unwrap();
    folder.write("a.wasm", folder.builder.standalone(&code).unwrap());
    folder.fails("a.wasm", &["no interpreter", "no memory"]).await;
    code.component = folder.builder.adopt(&real[..real.len() / 2]).unwrap();
    mentions(&crate::support::SANDBOX.load(&code).await.unwrap_err().message, &["no interpreter"]);
}

#[tokio::test]
async fn bad_sources_are_named() {
    let folder = Folder::new(&[("folder.wasm/x", ""), ("empty/x", "")]);
    File::create(folder.path("huge.wasm")).unwrap().set_len((256 << 20) + 1).unwrap();
    folder.fails("huge.wasm", &["huge.wasm", "256 MiB"]).await;
    folder.fails("folder.wasm", &["is not a file"]).await;
    folder.fails("empty", &["no Cargo.toml"]).await;
    for missing in ["gone.js", "gone.py", "gone.wasm", "gone"] {
        folder.fails(missing, &["cannot read", missing]).await;
    }
}

#[test]
fn adopted_bytes_are_found_by_digest() {
    let empty = tempfile::tempdir().unwrap();
    let builder = Folder::cached_in(empty.path().to_owned(), &[]).builder;
    assert_eq!(builder.cached(Digest::of("code")), None);
    let blob = builder.adopt(b"code").unwrap();
    assert_eq!(fs::read(&blob.path).unwrap(), b"code");
    assert_eq!(builder.cached(Digest::of("code")), Some(blob));
}
