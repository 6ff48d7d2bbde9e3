//! libpq's [connection parameters](https://www.postgresql.org/docs/current/libpq-connect.html).
//!
//! Each comes from the first of these that has it: the URL, the service file, the environment. No error quotes the
//! URL or a value, since a mistyped URL may have its password anywhere.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use osier_graph::{Failure, FailureKind, suggest};

/// Each parameter that is understood, and the environment variable that stands for it, if there is one.
const PARAMETERS: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    // Prisma's mark for a pooler in transaction mode.
    ("pgbouncer", ""),
    // These have no effect. Text is always UTF-8, nothing is compressed, and GSSAPI is never used.
    ("client_encoding", ""),
    ("sslcompression", ""),
    ("krbsrvname", ""),
    ("gsslib", ""),
    ("gssdelegation", ""),
];

/// These ask for something that is not done here. Ignoring one would make a connection less safe than it seems.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslpassword", ""),
    ("replication", ""),
];

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
pub(super) struct Parameters {
    values: HashMap<&'static str, String>,
    /// The names of those that the URL itself has.
    in_url: Vec<&'static str>,
    home: Option<PathBuf>,
}

impl Parameters {
    pub fn gather(url: &str, environment: Environment<'_>) -> Result<Self, Failure> {
        let variable = |name: &str| if name.is_empty() { None } else { environment(name).filter(|it| !it.is_empty()) };
        let mut parameters = Self { home: variable("HOME").map(PathBuf::from), ..Self::default() };
        parameters.read_url(url)?;
        parameters.in_url = parameters.values.keys().copied().collect();

        if let Some(service) = parameters.values.get("service").cloned().or_else(|| variable("PGSERVICE")) {
            let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| parameters.in_home(".pg_service.conf"));
            let system = variable("PGSYSCONFDIR").map(|folder| Path::new(&folder).join("pg_service.conf"));
            parameters.read_service(&service, own.into_iter().chain(system))?;
        }
        for (name, variable_name) in PARAMETERS {
            if let Some(value) = variable(variable_name) {
                parameters.values.entry(name).or_insert(value);
            }
        }
        if let Some((_, name)) = UNSUPPORTED.iter().find(|(_, name)| variable(name).is_some()) {
            return Err(FailureKind::Input.because(format!("{name} is set, and Osier does not support it")));
        }
        Ok(parameters)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The items of a parameter that has one for each host. An empty item stands for the default.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.text(name).map(|list| list.split(',').collect()).unwrap_or_default()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let Some(text) = self.text(name) else { return Ok(None) };
        text.trim().parse().map(Some).map_err(|_| self.invalid(name, "must be a whole number"))
    }

    /// The meaning of a parameter whose value is one of `choices`.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Failure> {
        let Some(text) = self.text(name) else { return Ok(None) };
        if let Some((_, meaning)) = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text)) {
            return Ok(Some(*meaning));
        }
        let choices: Vec<_> = choices.iter().map(|(choice, _)| format!("`{choice}`")).collect();
        Err(self.invalid(name, &format!("must be one of {}", choices.join(", "))))
    }

    /// The file that a parameter names or, if it names none, `default` in the home folder if that is there.
    pub fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from).or_else(|| self.in_home(default))
    }

    pub fn is_in_url(&self, name: &str) -> bool {
        self.in_url.contains(&name)
    }

    pub fn invalid(&self, name: &str, problem: &str) -> Failure {
        let source = match PARAMETERS.iter().find(|(known, _)| *known == name) {
            Some((_, variable)) if !self.is_in_url(name) && !variable.is_empty() => format!(" (or {variable})"),
            _ => String::new(),
        };
        FailureKind::Input.because(format!("the store's `{name}`{source} {problem}"))
    }

    fn in_home(&self, name: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(name)).filter(|path| path.exists())
    }

    /// Reads `postgres://[user[:password]@][host[:port],...][/dbname][?name=value&...]`.
    fn read_url(&mut self, url: &str) -> Result<(), Failure> {
        let mut rest = strip_scheme(url)?;
        if let Some((credentials, after)) = rest.split_once('@') {
            let is_in_query = credentials.split_once('?').is_some_and(|(_, query)| query.contains('='));
            if !is_in_query {
                let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
                self.set_from_url("user", user)?;
                self.set_from_url("password", password)?;
                rest = after;
            }
        }
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        if address.contains('@') {
            return Err(invalid_url("has more than one `@`; in a user's name or password, write it as `%40`"));
        }
        let (hosts, database) = address.split_once('/').unwrap_or((address, ""));
        self.read_hosts(hosts)?;
        self.set_from_url("dbname", database)?;

        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| invalid_url("has a parameter with no `=`"))?;
            match (name, value) {
                ("ssl", "true") | ("requiressl", "1") => self.set_from_url("sslmode", "require")?,
                ("keepalives_retries", _) => self.set_from_url("keepalives_count", value)?,
                // An `@` here may be the end of a password that has a `?`, in which case the name is part of it.
                _ if query.contains('@') && known(name).is_err() => {
                    return Err(invalid_url("has a parameter that is not known; in a password, write `?` as `%3F`"));
                }
                _ => self.set_from_url(known(name)?, value)?,
            }
        }
        Ok(())
    }

    fn read_hosts(&mut self, list: &str) -> Result<(), Failure> {
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for item in list.split(',') {
            let (host, port) = match item.strip_prefix('[') {
                Some(ipv6) => {
                    let (host, rest) = ipv6.split_once(']').ok_or_else(|| invalid_url("has a `[` with no `]`"))?;
                    (host, rest.strip_prefix(':').unwrap_or(rest))
                }
                None => item.split_once(':').unwrap_or((item, "")),
            };
            hosts.push(host);
            ports.push(port);
        }
        self.set_from_url("host", &hosts.join(","))?;
        if ports.iter().any(|port| !port.is_empty()) {
            self.set_from_url("port", &ports.join(","))?;
        }
        Ok(())
    }

    fn set_from_url(&mut self, name: &'static str, encoded: &str) -> Result<(), Failure> {
        let value = percent_encoding::percent_decode_str(encoded).decode_utf8();
        let value = value.map_err(|_| invalid_url(&format!("has a `{name}` that is not UTF-8")))?;
        if !value.is_empty() {
            self.values.insert(name, value.into_owned());
        }
        Ok(())
    }

    /// Reads the section `[service]` of the first file that has it.
    fn read_service(&mut self, service: &str, files: impl Iterator<Item = PathBuf>) -> Result<(), Failure> {
        let heading = format!("[{service}]");
        for file in files {
            let unusable =
                |problem| FailureKind::Input.because(format!("the service file {} {problem}", file.display()));
            let text = std::fs::read_to_string(&file).map_err(|error| unusable(format!("cannot be read: {error}")))?;
            let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line == heading) {
                continue;
            }
            for line in lines.take_while(|line| !line.starts_with('[')) {
                let (name, value) = line.split_once('=').ok_or_else(|| unusable("has a line with no `=`".into()))?;
                self.values.entry(known(name.trim())?).or_insert_with(|| value.trim().to_owned());
            }
            return Ok(());
        }
        Err(self.invalid("service", "is in no service file"))
    }
}

fn strip_scheme(url: &str) -> Result<&str, Failure> {
    let given = match url.split_once("://") {
        Some(("postgres" | "postgresql", rest)) => return Ok(rest),
        Some((scheme, _)) if scheme.chars().all(char::is_alphanumeric) => format!("a {scheme}:// URL"),
        _ => "a list of settings".to_owned(),
    };
    Err(FailureKind::Input
        .because(format!("a store is a SQLite file's path, `:memory:` or a postgres:// URL, not {given}")))
}

fn known(name: &str) -> Result<&'static str, Failure> {
    if let Some((known, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) {
        return Ok(known);
    }
    let problem = if UNSUPPORTED.iter().any(|(unsupported, _)| *unsupported == name) {
        "is not supported".to_owned()
    } else {
        format!("is not known; {}", suggest(name, PARAMETERS.iter().map(|(known, _)| *known)))
    };
    Err(FailureKind::Input.because(format!("the store's parameter `{name}` {problem}")))
}

fn invalid_url(problem: &str) -> Failure {
    FailureKind::Input.because(format!("the store's URL {problem}"))
}
