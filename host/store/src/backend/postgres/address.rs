//! Turning connection parameters into the settings for each host.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use osier_graph::{Failure, FailureKind};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, SslMode, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::{Environment, Parameters};
use super::passfile::PasswordFile;
use super::tls;

const DEFAULT_PORT: u16 = 5432;
/// Where a server's Unix socket is looked for, if no host is named.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const NEEDS_SESSION_MODE: &str = "is behind a pooler in transaction or statement mode, which would lose \
    Osier's session locks; connect to the database itself, or use session mode";

/// Where a database is, and how to connect to it.
pub(super) struct Address {
    /// How messages name the store. It has no user or password.
    pub name: String,
    pub hosts: Vec<HostConfig>,
    pub target: Target,
    pub is_shuffled: bool,
    /// For connecting to one host, from the name lookup to the end of authentication.
    pub timeout: Duration,
    pub tls: MakeRustlsConnect,
}

pub(super) struct HostConfig {
    /// `host:port`.
    pub name: String,
    pub config: Config,
}

/// The kind of server that `target_session_attrs` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// One item of the lists `host`, `hostaddr` and `port`.
struct ServerAddress {
    /// A name, an address, or the folder of a Unix socket.
    host: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Address {
    pub fn parse(url: &str, environment: Environment<'_>) -> Result<Self, Failure> {
        let parameters = Parameters::gather(url, environment)?;
        let endpoints = endpoints(&parameters)?;
        let ssl_mode = ssl_mode(&parameters, &endpoints)?;
        let shared = shared_config(&parameters)?;
        let user = shared.get_user().unwrap_or_default();
        let database = shared.get_dbname().unwrap_or_default();
        let passwords = match parameters.file("passfile", ".pgpass") {
            Some(file) if parameters.text("password").is_none() => PasswordFile::read(&file),
            _ => PasswordFile::default(),
        };

        let mut hosts = Vec::new();
        for endpoint in &endpoints {
            let mut config = shared.clone();
            config.host(&endpoint.host).port(endpoint.port);
            if let Some(address) = endpoint.address {
                config.hostaddr(address);
            }
            config.ssl_mode(if endpoint.is_socket() { SslMode::Disable } else { ssl_mode });
            let host = if SOCKET_FOLDERS.contains(&endpoint.host.as_str()) { "localhost" } else { &endpoint.host };
            if let Some(password) = passwords.find([host, &endpoint.port.to_string(), database, user]) {
                config.password(password);
            }
            hosts.push(HostConfig { name: format!("{}:{}", endpoint.host, endpoint.port), config });
        }

        let name = format!("postgres://{}/{database}", hosts[0].name);
        if parameters.choice("pgbouncer", &[("true", true), ("false", false)])? == Some(true) {
            return Err(FailureKind::Store.because(format!("the store {name} {NEEDS_SESSION_MODE}")));
        }
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        let uses_tls = hosts.iter().any(|host| host.config.get_ssl_mode() != SslMode::Disable);
        Ok(Self {
            name,
            hosts,
            target: parameters.choice("target_session_attrs", &targets)?.unwrap_or(Target::Any),
            is_shuffled: shared.get_load_balance_hosts() == LoadBalanceHosts::Random,
            timeout: duration(&parameters, "connect_timeout", Duration::from_secs)?.unwrap_or(CONNECT_TIMEOUT),
            tls: tls::connector(&parameters, uses_tls)?,
        })
    }
}

impl ServerAddress {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }

    fn is_on_this_machine(&self) -> bool {
        match self.address.or_else(|| self.host.parse().ok()) {
            Some(address) => address.is_loopback(),
            None => self.is_socket() || self.host == "localhost",
        }
    }
}

