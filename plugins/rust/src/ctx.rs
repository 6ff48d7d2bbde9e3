use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::value::{decode, encode};
use crate::{EmbedOptions, Memory, Pending, RawRequest, RawResponse, Request, Response, Result, Value, host};

/// All that a task can ask of the host, besides state.
pub struct Ctx(pub(crate) ());

#[derive(Deserialize)]
struct TaskNames {
    thread: String,
    run: String,
    node: String,
    caller: Option<String>,
}

#[derive(Serialize)]
struct TimedQuestion<Q, T> {
    question: Q,
    timeout: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<T>,
}

#[derive(Serialize)]
struct CallRequest<'a, T> {
    node: &'a str,
    input: T,
}

#[derive(Serialize)]
struct McpServer<'a> {
    server: &'a str,
}

#[derive(Serialize)]
struct McpRequest<'a, T> {
    server: &'a str,
    tool: &'a str,
    arguments: T,
}

#[derive(Serialize)]
struct EmbedRequest<'a> {
    input: Vec<&'a str>,
    #[serde(flatten)]
    options: EmbedOptions,
}

impl Ctx {
    /// The fan-out item, a tool's arguments or a call's input, or `null`.
    pub fn input<T: DeserializeOwned>(&self) -> Result<T> {
        decode("the input", &host::input())
    }

    /// The node's `config`, or `{}`.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        decode("the config", &host::config())
    }

    /// The run's context, or `{}`.
    pub fn context<T: DeserializeOwned>(&self) -> Result<T> {
        decode("the context", &host::context()?)
    }

    /// An environment variable that the graph file grants. Unlike `std::env`, this works on `wasm32-unknown-unknown` too.
    pub fn env(&self, name: &str) -> Option<String> {
        host::environment().into_iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// A file that `allow.files` grants, by its path from the graph's folder.
    pub fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        host::read_file(path).ok_or_else(|| format!("there is no file `{path}` in the node's `allow.files`").into())
    }

    /// The name of the task's thread.
    pub fn thread(&self) -> Result<String> {
        Ok(self.names()?.thread)
    }

    /// The id of the task's run. A resumed task keeps the one that it first saw.
    pub fn run(&self) -> Result<String> {
        Ok(self.names()?.run)
    }

    /// The name of the task's node.
    pub fn node(&self) -> Result<String> {
        Ok(self.names()?.node)
    }

    /// The node that this one runs for, as its tool or through [`call`](Self::call).
    pub fn caller(&self) -> Result<Option<String>> {
        Ok(self.names()?.caller)
    }

    fn names(&self) -> Result<TaskNames> {
        decode("the task", &host::task())
    }

    /// The last `n` items of a list, at the cost of only those.
    pub fn tail<T: DeserializeOwned>(&self, key: &str, n: u32) -> Result<Vec<T>> {
        decode(format_args!("state key `{key}`"), &host::tail(key, n)?)
    }

    /// How many items a list has.
    pub fn count(&self, key: &str) -> Result<u32> {
        Ok(host::count(key)?)
    }

    /// Pauses until someone answers `question`. The task then runs again from its start, with all that it
    /// did before replayed, and this call returns the answer.
    pub fn interrupt<T: DeserializeOwned>(&self, question: impl Serialize) -> Result<T> {
        decode("the answer", &host::interrupt(&encode("the question", &question)?))
    }

    /// As [`Ctx::interrupt`], with a deadline `timeout` milliseconds after the question is first asked. After that
    /// it returns `default` or, without one, an error.
    pub fn interrupt_within<T: Serialize + DeserializeOwned>(
        &self,
        question: impl Serialize,
        timeout: u64,
        default: Option<T>,
    ) -> Result<T> {
        Pending::start("interrupt", &TimedQuestion { question, timeout, default }).wait()
    }

    /// Sends a live event to whoever streams the run.
    pub fn emit(&self, value: impl Serialize) -> Result<()> {
        host::emit(&encode("the event", &value)?);
        Ok(())
    }

    /// Adds to the task's log. Unlike `println!`, this works on `wasm32-unknown-unknown` too.
    pub fn log(&self, text: impl ToString) {
        host::log(&text.to_string());
    }

    /// Chooses a node from this one's `goto` list to run next.
    pub fn goto(&self, node: &str) -> Result<()> {
        Ok(host::choose(node, None)?)
    }

    /// Starts one fan-out task of a node from this one's `goto` list.
    pub fn send(&self, node: &str, input: impl Serialize) -> Result<()> {
        Ok(host::choose(node, Some(&encode("the input to `send`", &input)?))?)
    }

    /// The time: real on a first run, repeated on a replay.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(host::now())
    }

    /// Random bits: fresh on a first run, repeated on a replay.
    pub fn random(&self) -> u64 {
        host::random()
    }

    /// Starts a wait.
    pub fn sleep(&self, milliseconds: u64) -> Pending<()> {
        Pending::start("sleep", &milliseconds)
    }

    /// Starts an HTTP request whose response is text. Any other body is an error. Needs `allow.http`.
    pub fn http(&self, request: Request) -> Pending<Response> {
        Pending::start("http", &request)
    }

    /// As [`http`](Self::http), but the response has the exact bytes of its body and each value of a repeated header.
    ///
    /// It takes a [`Request`], or one with a body of bytes from [`Request::bytes`].
    pub fn http_raw(&self, request: impl Into<RawRequest>) -> Pending<RawResponse> {
        Pending::start("http", &request.into())
    }

    /// Starts a model call, whose reply is the assistant's message. Needs `allow.models`.
    ///
    /// `request` is a chat completion body, such as `json!({"messages": messages})`.
    pub fn chat(&self, request: impl Serialize) -> Pending<Value> {
        Pending::start("chat", &request)
    }

    /// Starts asking a model for the embedding of each text. Needs `allow.models`.
    pub fn embed(&self, texts: &[impl AsRef<str>], options: EmbedOptions) -> Pending<Vec<Vec<f32>>> {
        Pending::start("embed", &EmbedRequest { input: texts.iter().map(AsRef::as_ref).collect(), options })
    }

    /// Starts a node from this one's `calls` as a child task. The reply is what it returns, or why it failed.
    pub fn call<T: DeserializeOwned>(&self, node: &str, input: impl Serialize) -> Pending<T> {
        Pending::start("call", &CallRequest { node, input })
    }

    /// Starts a call to a tool of an MCP server. Needs `allow.mcp`. The tool's own error is a reply with `isError`.
    pub fn mcp(&self, server: &str, tool: &str, arguments: impl Serialize) -> Pending<Value> {
        Pending::start("mcp", &McpRequest { server, tool, arguments })
    }

    /// Starts listing the tools of an MCP server that the graph file offers. Needs `allow.mcp`.
    pub fn mcp_tools(&self, server: &str) -> Pending<Vec<Value>> {
        Pending::start("mcp.tools", &McpServer { server })
    }

    /// Starts a call to a capability that the program embedding Osier has registered. The node needs its grant.
    pub fn capability<T: DeserializeOwned>(&self, name: &str, request: impl Serialize) -> Pending<T> {
        Pending::start(name, &request)
    }

    /// Values shared across threads. Needs `allow.memory`.
    pub fn memory(&self) -> Memory {
        Memory(())
    }
}
