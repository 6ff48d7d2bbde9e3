//! Which of a node's HTTP grants, if any, covers a URL.

use http::{HeaderMap, HeaderName, HeaderValue};
use osier_graph::{Failure, FailureKind, Grants, HostVariables, HttpGrant, Template, Wildcard, placeholder};
use osier_sandbox::text::clip;
use percent_encoding::percent_decode;
use url::{Host, Url};

use super::placeholders::Placeholders;
use crate::network::{Reach, is_public};
use crate::secrets::{Secrets, is_secret_header};

/// How many layers of percent-encoding are looked through.
const DECODINGS: usize = 3;

pub struct HttpPermit {
    pub headers: HeaderMap,
    pub secrets: Secrets,
    pub reach: Reach,
    pub idempotent: bool,
    pub placeholders: Placeholders,
}

/// Orders the grants that cover a URL: an exact origin, then the longest domain, then the longest path.
type Specificity = (usize, usize);

/// Applies the most specific grant that covers `url`.
pub fn authorize(grants: &Grants, url: &Url) -> Result<HttpPermit, Failure> {
    let variables = &grants.host_variables;
    let grant = most_specific(&grants.http, variables, url).ok_or_else(|| denial(grants, url))?;
    let pinned = match &grants.pinned_http {
        None => grant,
        Some(pinned) => most_specific(pinned, variables, url).ok_or_else(|| {
            let url = clip(url.as_str(), 200);
            FailureKind::Denied
                .because(format_args!("the URL {url} is not granted: it was not when this task began"))
                .under("allow.http")
        })?,
    };
    // A grant that names an IP address or `localhost` is an explicit choice of that destination.
    let is_address = !matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
    let may_be_private = |grant: &HttpGrant| grant.private || (is_address && grant.wildcard().is_none());
    Ok(HttpPermit {
        headers: headers(grant, variables)?,
        secrets: secrets(grants),
        reach: if may_be_private(grant) && may_be_private(pinned) { Reach::Any } else { Reach::Public },
        idempotent: grant.idempotent && pinned.idempotent,
        placeholders: Placeholders::of(grant, variables),
    })
}

/// Whether some grant covers `url`.
pub fn is_granted(grants: &Grants, url: &Url) -> bool {
    let covers = |http| most_specific(http, &grants.host_variables, url).is_some();
    covers(&grants.http) && grants.pinned_http.as_deref().is_none_or(covers)
}

/// Whether the grant that applies to `url` has `safe`.
pub fn is_safe(grants: &Grants, url: &Url) -> bool {
    grants.http.iter().any(|grant| grant.safe)
        && most_specific(&grants.http, &grants.host_variables, url).is_some_and(|grant| grant.safe)
}

fn most_specific<'a>(grants: &'a [HttpGrant], variables: &HostVariables, url: &Url) -> Option<&'a HttpGrant> {
    let covering = grants.iter().rev().filter_map(|grant| Some((grant, specificity(grant, variables, url)?)));
    covering.max_by_key(|(_, specificity)| *specificity).map(|(grant, _)| grant)
}

/// `None` if `grant` does not cover `url`. One whose URL does not expand covers nothing, and `denial` says why.
fn specificity(grant: &HttpGrant, variables: &HostVariables, url: &Url) -> Option<Specificity> {
    match grant.wildcard() {
        None => {
            let base = parse(&grant.url, variables).ok()?;
            covers(&base, url).then(|| (usize::MAX, prefix(&base).len()))
        }
        Some(Wildcard::Subdomains(template)) => {
            let mut base = parse(&template, variables).ok()?;
            let domain = format!(".{}", base.domain()?);
            base.set_host(url.domain().filter(|name| name.ends_with(&domain))).ok()?;
            covers(&base, url).then(|| (domain.len(), prefix(&base).len()))
        }
        // A name is checked when it is resolved. An address is never resolved, and so is checked here.
        Some(Wildcard::AnyUrl) => {
            let may_be_public = match url.host()? {
                Host::Domain(_) => true,
                Host::Ipv4(address) => is_public(address.into()),
                Host::Ipv6(address) => is_public(address.into()),
            };
            (may_be_public && matches!(url.scheme(), "http" | "https")).then_some((0, 0))
        }
    }
}

fn parse(template: &Template, variables: &HostVariables) -> Result<Url, String> {
    Url::parse(&variables.expand(template).map_err(|error| error.to_string())?).map_err(|error| error.to_string())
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

fn headers(grant: &HttpGrant, variables: &HostVariables) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    for (name, template) in &grant.headers {
        let failed = |why: String| {
            FailureKind::Node.because(format_args!("header `{name}` of the grant {}: {why}", grant.url.0))
        };
        let value = variables.expand(template).map_err(|error| failed(error.to_string()))?;
        let mut value = HeaderValue::from_str(value.trim()).map_err(|error| failed(error.to_string()))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|error| failed(error.to_string()))?, value);
    }
    Ok(headers)
}

