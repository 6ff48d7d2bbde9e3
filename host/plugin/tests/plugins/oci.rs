//! Against a real registry on loopback: `docker-registry`, as Debian packages it.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use oci_client::Client;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;
use osier_graph::Digest;
use tokio::process::{Child, Command};

use crate::support::{Folder, mentions};

struct Registry {
    address: String,
    process: Child,
    folder: Folder,
}

impl Registry {
    async fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = format!(
            "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: data }} }}\nhttp: {{ addr: '{address}' }}"
        );
        let folder = Folder::new(&[("config.yml", &config)]);
        let mut command = Command::new("docker-registry");
        command.args(["serve", "config.yml"]).current_dir(folder.path("")).kill_on_drop(true);
        let mut process =
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("docker-registry is installed");
        while TcpStream::connect(&address).is_err() {
            assert_eq!(process.try_wait().unwrap(), None, "the registry has stopped");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Self { address, process, folder }
    }

    /// Pushes a node that returns `n`, and gives its reference and bytes.
    async fn push(&self, n: u32) -> (String, Vec<u8>) {
        self.folder.write("a.js", format!("export default () => ({{ n: {n} }})"));
        let wasm = self.folder.builder.standalone(&self.folder.build("a.js").await.unwrap()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the builder uses")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let client = Client::new(ClientConfig { protocol: ClientProtocol::Http, ..ClientConfig::default() });
        let reference = format!("{}/nodes/n:latest", self.address);
        let layers = [ImageLayer::new(wasm.clone(), "application/wasm".to_owned(), None)];
        let config = Config::new(b"{}".to_vec(), "application/vnd.wasm.config.v0+json".to_owned(), None);
        client.push(&reference.parse().unwrap(), &layers, config, &RegistryAuth::Anonymous, None).await.unwrap();
        (format!("oci://{reference}"), wasm)
    }
}

#[tokio::test]
async fn a_pull_is_pinned_and_then_works_offline() {
    let mut registry = Registry::start().await;
    let (reference, wasm) = registry.push(1).await;
    let folder = Folder::new(&[]);
    folder.returns(&reference, r#"{"n":1}"#).await;
    let lock = fs::read_to_string(folder.path("osier.lock")).unwrap();
    mentions(&lock, &[&Digest::of(wasm).to_string()]);

    registry.push(2).await;
    let empty = tempfile::tempdir().unwrap();
    let cloned = Folder::cached_in(empty.path().to_owned(), &[("osier.lock", &lock)]);
    cloned.returns(&reference, r#"{"n":1}"#).await;
    Folder::new(&[]).returns(&reference, r#"{"n":2}"#).await;
    folder.fails(&reference.replace("latest", "none"), &["cannot pull", ":none"]).await;

    registry.process.kill().await.unwrap();
    cloned.returns(&reference, r#"{"n":1}"#).await;
}

#[tokio::test]
async fn a_layer_with_the_wrong_digest_is_refused() {
    let registry = Registry::start().await;
    let (reference, mut wasm) = registry.push(3).await;
    let hex = Digest::of(&wasm).hex();
    wasm[100] ^= 1;
    registry.folder.write(&format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]), wasm);
    let folder = Folder::new(&[]);
    folder.fails(&reference, &["cannot pull", &hex]).await;
    assert!(!folder.path("osier.lock").exists());
}

#[tokio::test]
async fn a_bad_reference_or_lock_file_is_explained() {
    Folder::new(&[]).fails("oci://Not A Reference", &["a reference looks like"]).await;
    Folder::new(&[("osier.lock", "oci = 1")]).fails("oci://Not A Reference", &["osier.lock", "delete it"]).await;
}
