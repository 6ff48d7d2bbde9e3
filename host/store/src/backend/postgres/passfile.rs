//! libpq's [password file](https://www.postgresql.org/docs/current/libpq-pgpass.html), `~/.pgpass` by default.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Its lines are `host:port:database:user:password`.
#[derive(Default)]
pub(super) struct PasswordFile(String);

impl PasswordFile {
    /// As in libpq, a file that cannot be read, or that others may read, counts as empty.
    pub fn read(path: &Path) -> Self {
        let read = || {
            if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
                return Err(std::io::Error::other("others have access to it; run `chmod 600` on it"));
            }
            fs::read_to_string(path)
        };
        match read() {
            Ok(text) => Self(text),
            Err(error) => {
                tracing::warn!("the password file {} is ignored: {error}", path.display());
                Self::default()
            }
        }
    }

    /// The password of the first line that matches a host, port, database and user.
    pub fn find(&self, wanted: [&str; 4]) -> Option<String> {
        for line in self.0.lines().filter(|line| !line.starts_with('#')) {
            let fields = split_fields(line);
            let matches = |(field, wanted): (&&str, &str)| *field == "*" || unescape(field) == wanted;
            if fields.len() >= 5 && fields.iter().zip(wanted).all(matches) {
                return Some(unescape(fields[4]));
            }
        }
        None
    }
}

/// Splits at each `:` that no backslash escapes.
fn split_fields(line: &str) -> Vec<&str> {
    let mut is_escaped = false;
    let is_separator = |character| {
        let is_separator = character == ':' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_separator
    };
    line.split(is_separator).collect()
}

fn unescape(field: &str) -> String {
    let mut plain = String::new();
    let mut characters = field.chars();
    while let Some(character) = characters.next() {
        plain.push(if character == '\\' { characters.next().unwrap_or(character) } else { character });
    }
    plain
}
