//! What is particular to a Postgres store. Every other test runs on one too; see `support::Database`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use osier::catalog::Role;
use osier::{FailureKind, Json, Resume, Run, RunOptions};
use osier_store::{BusyPolicy, QueueOp, Reader, RunOp};
use tempfile::TempDir;

use crate::support::*;

const GATED_PAYMENT: &str = r#"import { get, post } from "./server.js";
    export const pay = async (_, ctx) => (await get(ctx, "/gate"), { log: [await post(ctx, "/pay")] });"#;

/// A server of one test's own.
pub struct Postgres(TempDir);

impl Postgres {
    pub fn new() -> Self {
        let server = Self(TempDir::new().unwrap());
        server.start(&[]);
        server
    }

    fn start(&self, settings: &[&str]) {
        postgres("start", self.0.path(), settings);
    }

    fn stop(&self, mode: &str) {
        postgres("stop", self.0.path(), &[mode]);
    }

    fn port(&self) -> u16 {
        fs::read_to_string(self.0.path().join("port")).unwrap().trim().parse().unwrap()
    }

    /// Restarts it to take only connections that use TLS and give a password.
    fn require_tls(&self, certificate: &str, key: &str) {
        let data = self.0.path().join("data");
        fs::write(data.join("server.crt"), certificate).unwrap();
        fs::write(data.join("server.key"), key).unwrap();
        fs::set_permissions(data.join("server.key"), fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256").unwrap();
        self.stop("fast");
        self.start(&["ssl=on"]);
    }

    pub fn holding(&self, project: Project) -> Project {
        project.with_database(Database::postgres(self.0.path()))
    }

    fn logging(&self) -> Project {
        self.holding(Project::new("start = 'a'\nstate.log = 'append'\nnodes = { a.next = 'b', b = {} }", LOGGERS))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop("immediate");
    }
}

#[test]
fn processes_that_race_to_a_new_database_share_it_with_its_other_tables() {
    let server = Postgres::new();
    let project = server.logging();
    project.database.execute("CREATE TABLE public.checkpoints AS SELECT 'not ours' AS whose");
    let runs: Vec<_> = (0..6).map(|n| project.on(n).start("run", &[])).collect();
    runs.into_iter().for_each(|run| assert_eq!(run.finish().done()["log"], json!(["a", "b"])));
    assert!(String::from_utf8_lossy(&project.stored_bytes()).contains("not ours"));
    assert!(!project.path(".osier").exists());
}

#[test]
fn another_programs_schema_and_a_newer_format_are_refused() {
    let server = Postgres::new();
    let (foreign, newer) = (server.logging(), server.logging());
    foreign.database.execute("CREATE SCHEMA osier; CREATE TABLE osier.invoices (total integer)");
    foreign.run("{}").failed("store", &["not an Osier store", "left as it is"]);
    newer.run("{}").done();
    newer.database.execute("UPDATE osier_store SET format = 999");
    newer.run("{}").failed("store", &["format 999", "newer"]);
}

#[test]
fn a_url_that_cannot_be_used_says_why_and_hides_its_password() {
    let server = Postgres::new();
    let project = server.logging();
    let url = project.database.url().unwrap().replace("osier@", "osier:sesame@");
    let run = |url: &str| project.exec("run", &["--store", url]);
    let outcomes =
        [run(&format!("{url}x")), run(&format!("{url}?sslmode=require")), run("mysql://me:sesame@localhost/x")];
    outcomes[0].failed("store", &["does not exist"]);
    outcomes[1].failed("store", &["TLS"]);
    outcomes[2].refused("input", &["postgres://", "mysql://"]);
    server.stop("fast");
    let away = run(&url);
    away.failed("store", &["cannot be reached"]);
    assert!(outcomes.iter().chain([&away]).all(|outcome| !outcome.to_string().contains("sesame")));
}

#[test]
fn tls_checks_the_servers_certificate_and_name() {
    let server = Postgres::new();
    let project = server.logging();
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    project.write("own.pem", own.cert.pem());
    project.write("other.pem", other.cert.pem());
    project.database.execute("ALTER ROLE osier PASSWORD 'se/same'");
    let by_address = project.database.url().unwrap();
    server.require_tls(&own.cert.pem(), &own.signing_key.serialize_pem());

    let (by_name, project) = (by_address.replace("127.0.0.1", "localhost"), project.with_env("PGPASSWORD", "se/same"));
    let run = |url: String| project.exec("run", &["--store", &url]);
    assert_eq!(run(format!("{by_name}?sslrootcert=own.pem")).done()["log"], json!(["a", "b"]));
    run(format!("{by_name}?sslmode=require&sslrootcert=other.pem")).failed("store", &["certificate"]);
    run(format!("{by_name}?sslmode=require")).failed("store", &["certificate"]);
    run(format!("{by_address}?sslrootcert=own.pem")).failed("store", &["not valid for name"]);
    run(format!("{by_name}?sslrootcert=none.pem")).refused("input", &["none.pem"]);
    run(format!("{by_name}?sslrootcert=own.pem").replace("osier@", "osier:wrong@")).failed("store", &["password"]);
    server.stop("fast");
}

#[test]
fn verify_ca_takes_a_certificate_with_no_name_and_libpqs_variables_say_the_rest() {
    let server = Postgres::new();
    let project = server.logging();
    let authority = || {
        let mut parameters = rcgen::CertificateParams::default();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(rcgen::DnType::CommonName, "An authority");
        rcgen::CertifiedIssuer::self_signed(parameters, rcgen::KeyPair::generate().unwrap()).unwrap()
    };
    let own = authority();
    project.write("own.pem", own.pem());
    project.write("other.pem", authority().pem());
    let key = rcgen::KeyPair::generate().unwrap();
    let nameless = rcgen::CertificateParams::default().signed_by(&key, &own).unwrap();
    project.database.execute("ALTER ROLE osier PASSWORD 'se:same'");
    let url = project.database.url().unwrap();
    server.require_tls(&nameless.pem(), &key.serialize_pem());

    let (port, database) = url.rsplit_once(':').unwrap().1.split_once('/').unwrap();
    project.write("passwords", format!("127.0.0.1:{port}:*:osier:se\\:same"));
    fs::set_permissions(project.path("passwords"), fs::Permissions::from_mode(0o600)).unwrap();
    let variables = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", port),
        ("PGUSER", "osier"),
        ("PGDATABASE", database),
        ("PGSSLMODE", "verify-ca"),
        ("PGSSLROOTCERT", "own.pem"),
        ("PGPASSFILE", "passwords"),
    ];
    let run = |query: &str| {
        let mut command = project.command(&["run", ".", "--json", "--store", &format!("postgres://?{query}")]);
        Process::start(command.envs(variables)).finish()
    };
    assert_eq!(run("gssencmode=disable&keepalives_count=5&channel_binding=require").done()["log"], json!(["a", "b"]));
    run("sslrootcert=other.pem").failed("store", &["certificate"]);
    run("sslrootcert=system").failed("store", &["certificate"]);
    run("sslmode=verify-full").failed("store", &["not valid for"]);

