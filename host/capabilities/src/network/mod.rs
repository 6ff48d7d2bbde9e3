//! Sends HTTP requests: no redirects, no hidden retries, and only to addresses that were checked.

mod address;
mod body;
mod error;
mod proxy;
mod zstd;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use hyper_util::client::proxy::matcher::Intercept;
use osier_sandbox::capability::wasi_http::{HttpErrorCode, HttpTimeouts};
use parking_lot::Mutex;
use reqwest::{Client, Request, Response};
use tokio::sync::OnceCell;
use tower::BoxError;
use tower::util::MapFutureLayer;

pub use self::address::is_public;
use self::address::{PublicOnly, resolve_public};
pub use self::body::{BodyError, BodyLimit, ResponseBody};
pub use self::error::NetworkError;
use self::proxy::Proxies;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than servers commonly allow, because a request that is sent just as the server closes an idle
/// connection has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Which addresses a name may resolve to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Public,
    /// Private and loopback addresses too.
    Any,
}

/// HTTP clients, each made on first use. A connection that was checked for one reach never serves another.
#[derive(Default)]
pub struct Network {
    proxies: OnceLock<Result<Proxies, String>>,
    direct_public: ClientPair,
    direct_any: ClientPair,
    proxied: ClientPair,
}

/// One client for each scheme, so that plain HTTP does not pay for loading the TLS roots.
#[derive(Default)]
struct ClientPair {
    http: OnceCell<Client>,
    https: OnceCell<Client>,
}

/// Lets the shared client's connector see the timeout of the request that it is connecting for.
#[derive(Clone)]
struct RequestClock {
    connect_timeout: Duration,
    /// When the wait for the response began. `None` while a connection is being made.
    waiting_since: Arc<Mutex<Option<Instant>>>,
}

tokio::task_local! {
    static REQUEST_CLOCK: RequestClock;
}

impl Network {
    /// Sends `request`, through a proxy if the environment names one, and waits for the response's head.
    pub async fn send(&self, request: Request, reach: Reach, timeouts: HttpTimeouts) -> Result<Response, NetworkError> {
        let proxies = self.proxies.get_or_init(|| Proxies::new(|name| std::env::var(name).ok()));
        let proxies = proxies.as_ref().map_err(NetworkError::configuration)?;
        let proxy = proxies.for_url(request.url()).map_err(NetworkError::configuration)?;
        self.send_via(proxy, request, reach, timeouts).await
    }

    async fn send_via(
        &self,
        proxy: Option<Intercept>,
        mut request: Request,
        reach: Reach,
        timeouts: HttpTimeouts,
    ) -> Result<Response, NetworkError> {
        if proxy.is_some() {
            // The proxy will resolve the name, so the client's resolver never sees it. Check it here.
            if reach == Reach::Public
                && let Some(name) = request.url().domain()
            {
                resolve_public(name).await.map_err(|error| NetworkError::unchecked_name(name, &*error))?;
            }
            // Only the operator's settings may choose the identity that the proxy sees.
            request.headers_mut().remove(PROXY_AUTHORIZATION);
        }
        let client = self.client(proxy, reach, request.url().scheme() == "https").await?;
        let waiting_since = Arc::new(Mutex::new(Some(Instant::now())));
        let connect_timeout = timeouts.connect.unwrap_or(CONNECT_TIMEOUT);
        let clock = RequestClock { connect_timeout, waiting_since: waiting_since.clone() };
        let mut response = std::pin::pin!(REQUEST_CLOCK.scope(clock, async { client.execute(request).await }));
        let Some(limit) = timeouts.first_byte else { return Ok(response.await?) };
        let mut remaining = limit;
        loop {
            if let Ok(result) = tokio::time::timeout(remaining.max(Duration::from_millis(1)), &mut response).await {
                return Ok(result?);
            }
            // Time spent connecting does not count against this limit.
            let Some(since) = *waiting_since.lock() else { continue };
            remaining = limit.saturating_sub(since.elapsed());
            if remaining.is_zero() {
                return Err(NetworkError::timeout(HttpErrorCode::ResponseTimeout, limit));
            }
        }
    }

    async fn client(&self, proxy: Option<Intercept>, reach: Reach, is_https: bool) -> Result<&Client, NetworkError> {
        let pair = match (&proxy, reach) {
            (Some(_), _) => &self.proxied,
            (None, Reach::Public) => &self.direct_public,
            (None, Reach::Any) => &self.direct_any,
        };
        let cell = if is_https { &pair.https } else { &pair.http };
        cell.get_or_try_init(|| async {
            match tokio::task::spawn_blocking(move || build_client(proxy, reach, is_https)).await {
                Ok(built) => Ok(built?),
                Err(error) => Err(NetworkError::configuration(error)),
            }
        })
        .await
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
fn build_client(proxy: Option<Intercept>, reach: Reach, is_https: bool) -> reqwest::Result<Client> {
    // This fails only if the program has already chosen a provider, which is then used.
    _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("osier/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .connector_layer(MapFutureLayer::new(limit_connect_time))
        .pool_idle_timeout(IDLE_TIMEOUT);
    let mut needs_tls = is_https;
    if let Some(proxy) = proxy {
        needs_tls |= proxy.uri().scheme_str() == Some("https");
        let mut setting = reqwest::Proxy::all(proxy.uri().to_string())?;
        if let Some(credentials) = proxy.basic_auth() {
            setting = setting.custom_http_auth(credentials.clone());
        }
        builder = builder.proxy(setting);
    } else if reach == Reach::Public {
        builder = builder.dns_resolver(PublicOnly);
    }
    if !needs_tls {
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

fn limit_connect_time<T: 'static>(
    connecting: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> BoxFuture<'static, Result<T, BoxError>> {
    let clock = REQUEST_CLOCK
        .try_get()
        .unwrap_or_else(|_| RequestClock { connect_timeout: CONNECT_TIMEOUT, waiting_since: Arc::default() });
    Box::pin(async move {
        *clock.waiting_since.lock() = None;
        let connected = tokio::time::timeout(clock.connect_timeout, connecting).await;
        *clock.waiting_since.lock() = Some(Instant::now());
        let why = format!("no connection was made within {:?}", clock.connect_timeout);
        connected.map_err(|_| std::io::Error::new(std::io::ErrorKind::TimedOut, why))?
    })
}

#[cfg(test)]
mod tests {
    use http::Method;

    use super::*;

    #[tokio::test]
    async fn a_name_for_loopback_is_not_dialled() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let address = server.local_addr().unwrap();
        let proxies = Proxies::new(|name| (name == "HTTP_PROXY").then(|| address.to_string())).unwrap();
        let proxy = proxies.for_url(&"http://example.com".parse().unwrap()).unwrap();
        assert!(proxy.is_some());
        for proxy in [None, proxy] {
            let request = Request::new(Method::GET, format!("http://localhost:{}", address.port()).parse().unwrap());
            let sent = Network::default().send_via(proxy, request, Reach::Public, HttpTimeouts::default()).await;
            assert!(sent.unwrap_err().is_denied);
            assert!(server.accept().is_err());
        }
    }
}
