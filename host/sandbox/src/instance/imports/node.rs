//! The `osier:node/host` interface.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use osier_graph::{Failure, FailureKind};
use rand::Rng as _;
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker};

use self::bindings::osier::node::host;
use crate::capability::CallHandle;
use crate::instance::guest::Guest;
use crate::limits::{self, check_size, passed};
use crate::task::{Abort, Awaited, LiveEvent, ReadError, RunningTask, Wait, is_fatal, parse_json};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        interfaces: "import osier:node/host@0.1.0;",
        imports: { "osier:node/host.wait": async | trappable, default: trappable },
    });
}

pub fn link(linker: &mut Linker<Guest>) -> Result<()> {
    host::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)
}

impl Guest {
    /// Converts a failure to the guest's `err`, or to a trap if the guest may not handle it.
    fn respond<T>(&self, result: Result<T, Failure>) -> Result<Result<T, String>> {
        match result {
            Ok(value) => {
                self.task.refusals.request_succeeded();
                Ok(Ok(value))
            }
            Err(failure) if is_fatal(&failure) => Err(Abort::Failed(failure).into()),
            Err(failure) => {
                if failure.kind == FailureKind::Denied {
                    self.task.host().denied(&failure);
                }
                self.task.refusals.refused(&failure);
                Ok(Err(failure.message))
            }
        }
    }

    fn respond_to_read<T>(&self, result: Result<T, ReadError>) -> Result<Result<T, String>> {
        match result {
            Ok(value) => self.respond(Ok(value)),
            Err(ReadError::Failed(failure)) => self.respond(Err(failure)),
            Err(ReadError::Blocked) => Err(Abort::Blocked.into()),
        }
    }

    fn try_choose(&mut self, node: &str, input: Option<&str>) -> Result<(), Failure> {
        let parsed = input.map(|input| parse_json("the input to `send`", input, FailureKind::Node)).transpose()?;
        self.choices += 1;
        self.choice_bytes += input.map_or(0, str::len).max(limits::SMALLEST_ITEM_BYTES);
        if self.choices > limits::FAN_OUT {
            return Err(passed("fan-out", limits::FAN_OUT));
        }
        // The host keeps the inputs on the node's behalf, so the node's memory limit applies to them.
        check_size("fan-out memory", self.choice_bytes, self.task.spec.limits.memory as usize)?;
        self.task.charge(&mut self.choice_charge, self.choice_bytes)?;
        self.task.host().choose(node, parsed)
    }
}

impl host::Host for Guest {
    fn keys(&mut self) -> Result<Vec<String>> {
        Ok(self.task.host().keys())
    }

    fn read(&mut self, key: String) -> Result<Result<Option<String>, String>> {
        self.respond_to_read(self.task.host().read(&key))
    }

    fn tail(&mut self, key: String, n: u32) -> Result<Result<String, String>> {
        self.respond_to_read(self.task.host().tail(&key, n))
    }

    fn count(&mut self, key: String) -> Result<Result<u32, String>> {
        self.respond_to_read(self.task.host().count(&key))
    }

    fn input(&mut self) -> Result<String> {
        Ok(self.task.spec.input.text().to_owned())
    }

    fn config(&mut self) -> Result<String> {
        Ok(self.task.spec.config.text().to_owned())
    }

    fn context(&mut self) -> Result<Result<String, String>> {
        let spec = &self.task.spec;
        self.respond(if spec.grants.context {
            Ok(spec.context.text().to_owned())
        } else {
            Err(FailureKind::Denied
                .because("the run's context is not granted; set `allow.context = true`")
                .under("allow.context"))
        })
    }

    fn task(&mut self) -> Result<String> {
        self.task.cpu.lock().host_call()?;
        let current = self.task.host().task_info();
        Ok(self.task.journal.lock().task_info(current).text().to_owned())
    }

    fn attempt(&mut self) -> Result<u32> {
        Ok(self.task.host().attempt())
    }

    fn environment(&mut self) -> Result<Vec<(String, String)>> {
        self.task.cpu.lock().host_call()?;
        Ok(self.task.spec.grants.environment.variables().clone().into_iter().collect())
    }

    fn files(&mut self) -> Result<Vec<(String, u64)>> {
        self.task.cpu.lock().host_call()?;
        let files = self.task.spec.grants.environment.files();
        Ok(files.iter().map(|(path, file)| (path.clone(), file.content.len() as u64)).collect())
    }

    fn read_file(&mut self, path: String) -> Result<Option<Vec<u8>>> {
        self.task.cpu.lock().host_call()?;
        Ok(self.task.spec.grants.environment.files().get(&path).map(|file| file.content.to_vec()))
    }

