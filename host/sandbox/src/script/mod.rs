//! Scripts: one compiled interpreter for each language, and an image of its memory for each script.
//!
//! The interpreter is rewritten to import its memory (`split`) and compiled once. A script's top level
//! runs once too, and the memory that it leaves becomes a module of data alone (`image`), which compiles
//! in milliseconds. Tasks start from that, so an edit never runs the compiler over the interpreter.
//!
//! A script may come in two layers, which `load` takes one after the other. The first has what seldom changes, such
//! as packages, and gets an image of its own. The second is loaded on top of that, and is often just a patch to it.
//!
//! Only memory is kept. An interpreter must leave its globals, tables and handles as `load` found them.

mod image;
mod split;
mod words;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read as _;
use std::sync::{Arc, Weak};

use osier_graph::{Blob, Code, Digest, Environment, Failure, FailureKind, Json};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Instance, Linker, WasmList};
use wasmtime::{Module, Store};

use self::image::MEMORY;
use self::split::{DUMP, PATCH, SplitInterpreter};
use crate::compile::{CodeCache, read_blob, read_component, run_blocking};
use crate::instance::{Guest, InstanceNeeds, LinkedPlugin, invalid_plugin};
use crate::limits::MIB;
use crate::task::Abort;

/// Part of each cache key. Change it when cached output of `split` or `image` would no longer work.
const FORMAT: &str = "1";
/// Begins a script of two layers. The offset of the second follows, as a little-endian `u32`.
const LAYERED: &[u8] = b"\0layers\0";
/// The most of an image that tasks use without being charged for it. An interpreter writes to little of
/// its image, but an untrusted one could write to all of it.
const FREE_BYTES: usize = 32 * MIB;

/// The interpreters that loaded scripts are using.
#[derive(Default)]
pub struct Interpreters(Mutex<HashMap<Digest, Weak<OnceCell<InterpreterParts>>>>);

#[derive(Clone)]
pub struct Interpreter(Arc<OnceCell<InterpreterParts>>);

struct InterpreterParts {
    component: Component,
    /// The memory before any script.
    memory: Module,
    no_patch: Module,
}

impl Interpreters {
    pub async fn get(&self, cache: &Arc<CodeCache>, blob: &Blob) -> Result<Interpreter, Failure> {
        let cell = {
            let mut known = self.0.lock();
            known.retain(|_, cell| cell.strong_count() > 0);
            let cell = known.get(&blob.digest).and_then(Weak::upgrade).unwrap_or_default();
            known.insert(blob.digest, Arc::downgrade(&cell));
            cell
        };
        cell.get_or_try_init(|| InterpreterParts::load(cache, blob)).await?;
        Ok(Interpreter(cell))
    }
}

impl InterpreterParts {
    async fn load(cache: &Arc<CodeCache>, blob: &Blob) -> Result<Self, Failure> {
        let component_key = key("interpreter", blob.digest);
        let memory_key = key("memory", blob.digest);
        let (component, memory) = match tokio::try_join!(cache.get(component_key), cache.get(memory_key))? {
            (Some(component), Some(memory)) => (component, memory),
            _ => {
                let blob = blob.clone();
                let unfit =
                    |why| invalid_plugin(format_args!("has a script, but no interpreter that can take one: {why:#}"));
                let SplitInterpreter { component, memory } =
                    run_blocking(move || split::split(&read_component(&blob)?).map_err(unfit)).await?;
                (cache.compile(component_key, component).await?, cache.compile(memory_key, memory).await?)
            }
        };
        let empty = image::patch(&[], &[]);
        let no_patch = cache.get_or_compile(Digest::of(&empty), async { Ok(empty) }).await?;
        Ok(Self { component, memory, no_patch })
    }
}

impl Interpreter {
    fn parts(&self) -> &InterpreterParts {
        self.0.get().expect("an interpreter is handed out only once it is loaded")
    }

    /// Links the interpreter to start from `image`, or from no script at all, on top of `base` if there is one.
    pub fn link(
        &self,
        linker: &Linker<Guest>,
        base: Option<&Module>,
        image: Option<&Module>,
    ) -> Result<LinkedPlugin, Failure> {
        let InterpreterParts { component, memory, no_patch } = self.parts();
        let memory = base.unwrap_or(memory);
        let (memory, patch) = match image {
            // A patch imports the memory that it writes to, and a whole image imports nothing.
            Some(patch) if patch.imports().len() > 0 => (memory, patch),
            Some(whole) => (whole, no_patch),
            None => (memory, no_patch),
        };
        let mut linker = linker.clone();
        let mut define = || {
            linker.root().module(MEMORY, memory)?;
            linker.root().module(PATCH, patch)?;
            stub_build_time_imports(&mut linker, component)
        };
        define().map_err(|error| invalid_plugin(format_args!("cannot be linked: {error:#}")))?;
        let pages = memory.resources_required().max_initial_memory_size.unwrap_or(0);
        let image_bytes = pages as usize * image::PAGE_BYTES;
        let needs = InstanceNeeds { slots: 1, shared_bytes: image_bytes.min(FREE_BYTES), image_bytes };
        Ok(LinkedPlugin::with_needs(&linker, component, needs)?.keeping_alive(self.0.clone()))
    }
}

