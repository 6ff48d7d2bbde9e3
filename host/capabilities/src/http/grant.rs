//! Which of a node's HTTP grants, if any, covers a URL.

use http::{HeaderMap, HeaderName, HeaderValue};
use osier_graph::{Failure, FailureKind, HttpGrant};
use osier_sandbox::text::clip;
use percent_encoding::percent_decode;
use url::{Host, Url};

use crate::network::Reach;
use crate::secrets::{Secrets, expand};

/// A header with one of these in its name is a secret even if the graph file gives its value literally.
const SECRET_NAMES: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];
/// How many layers of percent-encoding are looked through.
const DECODINGS: usize = 3;

pub struct HttpPermit {
    pub headers: HeaderMap,
    pub secrets: Secrets,
    pub reach: Reach,
    pub idempotent: bool,
}

/// Applies the most specific grant that covers `url`.
pub fn authorize(grants: &[HttpGrant], url: &Url) -> Result<HttpPermit, Failure> {
    // A grant whose URL does not expand covers nothing, and `denial` says why.
    let bases = grants.iter().rev().filter_map(|grant| Some((grant, base(grant).ok()?)));
    let covering = bases.filter(|(_, base)| covers(base, url));
    let (grant, base) = covering.max_by_key(|(_, base)| prefix(base).len()).ok_or_else(|| denial(grants, url))?;
    // A grant that names an IP address or `localhost` is an explicit choice of that destination.
    let names_domain = matches!(base.host(), Some(Host::Domain(name)) if name != "localhost");
    Ok(HttpPermit {
        headers: headers(grant)?,
        secrets: secrets(grants),
        reach: if grant.private || !names_domain { Reach::Any } else { Reach::Public },
        idempotent: grant.idempotent,
    })
}

fn base(grant: &HttpGrant) -> Result<Url, String> {
    Url::parse(&expand(&grant.url).map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

/// Parsing has already resolved `.` and `..`, encoded or not, and the URL is sent as it was parsed.
fn covers(base: &Url, url: &Url) -> bool {
    let prefix = prefix(base);
    let path = segments(url);
    base.origin() == url.origin()
        && path.starts_with(&prefix)
        && (prefix.is_empty() || !path[prefix.len()..].iter().any(|segment| may_climb(segment)))
}

fn segments(url: &Url) -> Vec<Vec<u8>> {
    url.path_segments().into_iter().flatten().map(|segment| percent_decode(segment.as_bytes()).collect()).collect()
}

fn prefix(base: &Url) -> Vec<Vec<u8>> {
    let mut segments = segments(base);
    segments.pop_if(|last| last.is_empty());
    segments
}

/// Whether a server that decodes again, splits at an encoded slash or drops `;parameters` would find `..`.
fn may_climb(segment: &[u8]) -> bool {
    let decode = |bytes: &[u8]| percent_decode(bytes).collect::<Vec<u8>>();
    let mut decoded = segment.to_vec();
    for _ in 0..DECODINGS {
        decoded = decode(&decoded);
    }
    decode(&decoded) != decoded
        || decoded.split(|byte| b"/\\;?#\0".contains(byte)).any(|part| part.trim_ascii() == b"..")
}

fn headers(grant: &HttpGrant) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    for (name, template) in &grant.headers {
        let failed = |why: String| {
            FailureKind::Node.because(format_args!("header `{name}` of the grant {}: {why}", grant.url.0))
        };
        let value = expand(template).map_err(|error| failed(error.to_string()))?;
        let mut value = HeaderValue::from_str(value.trim()).map_err(|error| failed(error.to_string()))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|error| failed(error.to_string()))?, value);
    }
    Ok(headers)
}

/// The secrets of all the grants, because a server may echo at one path what it was sent at another.
fn secrets(grants: &[HttpGrant]) -> Secrets {
    let mut secrets = Secrets::default();
    for (name, template) in grants.iter().flat_map(|grant| &grant.headers) {
        secrets.add_variables(template);
        if SECRET_NAMES.iter().any(|part| name.to_ascii_lowercase().contains(part)) {
            // The last word leaves out a scheme, such as `Bearer`.
            secrets.add(expand(template).unwrap_or_default().split_whitespace().last().unwrap_or_default());
        }
    }
    secrets
}

