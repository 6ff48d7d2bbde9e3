//! The sandbox through its public API, with small components and loopback servers.

mod bytes;
mod calls;
mod chat;
mod http;
mod limits;
mod loading;
mod shortage;
mod support;
