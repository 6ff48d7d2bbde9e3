//! Standard output and standard error, which lead to the task's log.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::cli::{stderr, stdout};
use wasmtime_wasi::p2::{DynOutputStream, OutputStream, Pollable, StreamError, StreamResult};

use crate::guest::Guest;
use crate::log::Stream;
use crate::session::Session;

const WRITE_BYTES: usize = 64 << 10;

struct Printer(Arc<Session>, Stream);

#[async_trait]
impl Pollable for Printer {
    async fn ready(&mut self) {}
}

impl OutputStream for Printer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let Self(session, stream) = self;
        let written = session.log.lock().write(&*session.task.host, *stream, &bytes);
        written.map_err(|failure| StreamError::Trap(failure.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}

impl Guest {
    fn printer(&mut self, stream: Stream) -> Result<Resource<DynOutputStream>> {
        let printer: DynOutputStream = Box::new(Printer(self.session.clone(), stream));
        Ok(self.wasi().table.push(printer)?)
    }
}

impl stdout::Host for Guest {
    fn get_stdout(&mut self) -> Result<Resource<DynOutputStream>> {
        self.printer(Stream::Stdout)
    }
}

impl stderr::Host for Guest {
    fn get_stderr(&mut self) -> Result<Resource<DynOutputStream>> {
        self.printer(Stream::Stderr)
    }
}