fn denial(grants: &[HttpGrant], url: &Url) -> Failure {
    let describe = |grant: &HttpGrant| match base(grant) {
        Ok(_) => grant.url.0.clone(),
        Err(why) => format!("{} ({why})", grant.url.0),
    };
    let granted = match grants {
        [] => "nothing".to_owned(),
        _ => grants.iter().map(describe).collect::<Vec<_>>().join(", "),
    };
    let url = clip(url.as_str(), 200);
    FailureKind::Denied.because(format_args!("the URL {url} is not granted: `allow.http` has {granted}"))
}

#[cfg(test)]
mod tests {
    use osier_graph::Template;
    use proptest::prelude::*;

    use super::*;

    fn grant(url: &str) -> HttpGrant {
        HttpGrant { url: Template(url.into()), headers: Default::default(), private: false, idempotent: false }
    }

    fn check(grants: &[HttpGrant], url: &str) -> Result<HttpPermit, Failure> {
        authorize(grants, &Url::parse(url).unwrap())
    }

    #[test]
    fn a_grant_covers_its_origin_and_whole_segments() {
        let grants = [grant("https://api.example.com/v1/")];
        for path in ["/v1", "/v1/", "/v1/a?next=../..", "/%761/a", "/x/../v1/a", "/v1/group%2Fproject", "/v1/a..b"] {
            assert!(check(&grants, &format!("https://API.example.com:443{path}")).is_ok(), "{path}");
        }
        let paths = [
            "/",
            "/v10",
            "/V1",
            "//v1",
            "/v1%2Fa",
            "/v1/../a",
            "/v1/%2e%2E/a",
            "/v1\\..\\a",
            "/v1/..%2Fa",
            "/v1/..%5ca",
            "/v1/%252e%252e/a",
            "/v1/..;/a",
            "/v1/%252525252e",
            "/?/v1",
        ];
        let origins = [
            "http://api.example.com",
            "https://api.example.com:8443",
            "https://api.example.com.test",
            "https://example.com",
        ];
        let urls = paths.map(|path| format!("https://api.example.com{path}"));
        for url in urls.into_iter().chain(origins.map(|origin| format!("{origin}/v1"))) {
            assert_eq!(check(&grants, &url).err().map(|failure| failure.kind), Some(FailureKind::Denied), "{url}");
        }
    }

    #[test]
    fn only_a_grant_that_says_so_reaches_private_addresses() {
        let reach = |grant: HttpGrant| check(std::slice::from_ref(&grant), &grant.url.0).unwrap().reach;
        assert_eq!(reach(grant("http://example.com")), Reach::Public);
        assert_eq!(reach(grant("http://localhost.example.com")), Reach::Public);
        assert_eq!(reach(HttpGrant { private: true, ..grant("http://example.com") }), Reach::Any);
        assert_eq!(reach(grant("http://localhost:1")), Reach::Any);
        assert_eq!(reach(grant("http://[::1]:1")), Reach::Any);
    }

    #[test]
    fn the_most_specific_grant_applies() {
        let grants = [HttpGrant { idempotent: true, ..grant("http://example.com/a") }, grant("http://example.com")];
        assert!(check(&grants, "http://example.com/a/b").unwrap().idempotent);
        assert!(!check(&grants, "http://example.com/b").unwrap().idempotent);
    }

    #[test]
    fn an_unset_variable_is_named() {
        let failure = check(&[grant("${OSIER_UNSET_URL}")], "http://example.com").err().unwrap();
        assert!(failure.message.ends_with("(the environment variable `OSIER_UNSET_URL` is not set)"), "{failure}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_covered_path_stays_inside_when_a_server_decodes_it(path in r"(/|/v1|\.|\.\.|%2e|%2f|%5c|\\|a){0,12}") {
            let url = Url::parse(&format!("http://example.com/v1/{path}")).unwrap();
            if authorize(&[grant("http://example.com/v1")], &url).is_ok() {
                let decoded = percent_decode(url.as_str().as_bytes()).decode_utf8_lossy();
                let served = Url::parse(&decoded).unwrap();
                prop_assert_eq!(served.path_segments().unwrap().next(), Some("v1"));
            }
        }
    }
}
