use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Address, Failure> {
    Address::parse(url, &|name| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string()))
}

/// Each host as `user:password@host:port/database`.
#[track_caller]
fn logins(url: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let login = |HostConfig { name, config }: &HostConfig| {
        let password = str::from_utf8(config.get_password().unwrap_or_default()).unwrap();
        format!("{}:{password}@{name}/{}", config.get_user().unwrap(), config.get_dbname().unwrap())
    };
    parse(url, variables).unwrap().hosts.iter().map(login).collect()
}

#[track_caller]
fn refusal(url: &str, variables: &[(&str, &str)]) -> String {
    parse(url, variables).err().unwrap_or_else(|| panic!("{url} was accepted")).message
}

#[test]
fn urls_are_read_as_libpq_reads_them() {
    for (url, expected) in [
        ("postgres://me@h", "me:@h:5432/me"),
        ("postgresql://m%40e:p%2F+w@h:6000/d%20b", "m@e:p/+w@h:6000/d b"),
        ("postgres://me:a/b?c@h/db", "me:a/b?c@h:5432/db"),
        ("postgres://me@[::1]:7,b,c:8/db", "me:@::1:7/db me:@b:5432/db me:@c:8/db"),
        ("postgres://me@%2Frun%2Fpg/db", "me:@/run/pg:5432/db"),
        ("postgres://h/db?user=me@server&password=p&port=9", "me@server:p@h:9/db"),
        ("postgres://me@h/db?host=a,b&port=9&dbname=other", "me:@a:9/other me:@b:9/other"),
        ("postgres://me@/db?hostaddr=127.0.0.2", "me:@127.0.0.2:5432/db"),
    ] {
        assert_eq!(logins(url, &[]).join(" "), expected, "{url}");
    }
}

#[test]
fn the_environment_fills_in_what_the_url_and_the_service_leave_out() {
    let folder = tempfile::tempdir().unwrap();
    let services = "[other]\nhost=wrong\n\n[app]\n# A comment\nhost=served\nport=2\n[last]\nuser=wrong";
    fs::write(folder.path().join(".pg_service.conf"), services).unwrap();
    let home = ("HOME", folder.path().to_str().unwrap());
    let variables = [("PGHOST", "h"), ("PGPORT", "1"), ("PGUSER", "u"), ("PGPASSWORD", "p"), ("PGDATABASE", "d"), home];
    assert_eq!(logins("postgres://", &variables), ["u:p@h:1/d"]);
    assert_eq!(logins("postgres://me@there/db", &variables), ["me:p@there:1/db"]);
    assert_eq!(logins("postgres://?service=app&port=3", &variables), ["u:p@served:3/d"]);
    assert!(refusal("postgres://?service=none", &variables).contains("no service file"));
}

