//! `oci://` plugins, against a real registry on loopback: `docker-registry`, as Debian packages it.

use std::fs;
use std::net::{TcpListener, TcpStream};

use oci_client::Client;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;

use crate::support::{Process, Project, Reply, Request, Server, assert_mentions, eventually, json};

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

/// With an empty cache and Docker configuration of its own.
fn using(reference: &str) -> Project {
    let graph = format!(
        "start = 'a'\nstate.n = 'replace'\nnodes.a = {{ run = 'oci://{reference}', reads = [], writes = ['n'] }}"
    );
    let project = Project::empty().with("graph.toml", graph);
    let cache = project.path("cache");
    project.with_env("OSIER_CACHE_DIR", cache.to_str().unwrap()).with_env("DOCKER_CONFIG", "docker")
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

fn address(server: &Server) -> &str {
    server.url().trim_start_matches("http://")
}

/// Has `docker login` use a credential helper that is this shell script.
fn with_helper(project: Project, script: &str) -> Project {
    use std::os::unix::fs::PermissionsExt as _;
    project.write("docker/config.json", r#"{"credsStore": "test"}"#);
    project.write("docker-credential-test", format!("#!/bin/sh\nread -r server\n{script}"));
    fs::set_permissions(project.path("docker-credential-test"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", project.root().display(), std::env::var("PATH").unwrap());
    project.with_env("PATH", &path)
}

#[test]
fn a_credential_helper_that_fails_is_reported() {
    let registry = Registry::start();
    registry.push(component(1));
    let project = || using(&registry.reference("latest"));
    let locked = with_helper(project(), r#"echo "the keychain is locked for $server" >&2; exit 1"#);
    locked.run("{}").refused("graph", &["docker-credential-test", "the keychain is locked", &registry.address]);
    let missing = project().with("docker/config.json", r#"{"credsStore": "not-installed"}"#);
    missing.run("{}").refused("graph", &["credsStore", "PATH"]);
    project().with("docker/config.json", "{").run("{}").refused("graph", &["config.json"]);

    let logged_out = with_helper(project(), "echo 'credentials not found in native keychain'; exit 1");
    assert_eq!(logged_out.run("{}").done()["n"], 1);
}

/// Sends requests with the right token on to `registry`, and the rest to get a token from `tokens`.
fn gateway(registry: &Registry, tokens: &Server) -> Server {
    let challenge = format!(r#"Bearer realm="{}/token",service="nodes""#, tokens.url());
    let target = format!("http://{}", registry.address);
    Server::new(move |request| match request.header("authorization") {
        Some("Bearer access") => Reply::status(307, "").header("location", &format!("{target}{}", request.path)),
        _ => Reply::status(401, "").header("www-authenticate", &challenge),
    })
}

#[test]
fn a_password_or_an_identity_token_is_exchanged_for_an_access_token() {
    let registry = Registry::start();
    registry.push(component(1));
    let tokens = Server::new(|request: &Request| {
        if request.header("authorization") == Some("Basic YWRhOnNlY3JldA==") {
            Reply::ok(json!({"token": "access"}))
        } else if request.body.contains("grant_type=refresh_token") && request.body.contains("refresh_token=secret") {
            Reply::ok(json!({"access_token": "access"}))
        } else {
            Reply::status(401, "who are you?")
        }
    });
    let gateway = gateway(&registry, &tokens);
    let project = || using(&format!("{}/nodes/n:latest", address(&gateway)));
    for user in ["ada", "<token>"] {
        let helper = format!("echo '{}'", json!({"Username": user, "Secret": "secret"}));
        assert_eq!(with_helper(project(), &helper).run("{}").done()["n"], 1, "{user}");
    }
    assert_eq!(tokens.requests()[0].path, "/token?scope=repository%3Anodes%2Fn%3Apull&service=nodes");
    project().run("{}").refused("graph", &["401", "who are you?", "docker login"]);
}

#[test]
fn all_that_a_registry_sends_is_held_to_a_limit() {
    let large = || " ".repeat(5 << 20);
    let tokens = Server::new(move |_| Reply::ok(large()));
    let challenge = format!(r#"Bearer realm="{}""#, tokens.url());
    let manifest = |size: u64| {
        let layer = json!({"mediaType": "application/wasm", "digest": format!("sha256:{:064}", 0), "size": size});
        Reply::ok(json!({"schemaVersion": 2, "layers": [layer]}))
    };
    let registry = Server::new(move |request| match request.path.rsplit('/').next().unwrap() {
        "token" => Reply::status(401, "").header("www-authenticate", &challenge),
        "error" => Reply::status(500, "x".repeat(5 << 20)),
        "huge-layer" => manifest(1 << 30),
        "lying-layer" => manifest(10),
        _ => Reply::ok(large()),
    });
    for (tag, words) in [
        ("manifest", ["the manifest", "size limit"]),
        ("token", ["the token", "size limit"]),
        ("error", ["500", "the rest is left out"]),
        ("huge-layer", ["256 MiB", "size limit"]),
        ("lying-layer", ["the layer", "size limit of 10 bytes"]),
    ] {
        using(&format!("{}/n:{tag}", address(&registry))).run("{}").refused("graph", &words);
    }
}