    fs::set_permissions(project.path("passwords"), fs::Permissions::from_mode(0o644)).unwrap();
    let exposed = run("");
    exposed.failed("store", &["password"]);
    assert_mentions(&exposed.stderr, &["warning: the password file passwords is ignored"]);
    server.stop("fast");
}

#[test]
fn target_session_attrs_chooses_among_several_hosts() {
    let servers = [Postgres::new(), Postgres::new()];
    let [standby, primary] = [0, 1].map(|index| format!("127.0.0.1:{}", servers[index].port()));
    let project = servers[1].logging();
    let osier = |verb: &str, thread: &str, hosts: &str, target: &str| {
        let url = format!("postgres://osier@{hosts}/postgres?target_session_attrs={target}");
        project.on(thread).exec(verb, &["--store", &url])
    };
    osier("run", "on-standby", &standby, "any").done();
    servers[0].stop("fast");
    fs::write(servers[0].0.path().join("data/standby.signal"), "").unwrap();
    servers[0].start(&[]);

    for target in ["primary", "read-write"] {
        osier("run", "on-primary", &format!("{standby},{primary}"), target).done();
        osier("run", "on-primary", &standby, target).failed("store", &["target_session_attrs"]);
    }
    for target in ["standby", "read-only", "prefer-standby"] {
        osier("state", "on-standby", &format!("{primary},{standby}"), target).done();
    }
    osier("state", "on-primary", &primary, "prefer-standby").done();
    osier("state", "on-primary", &primary, "standby").failed("store", &["not a standby"]);
}

