//! A journal as the store has it: lists of entries, with the value of each shared reply kept apart under its digest.

use osier_graph::{Digest, Failure, FailureKind, Json};
use osier_sandbox::JournalEntry;
use osier_store::{Op, Reader, Store};

/// Takes the values of shared replies out of `entries`, and returns the ops that store them.
pub(super) fn take_shared_replies(entries: &mut [JournalEntry]) -> Vec<Op> {
    let replies = entries.iter_mut().filter_map(JournalEntry::shared_reply);
    replies.map(|(digest, value)| Op::KeepReply(digest, std::mem::replace(value, Json::null()))).collect()
}

/// The entries of a task that has yet to finish.
pub(super) fn read(stored: &[Json], store: &Store) -> Result<Vec<JournalEntry>, Failure> {
    let mut entries = parse(stored)?;
    for (digest, value) in entries.iter_mut().filter_map(missing_reply) {
        *value = store.read(|reader| read_reply(reader, digest))?;
    }
    Ok(entries)
}

/// A finished task's journal, in a form that needs no store. It lacks the shared replies that pruning has dropped.
pub(super) fn detach(stored: &[Json], reader: &Reader) -> Result<Vec<Json>, Failure> {
    let mut entries = parse(stored)?;
    entries.retain_mut(|entry| {
        let Some((digest, value)) = missing_reply(entry) else { return true };
        let Ok(reply) = read_reply(reader, digest) else { return false };
        *value = reply;
        true
    });
    Ok(vec![Json::of(&entries)])
}

fn parse(stored: &[Json]) -> Result<Vec<JournalEntry>, Failure> {
    // The parser's error may quote the journal, and the store's failures are logged.
    let damaged = |_| FailureKind::Store.because("a journal cannot be read, since it is not in the stored format");
    let mut entries = Vec::new();
    for list in stored {
        entries.extend(list.to::<Vec<JournalEntry>>().map_err(damaged)?);
    }
    Ok(entries)
}

fn missing_reply(entry: &mut JournalEntry) -> Option<(Digest, &mut Json)> {
    entry.shared_reply().filter(|(_, value)| value.is_null())
}

fn read_reply(reader: &Reader, digest: Digest) -> Result<Json, Failure> {
    let reply = String::from_utf8(reader.file(digest)?).ok().and_then(|text| Json::parse(&text).ok());
    reply.ok_or_else(|| reader.damaged(&format!("the reply {digest} cannot be read")))
}
