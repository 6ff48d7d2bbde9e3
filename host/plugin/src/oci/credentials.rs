//! Finds the credentials that `docker login` stored for a registry.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};

use crate::cache::read;
use crate::tool::excerpt;

/// What every credential helper prints when it has nothing for a server.
const NOT_FOUND: &str = "credentials not found in native keychain";

/// `None` if the user has not logged in to `registry`. A config file or helper that fails is an error.
pub fn find(registry: &str) -> Result<Option<DockerCredential>> {
    let Some(path) = config_path().filter(|path| path.exists()) else { return Ok(None) };
    let config = read(&path)?;
    if config.trim_ascii().is_empty() {
        return Ok(None);
    }
    find_in(&config, registry)
        .with_context(|| format!("cannot get the credentials for {registry} from {}", path.display()))
}

fn config_path() -> Option<PathBuf> {
    let folder = match std::env::var_os("DOCKER_CONFIG") {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => dirs::home_dir()?.join(".docker"),
    };
    Some(folder.join("config.json"))
}

fn find_in(config: &[u8], registry: &str) -> Result<Option<DockerCredential>> {
    for key in server_keys(registry) {
        match docker_credential::get_credential_from_reader(config, key) {
            Ok(credential) => return Ok(Some(credential)),
            Err(CredentialRetrievalError::NoCredentialConfigured) => {}
            Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.trim() == NOT_FOUND => {}
            Err(CredentialRetrievalError::HelperFailure { helper, stdout, stderr }) => {
                bail!("`{helper}` failed: {}", excerpt(format!("{}\n{stderr}", stdout.trim()).as_bytes(), 2000))
            }
            Err(CredentialRetrievalError::HelperCommunicationError) => bail!(
                "the credential helper that it names in `credHelpers` or `credsStore` cannot be run; \
                 put `docker-credential-NAME` on the PATH, or remove the setting"
            ),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

/// The keys that a registry's credentials may be stored under. `docker login` files Docker Hub's under a URL.
fn server_keys(registry: &str) -> Vec<&str> {
    match registry {
        "docker.io" | "index.docker.io" | "registry-1.docker.io" => vec!["https://index.docker.io/v1/", registry],
        _ => vec![registry],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_hubs_helper_is_found_under_the_key_that_docker_uses() {
        let config = br#"{"credHelpers": {"https://index.docker.io/v1/": "osier-test-not-installed"}}"#;
        let error = find_in(config, "index.docker.io").unwrap_err();
        assert!(error.to_string().contains("cannot be run"), "{error}");
        assert_eq!(find_in(config, "ghcr.io").unwrap(), None);
    }
}
