//! The `wasi:http` imports: Wasmtime's own, with size limits added. `outgoing.rs` sends the requests.

use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentType, Lift, Linker, LinkerInstance, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{
    HostFields as _, HostOutgoingRequest as _, Method, OutgoingRequest, Scheme,
};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::instance::guest::{Guest, WasiState};
use crate::instance::outgoing::RequestSender;
use crate::limits::{self, check_size};

/// The version that Wasmtime defines. Guests that were built for any 0.2 link to it.
const TYPES: &str = "wasi:http/types@0.2.12";

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    let method = |method: &Method| if let Method::Other(name) = method { name.len() } else { 0 };
    let scheme = |scheme: &Option<Scheme>| if let Some(Scheme::Other(name)) = scheme { name.len() } else { 0 };
    let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let types = &mut linker.instance(TYPES)?;
    // A guest past its cpu limit is stopped by losing its handles. This call takes a large value and
    // no handle, so it checks the limit itself.
    types.func_wrap("[static]fields.from-list", |mut store: StoreContextMut<'_, Guest>, (entries,)| {
        store.data().task.cpu.lock().check()?;
        Ok((match store.data_mut().http().from_list(entries) {
            Ok(fields) => Ok(fields),
            Err(error) => Err(error.downcast()?),
        },))
    })?;
    bound_setter(types, "method", method, |http, request, value| http.set_method(request, value))?;
    bound_setter(types, "scheme", scheme, |http, request, value| http.set_scheme(request, value))?;
    bound_setter(types, "authority", text, |http, request, value| http.set_authority(request, value))?;
    bound_setter(types, "path-with-query", text, |http, request, value| http.set_path_with_query(request, value))
}

type Setter<T> = fn(&mut WasiHttpCtxView<'_>, Resource<OutgoingRequest>, T) -> wasmtime::Result<Result<(), ()>>;

/// Puts a limit on a part of a request, which the host would otherwise keep at any size, once per handle.
fn bound_setter<T: ComponentType + Lift + 'static>(
    types: &mut LinkerInstance<'_, Guest>,
    part: &str,
    size: fn(&T) -> usize,
    set: Setter<T>,
) -> wasmtime::Result<()> {
    let name = format!("[method]outgoing-request.set-{part}");
    types.func_wrap(&name, move |mut store: StoreContextMut<'_, Guest>, (request, value)| {
        check_size("request line", size(&value), limits::REQUEST_PART_BYTES)?;
        Ok((set(&mut store.data_mut().http(), request, value)?,))
    })
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let sender = RequestSender { task: self.task.clone(), capabilities: self.capabilities.clone() };
        let WasiState { table, http, .. } = self.wasi();
        let (ctx, sender) = http.get_or_insert_with(|| {
            let mut ctx = WasiHttpCtx::new();
            ctx.set_field_size_limit(limits::REQUEST_PART_BYTES);
            (ctx, sender)
        });
        WasiHttpCtxView { hooks: sender, table, ctx }
    }
}
