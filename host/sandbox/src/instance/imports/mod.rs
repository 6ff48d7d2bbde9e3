//! The functions that a guest can import: `osier:node/host`, and WASI 0.2.
//!
//! WASI has no sockets or arguments here, and its files and environment are those that the node is granted. Its
//! clocks and randomness come from the journal, its output goes to the task's log, and its HTTP requests become outside calls.

mod clocks;
mod filesystem;
mod http;
mod node;
mod random;
mod stdio;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi::p2::bindings::{cli, clocks as wasi_clocks, random as wasi_random};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::guest::{Guest, WasiState};

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    type Own = HasSelf<Guest>;
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    linker.allow_shadowing(true);
    wasi_clocks::wall_clock::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    wasi_clocks::monotonic_clock::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    wasi_random::random::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    wasi_random::insecure::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    wasi_random::insecure_seed::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    cli::stdout::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    cli::stderr::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    cli::environment::add_to_linker::<_, Own>(&mut linker, |guest| guest)?;
    filesystem::link(&mut linker)?;
    http::link(&mut linker)?;
    node::link(&mut linker)?;
    Ok(linker)
}

impl cli::environment::Host for Guest {
    /// A script's top level gets none, since its C library would keep them in the snapshot. It has `environment`.
    fn get_environment(&mut self) -> wasmtime::Result<Vec<(String, String)>> {
        self.task.cpu.lock().host_call()?;
        let variables = self.task.require_node().is_ok().then(|| self.task.spec.grants.environment.variables());
        Ok(variables.cloned().into_iter().flatten().collect())
    }

    fn get_arguments(&mut self) -> wasmtime::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn initial_cwd(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(None)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let WasiState { table, ctx, .. } = self.wasi();
        let empty = || WasiCtx::builder().allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build();
        WasiCtxView { ctx: ctx.get_or_insert_with(empty), table }
    }
}