#[test]
fn each_host_gets_its_own_line_of_the_password_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(".pgpass");
    let lines = ["#a:*:*:*:comment", "a:1:db:me:port", r"a:5432:*:me:c\:\\d:more", r"\:\:1:*:*:*:six", "*:*:db:*:any"];
    fs::write(&file, lines.join("\r\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let home = [("HOME", folder.path().to_str().unwrap())];
    assert_eq!(
        logins("postgres://me@a,[::1],b/db", &home),
        [r"me:c:\d@a:5432/db", "me:six@::1:5432/db", "me:any@b:5432/db"]
    );
    assert_eq!(logins("postgres://me@b/other", &home), ["me:@b:5432/other"]);
    assert_eq!(logins("postgres://me:own@b/db", &home), ["me:own@b:5432/db"]);
    assert_eq!(logins("postgres://me@b/db", &[("PGPASSFILE", file.to_str().unwrap())]), ["me:any@b:5432/db"]);

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(logins("postgres://me@b/db", &home), ["me:@b:5432/db"]);
}

#[test]
fn only_loopback_goes_without_tls_unasked() {
    let mode = |url: &str, variable: Option<(&str, &str)>| {
        let environment = |name: &str| variable.filter(|(known, _)| *known == name).map(|(_, value)| value.to_owned());
        let parameters = Parameters::gather(url, &environment).unwrap();
        ssl_mode(&parameters, &endpoints(&parameters).unwrap()).unwrap()
    };
    for (url, expected) in [
        ("postgres://localhost/db", SslMode::Disable),
        ("postgresql://me:pw@127.0.0.1:6000/db?application_name=x", SslMode::Disable),
        ("postgres://[::1]/db", SslMode::Disable),
        ("postgres:///db?host=/run/postgresql", SslMode::Disable),
        ("postgres://localhost/db?sslrootcert=ca.pem", SslMode::Require),
        ("postgres://localhost/db?hostaddr=192.0.2.1", SslMode::Require),
        ("postgres://localhost/db?ssl=true", SslMode::Require),
        ("postgres://localhost,db.example/db", SslMode::Require),
        ("postgres://db.example/db", SslMode::Require),
        ("postgres://db.example/db?sslmode=verify-ca&connect_timeout=3", SslMode::Require),
        ("postgres://db.example/db?sslmode=disable", SslMode::Disable),
    ] {
        assert_eq!(mode(url, None), expected, "{url}");
    }
    assert_eq!(mode("postgres:///db", Some(("PGHOST", "db.example"))), SslMode::Require);
    assert_eq!(mode("postgres://localhost/db", Some(("PGSSLMODE", "require"))), SslMode::Require);
    assert_eq!(mode("postgres://localhost/db", Some(("PGSSLROOTCERT", "ca.pem"))), SslMode::Disable);
    assert_eq!(mode("postgres://db.example/db?sslmode=require", Some(("PGSSLMODE", "disable"))), SslMode::Require);
}

#[test]
fn the_parameters_of_managed_services_take_effect() {
    let url = "postgres://me@localhost/db?gssencmode=disable&keepalives=1&keepalives_idle=30&keepalives_count=5\
        &tcp_user_timeout=1500&target_session_attrs=primary&options=endpoint%3Dep-1&channel_binding=require\
        &client_encoding=UTF8&sslcompression=0&connect_timeout=3&fallback_application_name=app";
    let address = parse(url, &[]).unwrap();
    let config = &address.hosts[0].config;
    assert_eq!(address.target, Target::Primary);
    assert_eq!(address.timeout, Duration::from_secs(3));
    assert_eq!(config.get_keepalives_idle(), Duration::from_secs(30));
    assert_eq!(config.get_keepalives_retries(), Some(5));
    assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
    assert_eq!(config.get_options(), Some("endpoint=ep-1"));
    assert_eq!(config.get_channel_binding(), ChannelBinding::Require);
    assert_eq!(config.get_application_name(), Some("app"));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (query, words) in [
        ("sslmod=require", "`sslmode`"),
        ("gssencmode=require", "`gssencmode` must be one of"),
        ("require_auth=scram-sha-256", "`require_auth` is not supported"),
        ("target_session_attrs=master", "`primary`"),
        ("keepalives_count=many", "`keepalives_count` must be a whole number"),
        ("port=1,2", "`port`"),
        ("sslcert=me.pem", "needs an `sslkey`"),
        ("pgbouncer=true", "session mode"),
    ] {
        let message = refusal(&format!("postgres://me@localhost/db?{query}"), &[]);
        assert!(message.contains(words), "{query}: {message}");
    }
    assert!(refusal("postgres://me@localhost/db", &[("PGSSLMODE", "on")]).contains("PGSSLMODE"));
    assert!(refusal("postgres://me@localhost/db", &[("PGREQUIREAUTH", "md5")]).contains("PGREQUIREAUTH"));
}

#[test]
fn no_refusal_shows_the_password() {
    for url in [
        "mysql://me:sesame@h/db",
        "postgres://me:sesame@h:x/db",
        "postgres://me:sesame@h/db?sslmode=on",
        "postgres://me:a@sesame@h/db",
        "postgres://me:1?sesame=x@h/db",
        "postgres://me:sesame/db",
        "host=h password=sesame://",
    ] {
        assert!(!refusal(url, &[]).contains("sesame"), "{url}");
    }
}
