//! Builds plugins with the real tools, and runs them in the real sandbox.

mod cache;
mod javascript;
mod python;
mod scaffold;
mod support;
