//! What a client asks of a run, and what it is told of one.

use indexmap::IndexMap;
use osier::graph::{Graph, Name, suggest};
use osier::{Failure, FailureKind, Json, ThreadState};
use osier_runs::{
    BusyPolicy, CancelMode, DecodedRequest, EventEncoder, Protocol, QueuedRun, RunInstructions, RunPurpose, RunRecord,
    RunThread, Stage, StreamEvent,
};
use osier_store::Assistant;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checkpoint::checkpoint_label;
use super::command::Command;
use super::events::{self, StreamEncoder, StreamMode};
use super::messages::{delta_in, values_out};
use super::state::{WireInterrupt, interrupts};
use super::{WireError, merged, time};
use crate::error::{ApiError, Result};
use crate::openapi::Object;
use crate::request::declared_keys;
use crate::request::field::{Ignored, Unsupported, nested, object, one_or_many, or_default};

const MAX_AFTER_SECONDS: f64 = 100.0 * 366.0 * 86_400.0;

/// LangGraph's wire format, as the run queue needs it.
pub struct LangGraphProtocol;

/// The body of a request for a run. It is stored, so every form that was ever accepted must still parse.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "A request for a run.")]
pub struct RunRequest {
    /// A graph's name, or a stored assistant's id.
    pub assistant_id: String,
    pub input: Option<Json>,
    #[serde(default, deserialize_with = "nested")]
    command: Command,
    #[serde(default, deserialize_with = "nested")]
    config: RunConfig,
    #[serde(default, deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    context: Option<Json>,
    #[serde(default, deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    checkpoint: Option<Json>,
    checkpoint_id: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    interrupt_before: Vec<Name>,
    #[serde(default, deserialize_with = "one_or_many")]
    interrupt_after: Vec<Name>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub stream_mode: Vec<StreamMode>,
    #[serde(default, deserialize_with = "or_default")]
    pub stream_subgraphs: bool,
    #[serde(default, deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    pub metadata: Option<Json>,
    #[serde(default, deserialize_with = "or_default")]
    multitask_strategy: MultitaskStrategy,
    #[serde(default, deserialize_with = "or_default")]
    if_not_exists: IfNotExists,
    #[serde(default, deserialize_with = "or_default")]
    on_completion: OnCompletion,
    #[serde(default, deserialize_with = "or_default")]
    on_disconnect: OnDisconnect,
    after_seconds: Option<f64>,
    webhook: Option<String>,
    /// Osier's own, which marks the run that the server starts at a question's deadline.
    #[serde(default, deserialize_with = "or_default")]
    only_if_timed_out: bool,
    // These have no effect, since every run is durable, resumable and strict.
    #[serde(default, rename = "durability")]
    _durability: Ignored,
    #[serde(default, rename = "checkpoint_during")]
    _checkpoint_during: Ignored,
    #[serde(default, rename = "stream_resumable")]
    _stream_resumable: Ignored,
    #[serde(default, rename = "strict_resume")]
    _strict_resume: Ignored,
    // These need LangSmith.
    #[serde(default, rename = "feedback_keys")]
    _feedback_keys: Unsupported,
    #[serde(default, rename = "langsmith_tracer")]
    _langsmith_tracer: Unsupported,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunConfig {
    #[serde(deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    configurable: Option<Json>,
    recursion_limit: Option<u64>,
    #[serde(rename = "tags")]
    _tags: Ignored,
    #[serde(rename = "metadata")]
    _metadata: Ignored,
    #[serde(rename = "run_name")]
    _run_name: Ignored,
}

/// The fields of `checkpoint` and of `config.configurable` that say where a run goes on from.
#[derive(Default, Deserialize)]
struct StartingPoint {
    checkpoint_id: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MultitaskStrategy {
    #[default]
    Enqueue,
    Reject,
    Interrupt,
    Rollback,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum IfNotExists {
    #[default]
    Reject,
    Create,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnCompletion {
    #[default]
    Delete,
    Keep,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnDisconnect {
    #[default]
    Continue,
    Cancel,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Run")]
pub struct WireRun<'a> {
    run_id: &'a str,
    thread_id: &'a str,
    assistant_id: String,
    status: &'static str,
    created_at: String,
    updated_at: String,
    metadata: Json,
    multitask_strategy: Json,
    kwargs: &'a Json,
    error: Option<WireError<'a>>,
}

#[derive(Serialize)]
struct FailedResult<'a> {
    #[serde(rename = "__error__")]
    error: WireError<'a>,
}

#[derive(Serialize)]
pub struct Interrupted<'a> {
    #[serde(rename = "__interrupt__")]
    pub interrupts: Vec<WireInterrupt<'a>>,
}

impl RunRequest {
    pub fn parse(body: &Json) -> Result<Self> {
        let request: Self = crate::request::parse(body)?;
        if request.command.resume.is_some() && request.input.as_ref().is_some_and(|input| input.text() != "{}") {
            tracing::warn!("the `input` of a request that has `command.resume` was left out");
        }
        Self::complete(request)
    }

    pub fn parse_stored(body: &Json) -> Result<Self> {
        Self::complete(crate::request::parse_stored(body)?)
    }

    /// Its `input` without the keys that `graph` does not declare, if it has any.
    pub fn input_without_undeclared_keys(&self, graph: &Graph) -> Result<Option<Json>> {
        let Some(input) = &self.input else { return Ok(None) };
        let declared = declared_keys(graph, input)?;
        Ok((declared.text().len() < input.text().len()).then_some(declared))
    }

    /// `body`, from which this was parsed, with the settings of its assistant's current version beneath its own.
    pub fn body_with_settings(&self, body: &Json, assistant: &Assistant) -> Json {
        let Assistant { id, current, .. } = assistant;
        let mut own_config = body.get("config").and_then(|config| config.entries()).unwrap_or_default();
        own_config.retain(|_, value| !value.is_null());
        let metadata = merged(&current.metadata, &self.metadata.clone().unwrap_or_else(Json::empty_object));
        let origin = serde_json::json!({"assistant_id": id, "assistant_version": current.number});
        // With no context at all, a resume keeps its thread's.
        let context = match self.full_context() {
            None if current.context.text() == "{}" => Json::null(),
            own => merged(&current.context, &own.unwrap_or_else(Json::empty_object)),
        };
        let settings = IndexMap::from([
            ("assistant_id", Json::of(id)),
            ("config", merged(&current.config, &Json::of(&own_config))),
            ("context", context),
            ("metadata", merged(&metadata, &origin.into())),
        ]);
        merged(body, &Json::of(&settings))
    }

    fn complete(mut request: Self) -> Result<Self> {
        // Front ends send an empty input with each command, or their own copy of the state with an answer.
        if !request.command.is_empty() {
            request.input.take_if(|input| input.text() == "{}" || request.command.resume.is_some());
        }
        if request.stream_mode.is_empty() {
            request.stream_mode.push(StreamMode::Values);
        }
        let named = StartingPoint::parse("checkpoint", request.checkpoint.as_ref())?;
        let configured = StartingPoint::parse("config.configurable", request.config.configurable.as_ref())?;
        request.checkpoint_id = named.checkpoint_id.or(request.checkpoint_id).or(configured.checkpoint_id);
        Ok(request)
    }

    /// `name` is the thread in the request's path, if it has one.
    pub fn thread(&self, name: Option<String>) -> RunThread {
        match (name, self.if_not_exists, self.on_completion) {
            (Some(name), IfNotExists::Reject, _) => RunThread::Existing(name),
            (Some(name), IfNotExists::Create, _) => RunThread::Named(name),
            (None, _, OnCompletion::Keep) => RunThread::New,
            (None, _, OnCompletion::Delete) => RunThread::Temporary,
        }
    }

    /// When the run may start, if it is submitted now and is not to start at once.
    pub fn not_before(&self) -> Option<i64> {
        let seconds = self.after_seconds.filter(|seconds| *seconds > 0.0)?;
        Some(osier_runs::now_ms().saturating_add((seconds * 1000.0).ceil() as i64))
    }

    pub fn cancels_on_disconnect(&self) -> bool {
        self.on_disconnect == OnDisconnect::Cancel
    }

    /// The checks that are made only when a run is submitted, and not again when it is read from the store.
    pub fn check(&self, graph: &Graph) -> Result<(), Failure> {
        if self.input.is_some() && !self.command.is_empty() {
            return Err(FailureKind::Input.because("a run takes `input` or `command`, not both"));
        }
        let has_namespace = |object: &Json| {
            object.get("checkpoint_ns").and_then(|namespace| namespace.string()).is_some_and(|text| !text.is_empty())
        };
        let names_subgraph = self.checkpoint.iter().chain(&self.config.configurable).any(has_namespace);
        if names_subgraph && self.checkpoint_id.is_none() && self.command.edits() {
            return Err(FailureKind::Input.because("to edit a subgraph as a run starts, give its `checkpoint_id` too"));
        }
        // A checkpoint may be a subgraph's, whose nodes are known only once the run has loaded it.
        if self.checkpoint_id.is_none() {
            self.command.goto.iter().try_for_each(|target| graph.check_destination(&target.node))?;
        }
        if self.after_seconds.is_some_and(|seconds| !(0.0..=MAX_AFTER_SECONDS).contains(&seconds)) {
            return Err(FailureKind::Input.because("`after_seconds` must be from 0 up to a hundred years"));
        }
        if let Some(url) = self.webhook() {
            osier::webhook::WebhookTarget::new(graph, url)?;
        }
        breakpoints(graph, &self.interrupt_before)?;
        breakpoints(graph, &self.interrupt_after)?;
        Ok(())
    }

    /// `context`, over the entries of `config.configurable` that are the client's own.
    fn full_context(&self) -> Option<Json> {
        let mut entries = self.config.configurable.as_ref().and_then(Json::entries).unwrap_or_default();
        entries.retain(|name, _| !matches!(name.as_str(), "thread_id" | "checkpoint_id" | "checkpoint_ns"));
        if entries.is_empty() {
            return self.context.clone();
        }
        entries.extend(self.context.as_ref().and_then(Json::entries).unwrap_or_default());
        Some(Json::of(&entries))
    }
}

impl DecodedRequest for RunRequest {
    fn on_busy(&self) -> BusyPolicy {
        match self.multitask_strategy {
            MultitaskStrategy::Enqueue => BusyPolicy::Wait,
            MultitaskStrategy::Reject => BusyPolicy::Refuse,
            MultitaskStrategy::Interrupt => BusyPolicy::Cancel(CancelMode::Stop),
            MultitaskStrategy::Rollback => BusyPolicy::Cancel(CancelMode::RollBack),
        }
    }

    fn has_input(&self) -> bool {
        self.input.is_some() || (self.command.goes_to_node() && self.command.resume.is_none())
    }

    fn purpose(&self) -> RunPurpose {
        let has_breakpoints = !self.interrupt_before.is_empty() || !self.interrupt_after.is_empty();
        if self.input.is_some() || self.command.edits() || self.checkpoint_id.is_some() || has_breakpoints {
            RunPurpose::Other
        } else if self.command.resume.is_some() {
            RunPurpose::Answer
        } else if self.only_if_timed_out {
            RunPurpose::TimeOut
        } else {
            RunPurpose::Other
        }
    }

    fn webhook(&self) -> Option<&str> {
        self.webhook.as_deref().filter(|url| !url.is_empty())
    }

    fn plan(&self, graph: &Graph) -> Result<RunInstructions, Failure> {
        Ok(RunInstructions {
            input: self.input.as_ref().map(|input| delta_in(graph, input)),
            edit: self.command.delta().map(|delta| delta_in(graph, &delta)),
            goto: self.command.targets(),
            answers: self.command.resume.as_ref().map_or_else(Vec::new, answers),
            checkpoint: self.checkpoint_id.as_deref().map(checkpoint_label),
            context: self.full_context(),
            pause_before: breakpoints(graph, &self.interrupt_before)?,
            pause_after: breakpoints(graph, &self.interrupt_after)?,
            max_steps: self.config.recursion_limit,
        })
    }

    fn encoder<'a>(&'a self, run: &'a QueuedRun, graph: &'a Graph) -> Box<dyn EventEncoder + 'a> {
        Box::new(StreamEncoder::new(run, self, graph))
    }
}

impl Protocol for LangGraphProtocol {
    fn decode(&self, request: &Json) -> Result<Box<dyn DecodedRequest>, Failure> {
        match RunRequest::parse_stored(request) {
            Ok(request) => Ok(Box::new(request)),
            Err(error) => Err(FailureKind::Input.because(error.detail)),
        }
    }

