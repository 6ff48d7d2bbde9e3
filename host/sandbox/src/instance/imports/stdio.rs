//! Standard output and standard error, which lead to the task's log.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::cli::{stderr, stdout};
use wasmtime_wasi::p2::{DynOutputStream, OutputStream, Pollable, StreamError, StreamResult};

use crate::instance::guest::Guest;
use crate::task::{RunningTask, StdStream};

const WRITE_BYTES: usize = 64 << 10;

struct Printer(Arc<RunningTask>, StdStream);

#[async_trait]
impl Pollable for Printer {
    async fn ready(&mut self) {}
}

impl OutputStream for Printer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let Self(task, stream) = self;
        let written = task.log.lock().write(task.host(), *stream, &bytes);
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
    fn printer(&mut self, stream: StdStream) -> Result<Resource<DynOutputStream>> {
        let printer: DynOutputStream = Box::new(Printer(self.task.clone(), stream));
        Ok(self.wasi().table.push(printer)?)
    }
}

impl stdout::Host for Guest {
    fn get_stdout(&mut self) -> Result<Resource<DynOutputStream>> {
        self.printer(StdStream::Stdout)
    }
}

impl stderr::Host for Guest {
    fn get_stderr(&mut self) -> Result<Resource<DynOutputStream>> {
        self.printer(StdStream::Stderr)
    }
}
