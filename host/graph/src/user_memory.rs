//! Where each user's memory is kept.
//!
//! A user's namespaces are stored below `~users/NAME`. The user and their runs see them without that root, and so cannot
//! name anything outside it. The operator sees the stored names.

/// The part of a store's memory that is one user's own.
#[derive(Clone, Debug)]
pub struct UserMemory {
    root: String,
}

impl UserMemory {
    /// The first segment of every namespace that a user owns.
    pub const ROOT: &str = "~users";

    /// The name becomes one segment, which the store API can spell and which is no wildcard.
    pub fn of(user: &str) -> Self {
        let segment = user.replace('%', "%25").replace('/', "%2F").replace('.', "%2E").replace('*', "%2A");
        Self { root: format!("{}/{segment}", Self::ROOT) }
    }

    /// Whether a stored namespace is some user's own, or has such namespaces below it.
    pub fn overlaps(stored: &str) -> bool {
        stored.is_empty() || stored.split('/').next() == Some(Self::ROOT)
    }

    pub fn root_segments(&self) -> impl Iterator<Item = &str> {
        self.root.split('/')
    }

    /// The stored name of the user's `namespace`. The empty one stands for all of theirs.
    pub fn stored(&self, namespace: &str) -> String {
        if namespace.is_empty() { self.root.clone() } else { format!("{}/{namespace}", self.root) }
    }

    /// What the user calls one of their stored namespaces.
    pub fn shown<'a>(&self, stored: &'a str) -> &'a str {
        stored.get(self.root.len() + 1..).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_user_has_a_namespace_within_another_users() {
        let pieces = ["", "a", "/", "%", "2F", "%2F", ".", "*", "~users"];
        let mut users = Vec::from_iter(pieces.iter().flat_map(|first| pieces.map(|second| format!("{first}{second}"))));
        users.retain(|user| !user.is_empty());
        for user in &users {
            let memory = UserMemory::of(user);
            assert_eq!(memory.root_segments().count(), 2);
            assert_eq!(memory.shown(&memory.stored("a/b")), "a/b");
            assert_eq!(memory.shown(&memory.stored("")), "");
            assert!(UserMemory::overlaps(&memory.stored("a")));
            for other in users.iter().filter(|other| *other != user) {
                assert_ne!(memory.stored(""), UserMemory::of(other).stored(""));
            }
        }
    }
}