/// There is always at least one.
fn endpoints(parameters: &Parameters) -> Result<Vec<ServerAddress>, Failure> {
    let hosts = parameters.list("host");
    let addresses = parameters.list("hostaddr");
    let ports = parameters.list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(parameters.invalid("hostaddr", "must have an address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(parameters.invalid("port", "must have one port, or one for each host"));
    }

    let mut endpoints = Vec::new();
    for index in 0..count {
        let address: Option<IpAddr> = match addresses.get(index) {
            None | Some(&"") => None,
            Some(text) => Some(text.parse().map_err(|_| parameters.invalid("hostaddr", "must be an IP address"))?),
        };
        let port = match ports.get(index).or(ports.first()) {
            None | Some(&"") => DEFAULT_PORT,
            Some(text) => text.parse().map_err(|_| parameters.invalid("port", "must be a number up to 65535"))?,
        };
        let host = match (hosts.get(index), address) {
            (Some(host), _) if !host.is_empty() => (*host).to_owned(),
            (_, Some(address)) => address.to_string(),
            (_, None) => default_socket_folder(port).to_owned(),
        };
        endpoints.push(ServerAddress { host, address, port });
    }
    Ok(endpoints)
}

fn default_socket_folder(port: u16) -> &'static str {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or(SOCKET_FOLDERS[0])
}

/// By default TLS is required, unless the connection stays on this machine and the URL names no certificate.
fn ssl_mode(parameters: &Parameters, endpoints: &[ServerAddress]) -> Result<SslMode, Failure> {
    let modes = [
        ("verify-full", SslMode::Require),
        ("verify-ca", SslMode::Require),
        ("require", SslMode::Require),
        ("prefer", SslMode::Prefer),
        ("allow", SslMode::Prefer),
        ("disable", SslMode::Disable),
    ];
    if let Some(mode) = parameters.choice("sslmode", &modes)? {
        return Ok(mode);
    }
    let names_certificate = ["sslrootcert", "sslcert", "sslkey"].iter().any(|name| parameters.is_in_url(name));
    let is_local = endpoints.iter().all(ServerAddress::is_on_this_machine);
    Ok(if is_local && !names_certificate { SslMode::Disable } else { SslMode::Require })
}

/// The settings that are the same for every host.
fn shared_config(parameters: &Parameters) -> Result<Config, Failure> {
    let mut config = Config::new();
    let user = match parameters.text("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|error| parameters.invalid("user", &format!("is needed: {error}")))?,
    };
    config.dbname(parameters.text("dbname").unwrap_or(&user)).user(user);
    if let Some(password) = parameters.text("password") {
        config.password(password);
    }
    if let Some(options) = parameters.text("options") {
        config.options(options);
    }
    let application = parameters.text("application_name").or(parameters.text("fallback_application_name"));
    config.application_name(application.unwrap_or("osier"));

    let bindings = [
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
        ("disable", ChannelBinding::Disable),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    if let Some(negotiation) = parameters.choice("sslnegotiation", &negotiations)? {
        config.ssl_negotiation(negotiation);
    }
    let balancings = [("disable", LoadBalanceHosts::Disable), ("random", LoadBalanceHosts::Random)];
    if let Some(balancing) = parameters.choice("load_balance_hosts", &balancings)? {
        config.load_balance_hosts(balancing);
    }
    // GSSAPI is never used, so it cannot be required.
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;

    // With these defaults, a server that has vanished is noticed in 25 seconds, and not in the system's two hours.
    let idle = duration(parameters, "keepalives_idle", Duration::from_secs)?;
    let interval = duration(parameters, "keepalives_interval", Duration::from_secs)?;
    let count = parameters.number("keepalives_count")?.filter(|count: &u32| *count > 0);
    let user_timeout = duration(parameters, "tcp_user_timeout", Duration::from_millis)?;
    config.keepalives(parameters.number::<i64>("keepalives")? != Some(0));
    config.keepalives_idle(idle.unwrap_or(Duration::from_secs(10)));
    config.keepalives_interval(interval.unwrap_or(Duration::from_secs(5)));
    config.keepalives_retries(count.unwrap_or(3));
    config.tcp_user_timeout(user_timeout.unwrap_or(Duration::from_secs(25)));
    Ok(config)
}

/// Zero or less stands for the default.
fn duration(parameters: &Parameters, name: &str, unit: fn(u64) -> Duration) -> Result<Option<Duration>, Failure> {
    match parameters.number::<i32>(name)? {
        Some(count) if count > 0 => Ok(Some(unit(count as u64))),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests;