/// An interpreter's toolchain may have given it `local:` imports, which served only to build it.
fn stub_build_time_imports(linker: &mut Linker<Guest>, component: &Component) -> wasmtime::Result<()> {
    let engine = component.engine();
    for (name, import) in component.component_type().imports(engine).filter(|(name, _)| name.starts_with("local:")) {
        let ComponentItem::ComponentInstance(interface) = import.ty else { continue };
        let mut stubs = linker.instance(name)?;
        for (function, _) in interface.exports(engine) {
            stubs.func_new(function, |_, _, _, _| wasmtime::bail!("only the script's own bundle can be imported"))?;
        }
    }
    Ok(())
}

/// Where the cache keeps the image of `code`.
pub fn image_key(code: &Code, environment: &Environment) -> Digest {
    key(&format!("image {}", Json::of(&environment.digest())), code.digest())
}

/// As [`image_key`], for the second layer. Loading the first again gives another `base`, which an old patch would corrupt.
pub fn based_image_key(code: &Code, environment: &Environment, base: &Module) -> Digest {
    key(image::base_id(base), image_key(code, environment))
}

/// Where the cache keeps the image of the first layer of `code`.
pub fn layer_key(code: &Code, layer: &[u8], environment: &Environment) -> Digest {
    key(&format!("base {} {}", code.component.digest, Json::of(&environment.digest())), Digest::of(layer))
}

/// The two layers of a script, if it has them. Only the start of any other script is read.
pub async fn read_layers(script: &Blob) -> Result<Option<(Vec<u8>, Vec<u8>)>, Failure> {
    let script = script.clone();
    run_blocking(move || {
        let mut start = [0; LAYERED.len()];
        // If the file cannot be read, that is reported once it is needed.
        if File::open(&script.path).and_then(|mut file| file.read_exact(&mut start)).is_err() || start != LAYERED {
            return Ok(None);
        }
        let mut first = read_blob(&script)?;
        let offset = first.get(LAYERED.len()..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
        let Some(offset) = offset.filter(|offset| *offset as usize <= first.len()) else { return Ok(None) };
        let second = first.split_off(offset as usize);
        Ok(Some((first, second)))
    })
    .await
}

fn key(part: &str, of: Digest) -> Digest {
    Digest::of(format!("{part} {FORMAT} {of}"))
}

pub async fn read(script: &Blob) -> Result<Vec<u8>, Failure> {
    let script = script.clone();
    run_blocking(move || read_blob(&script)).await
}

#[derive(Clone, Copy)]
pub enum ImageKind {
    /// For tasks to start from.
    Final,
    /// For another layer to be loaded on.
    Base,
}

/// Runs the top level of `script` in an instance of `start`, and returns the image as a core module.
///
/// The `untouched` store holds a second instance to compare with, which is cheaper than a copy.
pub async fn take_image(
    mut store: Store<Guest>,
    mut untouched: Store<Guest>,
    start: &LinkedPlugin,
    script: &[u8],
    kind: ImageKind,
) -> Result<Vec<u8>, Abort> {
    let instance = start.pre.instantiate_async(&mut store).await?;
    let load = instance.get_typed_func::<(&[u8],), (Result<(), String>,)>(&mut store, "load");
    let load = load.map_err(|_| FailureKind::Graph.because("its interpreter does not export `load`"))?;
    load.call_async(&mut store, (script,)).await?.0.map_err(Abort::Raised)?;
    let after = dump(&mut store, instance).await?;
    if let ImageKind::Base = kind {
        return Ok(image::base(after.as_le_slice(&store)));
    }
    let instance = start.pre.instantiate_async(&mut untouched).await?;
    let before = dump(&mut untouched, instance).await?;
    Ok(image::between(before.as_le_slice(&untouched), &words::set_requested(script, after.as_le_slice(&store))))
}

async fn dump(store: &mut Store<Guest>, instance: Instance) -> wasmtime::Result<WasmList<u8>> {
    // The list is only looked at, never copied out.
    store.set_hostcall_fuel(usize::MAX);
    let dump = instance.get_typed_func::<(), (WasmList<u8>,)>(&mut *store, DUMP)?;
    let (memory,) = dump.call_async(&mut *store, ()).await?;
    Ok(memory)
}