    fn timeout_request(&self, graph: &str) -> Json {
        serde_json::json!({"assistant_id": graph, "only_if_timed_out": true}).into()
    }

    fn result(&self, state: Option<&ThreadState>, failure: Option<&Failure>) -> Json {
        match (failure, state) {
            (Some(failure), _) if failure.kind != FailureKind::Cancelled => {
                Json::of(&FailedResult { error: failure.into() })
            }
            (_, Some(state)) => final_values(state),
            (_, None) => Json::empty_object(),
        }
    }

    fn webhook_values(&self, values: &osier::Values) -> Json {
        values_out(values)
    }

    fn start_event(&self, run: &QueuedRun) -> StreamEvent {
        events::metadata(run)
    }

    fn end_event(&self, state: Option<&ThreadState>, failure: Option<&Failure>) -> Option<StreamEvent> {
        Some(super::protocol::end_event(state, failure))
    }

    fn error_event(&self, failure: &Failure) -> StreamEvent {
        events::error(failure)
    }

    fn result_event(&self, result: Json) -> StreamEvent {
        events::result(result)
    }
}

impl StartingPoint {
    fn parse(field: &str, object: Option<&Json>) -> Result<Self> {
        let Some(object) = object else { return Ok(Self::default()) };
        object.to().map_err(|_| ApiError::invalid(format!("`{field}.checkpoint_id` is not valid: expected a string")))
    }
}

impl<'a> From<&'a RunRecord> for WireRun<'a> {
    fn from(record: &'a RunRecord) -> Self {
        let given = |name| record.request.get(name).filter(|value| !value.is_null());
        Self {
            run_id: &record.run.id,
            thread_id: &record.run.thread,
            assistant_id: given("assistant_id").and_then(|id| id.string()).unwrap_or_else(|| record.run.graph.clone()),
            status: status(record.stage),
            // As in LangGraph, a scheduled run counts as created when it is due.
            created_at: time(record.run.not_before.unwrap_or(record.run.created)),
            updated_at: time(record.updated),
            metadata: given("metadata").unwrap_or_else(Json::empty_object),
            multitask_strategy: given("multitask_strategy").unwrap_or_else(|| Json::of(&MultitaskStrategy::default())),
            kwargs: &record.request,
            error: record.outcome.error.as_ref().map(WireError::from),
        }
    }
}

