//! Which proxy, if any, a request goes through.

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use url::{Host, Url};

/// The settings in `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, in upper or lower case.
pub struct Proxies(Matcher);

impl Proxies {
    /// A malformed setting is an error, since ignoring it would send requests around the proxy.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let setting = |name: &str| {
            let mut values = [variable(name), variable(&name.to_lowercase())].into_iter().flatten();
            values.find(|value| !value.trim().is_empty()).unwrap_or_default().trim().to_owned()
        };
        // The error does not quote the value, which may hold a password.
        let malformed = |name| format!("`{name}` is not a proxy URL such as http://proxy.example.com:3128");
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            Matcher::builder().all(setting(name)).build_strict().map_err(|_| malformed(name))?;
        }
        let builder = Matcher::builder().http(setting("HTTP_PROXY")).https(setting("HTTPS_PROXY"));
        Ok(Self(builder.all(setting("ALL_PROXY")).no(setting("NO_PROXY")).build_lossy()))
    }

    pub fn for_url(&self, url: &Url) -> Result<Option<Intercept>, String> {
        if is_this_machine(url) {
            return Ok(None);
        }
        let origin = url.origin().ascii_serialization();
        let origin = origin.parse().map_err(|error| format!("the host of {origin} is not valid: {error}"))?;
        let Some(proxy) = self.0.intercept(&origin) else { return Ok(None) };
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            let advice = "name an HTTP proxy in `HTTP_PROXY` and `HTTPS_PROXY`, or add the host to `NO_PROXY`";
            return Err(format!("the proxy {} uses SOCKS, which Osier does not support; {advice}", proxy.uri()));
        }
        Ok(Some(proxy))
    }
}

/// Such a URL never goes through a proxy, where it would mean the proxy's machine instead.
fn is_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(variables: &[(&str, &str)], url: &str) -> Result<Option<String>, String> {
        let variable =
            |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        let proxy = Proxies::new(variable)?.for_url(&url.parse().unwrap())?;
        Ok(proxy.map(|proxy| proxy.uri().host().unwrap().to_owned()))
    }

    #[test]
    fn the_scheme_and_the_host_choose_the_proxy() {
        let variables = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "secure:1"),
            ("ALL_PROXY", "http://all:1"),
            ("NO_PROXY", ".corp, 10.0.0.0/8"),
        ];
        let cases = [
            ("https://example.com", Some("secure")),
            ("http://example.com", Some("all")),
            ("http://localhost.example.com", Some("all")),
            ("https://wiki.corp", None),
            ("http://10.1.2.3", None),
            ("http://localhost:11434", None),
            ("http://127.0.0.1:11434", None),
            ("http://0.0.0.0:11434", None),
            ("http://[::1]:11434", None),
        ];
        for (url, expected) in cases {
            assert_eq!(proxy_for(&variables, url).unwrap().as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn an_unusable_proxy_is_an_error_that_shows_no_password() {
        for (setting, expected) in
            [("ftp://ada:hunter2@proxy", "`ALL_PROXY` is not"), ("socks5://ada:hunter2@proxy", "SOCKS")]
        {
            let error = proxy_for(&[("ALL_PROXY", setting)], "https://example.com").unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