/// The secrets of all the grants, because a server may echo at one path what it was sent at another.
fn secrets(grants: &Grants) -> Secrets {
    let variables = &grants.host_variables;
    let mut secrets = Secrets::default();
    for grant in &grants.http {
        let in_headers = grant.headers.values().flat_map(Template::variables).map(|(name, _)| name);
        // With its placeholder, a link to the next page or a redirect that has the secret in its query still works.
        for name in &grant.secrets {
            secrets.add_as(&variables.get(name).unwrap_or_default(), &placeholder(name));
        }
        for name in in_headers {
            secrets.add(&variables.get(name).unwrap_or_default());
        }
        for (name, template) in &grant.headers {
            if is_secret_header(name) {
                // The last word leaves out a scheme, such as `Bearer`.
                secrets
                    .add(variables.expand(template).unwrap_or_default().split_whitespace().last().unwrap_or_default());
            }
        }
    }
    secrets
}

fn denial(grants: &Grants, url: &Url) -> Failure {
    let describe = |grant: &HttpGrant| match (grant.wildcard(), parse(&grant.url, &grants.host_variables)) {
        (Some(_), _) => format!("{} (public addresses only)", grant.url.0),
        (None, Ok(_)) => grant.url.0.clone(),
        (None, Err(why)) => format!("{} ({why})", grant.url.0),
    };
    let granted = match &grants.http[..] {
        [] => "nothing".to_owned(),
        all => all.iter().map(describe).collect::<Vec<_>>().join(", "),
    };
    let models = if grants.models.is_empty() {
        ""
    } else {
        ", and `allow.models` covers only completions and embeddings that name a granted model at its `url`"
    };
    let origin = url.origin().ascii_serialization();
    FailureKind::Denied
        .because(format_args!(
            "the URL {} is not granted: `allow.http` has {granted}{models}. To grant it, add `allow.http = [\"{}\"]`",
            clip(url.as_str(), 200),
            clip(&origin, 200)
        ))
        .under("allow.http")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn grant(url: &str) -> HttpGrant {
        HttpGrant::new(url)
    }

    fn check(grants: &[HttpGrant], url: &str) -> Result<HttpPermit, Failure> {
        authorize(&Grants { http: grants.to_vec(), ..Grants::default() }, &Url::parse(url).unwrap())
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
    fn a_wildcard_covers_only_what_may_be_public() {
        let cases = [
            ("https://*.example.com/v1", "https://a.b.example.com/v1/x https://A.example.com:443/v1", true),
            (
                "https://*.example.com/v1",
                "https://example.com/v1 https://aexample.com/v1 https://a.example.com.test/v1 http://a.example.com/v1 \
                 https://a.example.com:8443/v1 https://a.example.com/v2 https://a.example.com/v1/..%2Fa https://1.1.1.1/v1",
                false,
            ),
            ("*", "http://example.com:81/a https://1.1.1.1 http://[2606:4700::1] http://localhost", true),
            (
                "*",
                "http://127.0.0.1 http://2130706433 http://0x7f.1 http://[::1] http://[::ffff:10.0.0.1] ftp://a.test",
                false,
            ),
        ];
        for (granted, urls, is_covered) in cases {
            for url in urls.split_whitespace() {
                let reach = check(&[grant(granted)], url).ok().map(|permit| permit.reach);
                assert_eq!(reach, is_covered.then_some(Reach::Public), "{granted}: {url}");
            }
        }
    }

    #[test]
    fn a_name_beats_a_wildcard() {
        let marked = |url| HttpGrant { idempotent: true, ..grant(url) };
        let grants = [grant("*"), marked("https://*.example.com"), grant("https://a.example.com")];
        let applies = |url| check(&grants, url).unwrap().idempotent;
        assert_eq!(
            ["https://a.example.com", "https://b.example.com", "https://other.test"].map(applies),
            [false, true, false]
        );
    }

    #[test]
    fn an_unset_variable_is_named() {
        let failure = check(&[grant("${OSIER_UNSET_URL}")], "http://example.com").err().unwrap();
        assert!(failure.message.contains("(the environment variable `OSIER_UNSET_URL` is not set)"), "{failure}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_covered_path_stays_inside_when_a_server_decodes_it(path in r"(/|/v1|\.|\.\.|%2e|%2f|%5c|\\|a){0,12}") {
            let url = Url::parse(&format!("http://example.com/v1/{path}")).unwrap();
            if check(&[grant("http://example.com/v1")], url.as_str()).is_ok() {
                let decoded = percent_decode(url.as_str().as_bytes()).decode_utf8_lossy();
                let served = Url::parse(&decoded).unwrap();
                prop_assert_eq!(served.path_segments().unwrap().next(), Some("v1"));
            }
        }
    }
}