impl<'a> From<&'a ThreadState> for Interrupted<'a> {
    fn from(state: &'a ThreadState) -> Self {
        Self { interrupts: interrupts(&state.interrupts) }
    }
}

/// The graph's output, with the questions that the thread is paused on.
pub fn final_values(state: &ThreadState) -> Json {
    let values = values_out(&state.state.output());
    if state.interrupts.is_empty() { values } else { merged(&values, &Json::of(&Interrupted::from(state))) }
}

pub fn status(stage: Stage) -> &'static str {
    match stage {
        Stage::Pending => "pending",
        Stage::Edited | Stage::Running => "running",
        Stage::Finished => "success",
        Stage::Failed => "error",
        Stage::Cancelled => "interrupted",
    }
}

/// The stages that have this status.
pub fn stages(wanted: &str) -> Result<Vec<Stage>> {
    let mut stages =
        vec![Stage::Pending, Stage::Edited, Stage::Running, Stage::Finished, Stage::Failed, Stage::Cancelled];
    stages.retain(|stage| status(*stage) == wanted);
    if stages.is_empty() {
        return Err(ApiError::invalid(format!("no run has the status `{wanted:.100}`")));
    }
    Ok(stages)
}

/// An object whose keys all have the form of interrupt ids answers each of those. Anything else is the one answer.
fn answers(resume: &Json) -> Vec<(Option<String>, Json)> {
    let is_id = |key: &String| key.len() == 16 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    match resume.entries() {
        Some(entries) if !entries.is_empty() && entries.keys().all(is_id) => {
            entries.into_iter().map(|(id, answer)| (Some(id), answer)).collect()
        }
        _ => vec![(None, resume.clone())],
    }
}

/// The nodes that a list of breakpoints names, where `*` is all of them.
fn breakpoints(graph: &Graph, names: &[Name]) -> Result<Vec<Name>, Failure> {
    if names.iter().any(|name| &**name == "*") {
        return Ok(graph.nodes.keys().cloned().collect());
    }
    let Some(unknown) = names.iter().find(|name| !graph.nodes.contains_key(*name)) else { return Ok(names.to_vec()) };
    let advice = suggest(unknown, graph.nodes.keys().map(|name| &**name));
    Err(FailureKind::Input.because(format!("there is no node `{unknown:.100}` for a breakpoint; {advice}")))
}