#[test]
fn a_pooler_works_in_session_mode_and_is_refused_in_the_others() {
    let server = Postgres::new();
    let project = server.logging();
    let free_port = project.program(repository("scripts/free-port").to_str().unwrap()).output().unwrap();
    let port: u16 = str::from_utf8(&free_port.stdout).unwrap().trim().parse().unwrap();
    let database = format!("host=127.0.0.1 port={} user=osier dbname=postgres", server.port());
    let pools = ["session", "transaction", "statement"].map(|mode| format!("{mode} = {database} pool_mode={mode}"));
    let settings = format!("listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any");
    project.write("pooler.ini", format!("[databases]\n{}\n[pgbouncer]\n{settings}\n", pools.join("\n")));
    // Debian puts it outside a user's PATH, and it refuses to run as root.
    let start = r#"PATH="$PATH:/usr/sbin"; [ "$(id -u)" = 0 ] && set -- --user nobody; exec pgbouncer "$@" pooler.ini"#;
    let mut pooler = Process::start(project.program("sh").args(["-c", start]));
    eventually("the pooler listens", || {
        pooler.has_ended() || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    assert!(!pooler.has_ended(), "{}", pooler.finish());

    let url = |mode: &str| format!("postgres://osier@127.0.0.1:{port}/{mode}");
    assert_eq!(project.exec("run", &["--store", &url("session")]).done()["log"], json!(["a", "b"]));
    for mode in ["transaction", "statement"] {
        project.exec("run", &["--store", &url(mode)]).failed("store", &["pooler", "session mode"]);
        let search_path =
            postgres("client", server.0.path(), &["psql", "-At", "-d", &url(mode), "-c", "SHOW search_path"]);
        assert!(search_path.contains("public"), "a setting leaked to the pooler's other clients");
    }
}

#[test]
fn a_run_rides_out_crashes_of_the_database() {
    let (server, posts) = (Postgres::new(), Server::new(|request| Reply::ok(&request.body)));
    let project = Project::new(
        r#"start = "pay"
           state.log = "append"
           nodes.pay = { allow.http = ["${SERVER}"], route = [{ when = "size(state.log) < 400", to = "pay" }, { to = "end" }] }"#,
        r#"import { post } from "./server.js";
           export const pay = async (_, ctx) => ({ log: [await post(ctx, "/pay", `${ctx.count("log")}`)] });"#,
    );
    let project = server.holding(project.with_server(&posts));
    let run = project.start("run", &[]);
    for (count, mode) in [(20, "immediate"), (80, "fast"), (140, "immediate")] {
        eventually("it has posted enough", || posts.count("/pay") >= count);
        server.stop(mode);
        server.start(&[]);
    }
    let expected: Vec<_> = (0..400).map(|n| n.to_string()).collect();
    assert_eq!(run.finish().done()["log"], json!(expected));
    assert_eq!((posts.count("/pay"), &project.state()["log"]), (400, &json!(expected)));
}

#[test]
fn a_read_that_is_cut_off_is_made_again() {
    let server = Postgres::new();
    let project = server.logging();
    project.run("{}").done();
    let waiting = "pg_stat_activity WHERE application_name = 'osier' AND wait_event_type = 'Lock'";
    let database = &project.database;
    std::thread::scope(|scope| {
        // Holds up a read of the table until there is one, and then ends its connection.
        scope.spawn(|| {
            database.execute(&format!(
                "DO $$ BEGIN
                   LOCK checkpoints;
                   WHILE NOT EXISTS (SELECT FROM {waiting}) LOOP
                     PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
                   END LOOP;
                   PERFORM pg_terminate_backend(pid) FROM {waiting};
                 END $$"
            ));
        });
        eventually("the table is locked", || database.count("pg_locks WHERE mode = 'AccessExclusiveLock'") > 0);
        assert_eq!(project.state()["log"], json!(["a", "b"]));
    });
}

#[test]
fn a_run_that_has_lost_its_thread_writes_and_sends_nothing_more() {
    let (server, (world, gate)) = (Postgres::new(), Server::gated());
    let project =
        Project::new("start = 'pay'\nstate.log = 'append'\nnodes.pay.allow.http = ['${SERVER}']", GATED_PAYMENT);
    let project = server.holding(project.with_server(&world));
    let first = project.start("run", &[]);
    world.wait_for("/gate", 1);
    first.signal("STOP");
    server.stop("fast");
    server.start(&[]);
    gate.open();
    let (state, history) = (project.resume().done(), project.history());
    first.signal("CONT");
    first.finish().failed("store", &["taken over"]);
    assert_eq!((world.count("/pay"), project.state(), project.history()), (1, state, history));
}

#[test]
fn only_a_runs_latest_attempt_writes_or_sends() {
    let (server, (world, gate)) = (Postgres::new(), Server::gated());
    let graph = format!("start = 'pay'\nstate.log = 'append'\nnodes.pay.allow.http = ['{}']", world.url());
    let project = server.holding(Project::new(&graph, GATED_PAYMENT).with_server(&world));
    // As two workers would, each has the store open for itself.
    let (slow, next) = (project.runtime(), project.runtime());
    let catalog = next.catalog(Role::Member).unwrap();
    let store = catalog.store();
    let recorder = |attempt| rollback::Recorder::for_attempt(&next, attempt);
    let run = |attempt| recorder(attempt).run.clone();
    let options = |attempt| RunOptions { recorder: Some(recorder(attempt)), ..RunOptions::default() };
    let begin = |attempt| Run::new(Json::empty_object()).thread("t").options(options(attempt));
    let take = |attempt| store.commit(vec![QueueOp::Take(run(attempt)).into()]);
    let close = |attempt| store.commit(vec![RunOp::Close { run: run(attempt), roll_back: false, result: None }.into()]);
    let queued = || store.read(Reader::count_queued).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let push = QueueOp::Push { run: run(0), request: Json::null(), is_streamed: true, on_busy: BusyPolicy::Wait };
        store.commit(vec![push.into()]).await.unwrap();

        take(2).await.unwrap();
        let (running, request) = (slow.clone(), begin(2));
        let running = tokio::spawn(async move { running.run(request).await });
        world.wait_for("/gate", 1);
        take(3).await.unwrap();
        gate.open();
        assert_mentions(&running.await.unwrap().unwrap_err().to_string(), &["taken over"]);
        assert_eq!(world.count("/pay"), 0);
        assert_eq!(take(2).await.err().unwrap().kind, FailureKind::Busy);

        next.resume(Resume::new("t").options(options(3))).await.unwrap();
        let history = project.history();
        // An attempt that was frozen before its first write wakes to a thread that is free.
        assert_mentions(&slow.run(begin(2)).await.unwrap_err().to_string(), &["another worker"]);
        assert_mentions(&close(2).await.unwrap_err().message, &["another worker"]);
        assert_eq!(queued(), 1);
        close(3).await.unwrap();
        assert_eq!((world.count("/pay"), project.history(), queued()), (1, history, 0));
    });
}
