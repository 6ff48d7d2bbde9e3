//! A project's store, reached behind Osier's back.
//!
//! With `OSIER_TEST_POSTGRES` naming the folder of a server that `scripts/postgres` has started, each project gets a
//! database there. The same tests thus run on both stores.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::repository;

pub enum Database {
    Sqlite(PathBuf),
    Postgres {
        server: PathBuf,
        /// It is made when it is first needed.
        name: OnceLock<String>,
    },
}

impl Database {
    pub fn for_this_run(project: &Path) -> Self {
        std::env::var_os("OSIER_TEST_POSTGRES").map_or_else(|| Self::sqlite(project), Self::postgres)
    }

    pub fn sqlite(project: &Path) -> Self {
        Self::Sqlite(project.join(".osier/osier.db"))
    }

    pub fn postgres(server: impl Into<PathBuf>) -> Self {
        Self::Postgres { server: server.into(), name: OnceLock::new() }
    }

    pub fn url(&self) -> Option<String> {
        let Self::Postgres { server, name } = self else { return None };
        let name = name.get_or_init(|| {
            let name = format!("test_{:x}", rand::random::<u64>());
            postgres("client", server, &["createdb", &name]);
            name
        });
        Some(format!("postgres://osier@127.0.0.1:{}/{name}", fs::read_to_string(server.join("port")).unwrap().trim()))
    }

    pub fn execute(&self, sql: &str) {
        match self {
            Self::Sqlite(file) => rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap(),
            Self::Postgres { .. } => drop(self.client("psql", &["-c", "SET search_path = osier", "-c", sql])),
        }
    }

    /// Loads an SQL dump into a store that has not been made yet.
    pub fn restore(&self, dump: &Path) {
        match self {
            Self::Sqlite(file) => {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                self.execute(&fs::read_to_string(dump).unwrap());
            }
            Self::Postgres { .. } => {
                self.client("psql", &["--single-transaction", "-v", "ON_ERROR_STOP=1", "-f", dump.to_str().unwrap()]);
            }
        }
    }

    /// Bytes as an SQL literal.
    pub fn blob(&self, bytes: &[u8]) -> String {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        match self {
            Self::Sqlite(_) => format!("X'{hex}'"),
            Self::Postgres { .. } => format!("'\\x{hex}'::bytea"),
        }
    }

    pub fn count(&self, table: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {table}");
        match self {
            Self::Sqlite(file) => {
                rusqlite::Connection::open(file).unwrap().query_row(&sql, [], |row| row.get(0)).unwrap()
            }
            Self::Postgres { .. } => {
                self.client("psql", &["-Atq", "-c", "SET search_path = osier", "-c", &sql]).trim().parse().unwrap()
            }
        }
    }

    /// Every byte of a SQLite store, its write-ahead log included, or every row of a Postgres one.
    pub fn bytes(&self) -> Vec<u8> {
        let Self::Sqlite(file) = self else { return self.client("pg_dump", &["--data-only"]).into() };
        let files = fs::read_dir(file.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.is_file()).flat_map(|path| fs::read(path).unwrap()).collect()
    }

    /// Makes each write of a row fail once [`Self::allow_rows`] has run out.
    pub fn install_fault(&self) {
        let tables =
            ["threads", "labels", "runs", "checkpoints", "snapshots", "notes", "memory", "cache", "files", "uses"];
        let triggers = tables.iter().flat_map(|table| ["INSERT", "UPDATE", "DELETE"].map(|change| (table, change)));
        let (function, body) = match self {
            Self::Sqlite(_) => (
                "",
                "BEGIN UPDATE fault SET rows = rows - 1; SELECT RAISE(ABORT, 'injected fault') FROM fault WHERE rows < 0; END",
            ),
            Self::Postgres { .. } => (
                "CREATE FUNCTION strike() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   UPDATE fault SET rows = rows - 1;
                   IF (SELECT rows < 0 FROM fault) THEN RAISE 'injected fault'; END IF;
                   RETURN NULL;
                 END $$;",
                "EXECUTE FUNCTION strike()",
            ),
        };
        let triggers: String = triggers
            .map(|(table, change)| {
                format!("CREATE TRIGGER {table}_{change} AFTER {change} ON {table} FOR EACH ROW {body};")
            })
            .collect();
        self.execute(&format!(
            "CREATE TABLE fault (rows INTEGER); INSERT INTO fault VALUES (NULL); {function} {triggers}"
        ));
    }

    /// Lets that many more rows be written, or with `None` any number.
    pub fn allow_rows(&self, rows: Option<u32>) {
        self.execute(&format!("UPDATE fault SET rows = {}", rows.map_or("NULL".to_owned(), |rows| rows.to_string())));
    }

    fn client(&self, program: &str, args: &[&str]) -> String {
        let Self::Postgres { server, .. } = self else { panic!("{program} is for Postgres") };
        postgres("client", server, &[&[program, "--dbname", &self.url().unwrap()], args].concat())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Self::Postgres { server, name } = self
            && let Some(name) = name.get()
        {
            _ = script("client", server, &["dropdb", "--force", name]).output();
        }
    }
}

/// Runs `scripts/postgres`, and returns what it printed.
#[track_caller]
pub fn postgres(verb: &str, server: &Path, args: &[&str]) -> String {
    let output = script(verb, server, args).output().unwrap();
    assert!(output.status.success(), "{verb} {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn script(verb: &str, server: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(repository("scripts/postgres"));
    command.arg(verb).arg(server).args(args);
    command
}