    fn interrupt(&mut self, question: String) -> Result<String> {
        self.task.host().check_interrupt()?;
        let question = parse_json("the question", &question, FailureKind::Node)?;
        let answer = self.task.interrupt(question)?;
        self.task.refusals.request_succeeded();
        Ok(answer.text().to_owned())
    }

    fn emit(&mut self, value: String) -> Result<()> {
        self.task.cpu.lock().host_call()?;
        Ok(self.task.emit(LiveEvent::Custom(parse_json("the event", &value, FailureKind::Node)?))?)
    }

    fn emit_token(&mut self, text: String, message: String, metadata: String) -> Result<()> {
        self.task.cpu.lock().host_call()?;
        let message = parse_json("the token's message", &message, FailureKind::Node)?;
        let metadata = parse_json("the token's metadata", &metadata, FailureKind::Node)?;
        Ok(self.task.emit(LiveEvent::MessageChunk { text, message, metadata })?)
    }

    fn log(&mut self, text: String) -> Result<()> {
        Ok(self.task.log.lock().write_lines(self.task.host(), &text)?)
    }

    fn choose(&mut self, node: String, input: Option<String>) -> Result<Result<(), String>> {
        let chosen = self.try_choose(&node, input.as_deref());
        self.respond(chosen)
    }

    fn now(&mut self) -> Result<u64> {
        Ok(self.task.journal.lock().now()?)
    }

    fn random(&mut self) -> Result<u64> {
        Ok(self.task.journal.lock().random().next_u64())
    }

    fn start(&mut self, capability: String, request: String) -> Result<u32> {
        self.task.cpu.lock().host_call()?;
        let request = parse_json("the request", &request, FailureKind::Node);
        let handle = self.capabilities.start(&self.task, &capability, request)?;
        let call = self.next_call;
        self.next_call += 1;
        self.unreported_calls.insert(call, handle);
        Ok(call)
    }

    async fn wait(&mut self, call: Option<u32>) -> Result<(u32, Result<String, String>)> {
        let candidates = match call {
            Some(call) => self.unreported_calls.get_index_of(&call).map_or(0..0, |index| index..index + 1),
            None => 0..self.unreported_calls.len(),
        };
        if candidates.is_empty() {
            return Err(FailureKind::Node.because("waited for a call that is not under way").into());
        }
        let task: &RunningTask = &self.task;
        let (call, piece) = poll_fn(|cx| {
            let calls = self.unreported_calls[candidates.clone()].iter_mut();
            let Some((_, call)) = calls.filter_map(|(call, handle)| Some((handle.poll_position(cx)?, *call))).min()
            else {
                task.calls.lock().is_blocked = true;
                task.calls.lock().wait.get_or_insert_with(|| {
                    let awaited = self.unreported_calls[candidates.clone()].values().map(|it| it.replies.clone());
                    Wait { since: Instant::now(), awaited: awaited.collect() }
                });
                let children = self.unreported_calls[candidates.clone()].values().filter(|it| it.child.is_some());
                let mut children = children.peekable();
                if let Some(place) = children.peek().and_then(|handle| handle.child) {
                    let awaited = if call.is_some() { Awaited::Place(place) } else { Awaited::Any };
                    task.children.lock().set_awaited(awaited);
                }
                let is_stuck = children.peek().is_some() && children.all(CallHandle::is_stopped_child);
                return if is_stuck { Poll::Ready(Err(Abort::Suspended)) } else { Poll::Pending };
            };
            self.unreported_calls[&call].poll_piece(cx).map(|piece| Ok((call, piece)))
        })
        .await?;
        self.task.children.lock().set_awaited(Awaited::None);
        self.task.calls.lock().wait = None;
        self.task.calls.lock().is_blocked = false;
        if piece.is_last
            && let Some(place) = self.unreported_calls.swap_remove(&call).and_then(|handle| handle.child)
        {
            self.task.children.lock().mark_received(place);
        }
        Ok((call, self.respond(piece.value.map(|value| value.text().to_owned()))?))
    }

    fn cancel(&mut self, call: u32) -> Result<()> {
        if let Some(id) = self.unreported_calls.swap_remove(&call).and_then(|handle| handle.live_id()) {
            self.task.interest.cancel(id);
        }
        Ok(())
    }

    fn report_causes(&mut self, messages: Vec<String>) -> Result<()> {
        self.task.cpu.lock().host_call()?;
        self.task.refusals.report_causes(&messages);
        Ok(())
    }

    fn retry_after(&mut self, milliseconds: Option<u64>) -> Result<()> {
        self.task.host().retry_after(milliseconds.map(Duration::from_millis));
        Ok(())
    }
}
