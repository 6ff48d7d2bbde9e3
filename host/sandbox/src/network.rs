//! HTTP clients that follow no redirect, use no proxy, and dial only addresses that were checked.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use osier_graph::{Failure, FailureKind};
use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::OnceCell;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Less than servers commonly allow. A request sent as the server hangs up has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Public,
    /// Private and loopback addresses too.
    Any,
}

/// A client for each reach, so that they share no connection, with and without the cost of loading TLS roots.
#[derive(Default)]
pub struct Network([[OnceCell<Client>; 2]; 2]);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` resolves to a private address; if that is meant, add `private = true` to its grant")]
pub struct PrivateAddress(String);

impl Network {
    pub async fn client(&self, url: &Url, reach: Reach) -> Result<&Client, Failure> {
        let tls = url.scheme() == "https";
        let failed = |error: &dyn Error| FailureKind::Node.because(format_args!("cannot set up HTTP: {error}"));
        self.0[reach as usize][usize::from(tls)]
            .get_or_try_init(|| async {
                let built = tokio::task::spawn_blocking(move || build(reach, tls)).await;
                built.map_err(|error| failed(&error))?.map_err(|error| failed(root_cause(&error)))
            })
            .await
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
fn build(reach: Reach, tls: bool) -> reqwest::Result<Client> {
    // Fails only if the program has already chosen a provider.
    _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("osier/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT);
    if reach == Reach::Public {
        builder = builder.dns_resolver(PublicOnly);
    }
    if !tls {
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

/// The client dials what its resolver returns, so a name cannot change between the check and the connection.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !addresses.iter().all(|address| is_public(address.ip())) {
                return Err(PrivateAddress(name.as_str().to_owned()).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// The innermost error, which for a failed request is the one that says something.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_reserved = matches!(
        address.octets(),
        [0 | 224..=255, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [192, 88, 99, _] | [198, 18 | 19, ..]
    );
    !(is_reserved
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let carries_public = |high: u16, low: u16| is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // Mapped, NAT64 and 6to4 addresses each lead to an IPv4 one.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            carries_public(high, low)
        }
        [0x2001, 0..0x200 | 0xdb8, ..] => false,
        [first, ..] => (0x2000..0x3fff).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_globally_routed_addresses_are_public() {
        let public = "1.1.1.1 100.128.0.1 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::";
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.31.0.1 192.0.0.8 192.168.1.1 198.18.0.1 \
                       224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 \
                       2001::1 2001:db8::1 2002:7f00:1:: fd00::1 fe80::1 fec0::1 ff02::1";
        for (addresses, expected) in [(public, true), (private, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[tokio::test]
    async fn a_name_for_loopback_is_not_dialled() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let url = Url::parse(&format!("http://localhost:{}", server.local_addr().unwrap().port())).unwrap();
        let network = Network::default();
        let error = network.client(&url, Reach::Public).await.unwrap().get(url).send().await.unwrap_err();
        assert!(root_cause(&error).is::<PrivateAddress>(), "{error:?}");
        assert!(server.accept().is_err());
    }
}
