//! Changing a graph's code while it runs.
//!
//! New code is built, compiled and checked before anything points at it, so a bad swap leaves the old serving.

mod reload;
mod versions;

pub use versions::Version;
