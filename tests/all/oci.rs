//! `oci://` plugins, against a real registry on loopback: `docker-registry`, as Debian packages it.

use std::fs;
use std::net::{TcpListener, TcpStream};

use oci_client::Client;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;

use crate::support::{Process, Project, assert_mentions, eventually};

struct Registry {
    address: String,
    folder: Project,
    _process: Process,
}

impl Registry {
    fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = format!(
            "version: 0.1\nlog: {{ level: error, accesslog: {{ disabled: true }} }}\n\
             storage: {{ filesystem: {{ rootdirectory: data }} }}\nhttp: {{ addr: '{address}' }}"
        );
        let folder = Project::empty().with("config.yml", config);
        let mut process = Process::start(folder.program("docker-registry").args(["serve", "config.yml"]));
        eventually("the registry listens", || {
            assert!(!process.has_ended(), "the registry has stopped");
            TcpStream::connect(&address).is_ok()
        });
        Self { address, folder, _process: process }
    }

    fn reference(&self, tag: &str) -> String {
        format!("{}/nodes/n:{tag}", self.address)
    }

    /// Pushes `wasm` as `latest`, and gives its digest.
    fn push(&self, wasm: Vec<u8>) -> String {
        #[expect(deprecated, reason = "it is the provider that the builder uses")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let client = Client::new(ClientConfig { protocol: ClientProtocol::Http, ..ClientConfig::default() });
        let layers = [ImageLayer::new(wasm, "application/wasm".to_owned(), None)];
        let config = Config::new(b"{}".to_vec(), "application/vnd.wasm.config.v0+json".to_owned(), None);
        let reference = self.reference("latest").parse().unwrap();
        let pushing = client.push(&reference, &layers, config, &RegistryAuth::Anonymous, None);
        tokio::runtime::Runtime::new().unwrap().block_on(pushing).unwrap();
        layers[0].sha256_digest()
    }
}

/// A node that returns `{"n": digit}`.
fn component(digit: u8) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component
             (core module $node
               (memory (export "memory") 1)
               ;; `ok`, then the place and length of the delta, then the delta.
               (data (i32.const 0) "\00\00\00\00" "\0c\00\00\00" "\07\00\00\00" "{{\"n\":{digit}}}")
               (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 64))
               (func (export "run") (param i32 i32) (result i32) (i32.const 0)))
             (core instance $it (instantiate $node))
             (func (export "run") (param "function" string) (result (result string (error string)))
               (canon lift (core func $it "run")
                 (memory (core memory $it "memory")) (realloc (core func $it "realloc")))))"#
    ))
    .unwrap()
}

/// With an empty cache of its own.
fn using(reference: &str) -> Project {
    let graph = format!(
        "start = 'a'\nstate.n = 'replace'\nnodes.a = {{ run = 'oci://{reference}', reads = [], writes = ['n'] }}"
    );
    let project = Project::empty().with("graph.toml", graph);
    let cache = project.path("cache");
    project.with_env("OSIER_CACHE_DIR", cache.to_str().unwrap())
}

#[test]
fn a_pull_is_pinned_and_then_works_offline() {
    let registry = Registry::start();
    let (digest, latest) = (registry.push(component(1)), registry.reference("latest"));
    let project = using(&latest);
    assert_eq!(project.run("{}").done()["n"], 1);
    let lock = fs::read_to_string(project.path("osier.lock")).unwrap();
    assert_mentions(&lock, &[&latest, &digest]);

    registry.push(component(2));
    assert_eq!(using(&latest).with("osier.lock", &lock).run("{}").done()["n"], 1);
    assert_eq!(using(&latest).run("{}").done()["n"], 2);
    using(&registry.reference("none")).run("{}").refused("graph", &["cannot pull", ":none"]);

    drop(registry);
    assert_eq!(project.on("offline").run("{}").done()["n"], 1);
}

#[test]
fn a_layer_with_the_wrong_digest_is_refused() {
    let registry = Registry::start();
    let digest = registry.push(component(1));
    let hex = digest.trim_start_matches("sha256:");
    registry.folder.write(&format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]), component(2));
    let project = using(&registry.reference("latest"));
    project.run("{}").refused("graph", &["cannot pull", hex]);
    assert!(!project.path("osier.lock").exists());
}

#[test]
fn a_bad_reference_or_lock_file_is_explained() {
    let project = using("Not A Reference");
    project.run("{}").refused("graph", &["a reference looks like"]);
    project.with("osier.lock", "oci = 1").run("{}").refused("graph", &["osier.lock", "delete it"]);
}
