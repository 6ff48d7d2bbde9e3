//! The `osier:node/host` interface.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use indexmap::IndexMap;
use osier_graph::{Failure, FailureKind};
use rand::Rng as _;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Engine, Result};

use self::bindings::osier::node::host;
use crate::calls::Started;
use crate::limits::{self, check_size, passed};
use crate::pool::{Footprint, Pool};
use crate::session::{Attached, Session};
use crate::stop::{Stop, parse_json};
use crate::task::{LiveEvent, ReadError};
use crate::wasi::Wasi;
use crate::{capability, wasi};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        interfaces: "import osier:node/host@0.1.0;",
        imports: { "osier:node/host.wait": async | trappable, default: trappable },
    });
}

/// What a store holds for its instance.
pub struct Guest {
    pub session: Attached,
    pub footprint: Footprint,
    pub wasi: Option<Box<Wasi>>,
    /// Calls that `wait` has yet to report.
    unreported: IndexMap<u32, Started>,
    next_call: u32,
    choices: usize,
    choice_bytes: usize,
}

pub fn linker(engine: &Engine) -> Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasi::link(&mut linker)?;
    host::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    Ok(linker)
}

impl Guest {
    /// For code that runs outside any task, whose memory is not charged to the pool.
    pub fn uncharged(session: &Arc<Session>) -> Self {
        Self::new(session, None, 0)
    }

    /// Its memory, past the `shared` bytes, counts against `pool` if one is given.
    pub fn new(session: &Arc<Session>, pool: Option<Arc<Pool>>, shared: usize) -> Self {
        let (session, footprint) = (Attached::to(session.clone()), Footprint::new(session.clone(), pool, shared));
        Self { session, footprint, wasi: None, unreported: IndexMap::new(), next_call: 0, choices: 0, choice_bytes: 0 }
    }

    /// Turns a failure into the guest's `err`, or into a trap.
    fn tell<T>(&self, result: Result<T, Failure>) -> Result<Result<T, String>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(failure) => Ok(Err(self.session.refuse(failure)?)),
        }
    }

    fn tell_read<T>(&self, result: Result<T, ReadError>) -> Result<Result<T, String>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(ReadError::Failed(failure)) => self.tell(Err(failure)),
            Err(ReadError::Blocked) => Err(Stop::Blocked.into()),
        }
    }

    fn try_choose(&mut self, node: &str, input: Option<&str>) -> Result<(), Failure> {
        let task = &self.session.task;
        let parsed = input.map(|input| parse_json("the input to `send`", input, FailureKind::Node)).transpose()?;
        self.choices += 1;
        self.choice_bytes += input.map_or(0, str::len).max(limits::SMALLEST_ITEM_BYTES);
        if self.choices > limits::FAN_OUT {
            return Err(passed("fan-out", limits::FAN_OUT));
        }
        // The host keeps these for the node, so they are held to the node's own limit.
        check_size("fan-out memory", self.choice_bytes, task.limits.memory as usize)?;
        task.host.choose(node, parsed)
    }
}

impl host::Host for Guest {
    fn keys(&mut self) -> Result<Vec<String>> {
        Ok(self.session.task.host.keys())
    }

    fn read(&mut self, key: String) -> Result<Result<Option<String>, String>> {
        self.tell_read(self.session.task.host.read(&key))
    }

    fn tail(&mut self, key: String, n: u32) -> Result<Result<String, String>> {
        self.tell_read(self.session.task.host.tail(&key, n))
    }

    fn count(&mut self, key: String) -> Result<Result<u32, String>> {
        self.tell_read(self.session.task.host.count(&key))
    }

    fn input(&mut self) -> Result<String> {
        Ok(self.session.task.input.text().to_owned())
    }

    fn config(&mut self) -> Result<String> {
        Ok(self.session.task.config.text().to_owned())
    }

    fn context(&mut self) -> Result<Result<String, String>> {
        let task = &self.session.task;
        let denied = || FailureKind::Denied.because("the run's context is not granted; set `allow.context = true`");
        self.tell(task.grants.context.then(|| task.context.text().to_owned()).ok_or_else(denied))
    }

    fn interrupt(&mut self, question: String) -> Result<String> {
        let question = parse_json("the question", &question, FailureKind::Node)?;
        Ok(self.session.interrupt(question)?.text().to_owned())
    }

    fn emit(&mut self, value: String) -> Result<()> {
        self.session.cpu.lock().host_call()?;
        Ok(self.session.emit(LiveEvent::Custom(parse_json("the event", &value, FailureKind::Node)?))?)
    }

    fn log(&mut self, text: String) -> Result<()> {
        Ok(self.session.log.lock().write_lines(&*self.session.task.host, &text)?)
    }

    fn choose(&mut self, node: String, input: Option<String>) -> Result<Result<(), String>> {
        let chosen = self.try_choose(&node, input.as_deref());
        self.tell(chosen)
    }

    fn report_causes(&mut self, messages: Vec<String>) -> Result<()> {
        self.session.report_causes(&messages);
        Ok(())
    }

    fn now(&mut self) -> Result<u64> {
        Ok(self.session.journal.lock().now()?)
    }

    fn random(&mut self) -> Result<u64> {
        Ok(self.session.journal.lock().random().next_u64())
    }

    fn start(&mut self, capability: String, request: String) -> Result<u32> {
        self.session.cpu.lock().host_call()?;
        let started = capability::start(&self.session, &capability, &request)?;
        let call = self.next_call;
        self.next_call += 1;
        self.unreported.insert(call, started);
        Ok(call)
    }

    async fn wait(&mut self, call: Option<u32>) -> Result<(u32, Result<String, String>)> {
        let among = match call {
            Some(call) => self.unreported.get_index_of(&call).map_or(0..0, |index| index..index + 1),
            None => 0..self.unreported.len(),
        };
        if among.is_empty() {
            return Err(FailureKind::Node.because("waited for a call that is not under way").into());
        }
        let (first, reply) = poll_fn(|cx| {
            let calls = self.unreported[among.clone()].iter_mut();
            let ended = calls.filter_map(|(call, started)| started.poll(cx).map(|ended| (ended, *call)));
            let first = ended.min_by_key(|(ended, call)| (ended.order, *call));
            first.map_or(Poll::Pending, |(ended, call)| Poll::Ready((call, ended.reply.clone())))
        })
        .await;
        self.unreported.swap_remove(&first);
        Ok((first, self.tell(reply.map(|reply| reply.text().to_owned()))?))
    }
}
