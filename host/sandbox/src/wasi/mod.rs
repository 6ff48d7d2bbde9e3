//! WASI 0.2 with nothing in it: no files, sockets, arguments or environment.
//!
//! Clocks and randomness come from the journal, prints go to the task's log, and `wasi:http` is
//! another way to make an `http` call.

mod clocks;
mod http;
mod random;
mod stdio;

use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::p2::bindings::{cli, clocks as wasi_clocks, random as wasi_random};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::guest::Guest;
use crate::limits;

/// Made when a guest first needs it, which most never do.
pub struct Wasi {
    table: ResourceTable,
    ctx: Option<WasiCtx>,
    http: Option<http::Http>,
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    type Own = HasSelf<Guest>;
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    linker.allow_shadowing(true);
    wasi_clocks::wall_clock::add_to_linker::<_, Own>(linker, |guest| guest)?;
    wasi_clocks::monotonic_clock::add_to_linker::<_, Own>(linker, |guest| guest)?;
    wasi_random::random::add_to_linker::<_, Own>(linker, |guest| guest)?;
    wasi_random::insecure::add_to_linker::<_, Own>(linker, |guest| guest)?;
    wasi_random::insecure_seed::add_to_linker::<_, Own>(linker, |guest| guest)?;
    cli::stdout::add_to_linker::<_, Own>(linker, |guest| guest)?;
    cli::stderr::add_to_linker::<_, Own>(linker, |guest| guest)?;
    http::link(linker)
}

impl Guest {
    fn wasi(&mut self) -> &mut Wasi {
        // This cannot fail, so a guest that is out of cpu loses its handles, and traps as it uses one.
        if self.session.cpu.lock().host_call().is_err() {
            self.wasi = None;
        }
        self.wasi.get_or_insert_with(|| {
            let mut table = ResourceTable::new();
            table.set_max_capacity(limits::HANDLES);
            Box::new(Wasi { table, ctx: None, http: None })
        })
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let Wasi { table, ctx, .. } = self.wasi();
        let empty = || WasiCtx::builder().allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build();
        WasiCtxView { ctx: ctx.get_or_insert_with(empty), table }
    }
}
