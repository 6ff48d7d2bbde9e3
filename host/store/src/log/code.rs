//! The statements for stored plugins and granted files. Each is kept once, for as long as a thread or a swap uses it.

use osier_graph::{Code, Digest, Failure, FailureKind};

use super::Commit;
use crate::Swaps;
use crate::backend::{Connection, Lock, Owner, StoreError, Topic, encode, values};

/// In `uses`, this stands in place of a thread's key for a plugin that was swapped in.
const SWAPS: i64 = 0;

impl Commit<'_> {
    /// Stores a plugin's files unless they are there, and records that `user` needs them.
    pub(super) fn keep(&mut self, user: i64, version: i64, code: &Code) -> Result<(), StoreError> {
        for blob in [&code.component].into_iter().chain(&code.script) {
            let digest = blob.digest;
            let unreadable =
                |error| FailureKind::Store.because(format!("the plugin {digest} cannot be stored: {error}"));
            self.keep_file(user, version, digest, || std::fs::read(&blob.path).map_err(unreadable))?;
        }
        Ok(())
    }

    pub(super) fn keep_file(
        &mut self,
        user: i64,
        version: i64,
        digest: Digest,
        read: impl FnOnce() -> Result<Vec<u8>, Failure>,
    ) -> Result<(), StoreError> {
        let is_new_to_commit = self.files.insert(digest);
        if is_new_to_commit && !self.connection.any("SELECT 1 FROM files WHERE digest = ?", values![digest])? {
            self.send("INSERT INTO files VALUES (?, ?) ON CONFLICT DO NOTHING", values![digest, &read()?[..]])?;
        }
        self.send("INSERT INTO uses VALUES (?, ?, ?) ON CONFLICT DO NOTHING", values![user, digest, version])?;
        Ok(())
    }
}

/// Changes a graph's swaps in a transaction of its own, storing `upload` with them.
pub(crate) fn edit_swaps(
    connection: &(dyn Connection + 'static),
    graph: &str,
    upload: Option<&Code>,
    edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
) -> Result<(), StoreError> {
    let mut commit = Commit::new(connection, Owner(0), false);
    commit.begin(&[Lock::Swaps(graph), Lock::Files { is_shared: true }])?;
    let mut swaps = crate::reader::swaps(connection, graph)?;
    edit(&mut swaps)?;
    if let Some(code) = upload {
        commit.keep(SWAPS, 0, code)?;
    }
    let (body, crc) = encode(&swaps)?;
    let sql = "INSERT INTO swaps VALUES (?1, ?2, ?3) ON CONFLICT (graph) DO UPDATE SET body = ?2, crc = ?3";
    commit.send(sql, values![graph, body, crc])?;
    commit.topics.insert(Topic::Swaps);
    commit.finish()
}
