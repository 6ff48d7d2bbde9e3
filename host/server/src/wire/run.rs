//! What a client asks of a run, and what it is told of one.

use indexmap::IndexMap;
use osier::catalog::{QueuedRun, RunRecord, Stage};
use osier::graph::{Graph, Name, suggest};
use osier::{Failure, FailureKind, Json, ThreadState};
use serde::{Deserialize, Serialize};

use super::events::Mode;
use super::messages::values_out;
use super::state::interrupts;
use super::{checkpoint_label, error, merged, object, take_checkpoint, time};
use crate::error::{ApiError, Result};
use crate::fields::Fields;

pub struct RunRequest {
    pub graph: String,
    pub input: Option<Json>,
    pub answer: Option<Json>,
    pub edit: Option<Json>,
    pub checkpoint: Option<String>,
    pub context: Option<Json>,
    pub pause_before: Vec<Name>,
    pub pause_after: Vec<Name>,
    pub max_steps: Option<u64>,
    pub modes: Vec<Mode>,
    pub subgraphs: bool,
    pub strategy: Strategy,
    pub metadata: Json,
    pub creates_thread: bool,
    pub keeps_thread: bool,
    pub cancels_on_disconnect: bool,
}

/// What becomes of a run whose thread already has one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Enqueue,
    Reject,
    Interrupt,
    Rollback,
}

impl RunRequest {
    pub fn parse(body: &Json) -> Result<Self> {
        let mut fields = Fields::of(body)?;
        let (mut command, mut config) = (fields.nested("command")?, fields.nested("config")?);
        let mut configurable = config.nested("configurable")?;
        let configured = configurable.take::<String>("checkpoint_id")?.as_deref().map(checkpoint_label);
        configurable.skip(&["thread_id", "checkpoint_ns"]);
        let configurable = Some(configurable.rest()).filter(|rest| !rest.is_empty()).map(|rest| Json::of(&rest));
        let modes = fields.list("stream_mode")?;
        let request = Self {
            graph: fields.require("assistant_id")?,
            input: fields.json("input"),
            answer: command.present("resume"),
            edit: command.json("update").map(|edit| edit.to::<Vec<(String, Json)>>().map_or(edit, pairs_as_object)),
            checkpoint: take_checkpoint(&mut fields)?.or(configured),
            context: configurable
                .into_iter()
                .chain(fields.object("context")?)
                .reduce(|under, over| merged(&under, &over)),
            pause_before: fields.list("interrupt_before")?,
            pause_after: fields.list("interrupt_after")?,
            max_steps: config.take("recursion_limit")?,
            modes: if modes.is_empty() { vec![Mode::Values] } else { modes },
            subgraphs: fields.take("stream_subgraphs")?.unwrap_or(false),
            strategy: fields.take("multitask_strategy")?.unwrap_or_default(),
            metadata: fields.object("metadata")?.unwrap_or_else(Json::empty_object),
            creates_thread: fields.either("if_not_exists", ["reject", "create"])?,
            keeps_thread: fields.either("on_completion", ["delete", "keep"])?,
            cancels_on_disconnect: fields.either("on_disconnect", ["continue", "cancel"])?,
        };
        fields.skip(&["durability", "checkpoint_during", "stream_resumable", "strict_resume"]);
        config.skip(&["tags", "metadata", "run_name"]);
        [fields, command, config].into_iter().try_for_each(Fields::finish)?;
        if request.input.is_some() && (request.answer.is_some() || request.edit.is_some()) {
            return Err(ApiError::invalid("a run takes `input` or `command`, not both"));
        }
        Ok(request)
    }
}

fn pairs_as_object(pairs: Vec<(String, Json)>) -> Json {
    Json::of(&IndexMap::<_, _>::from_iter(pairs))
}

/// The nodes that a list of breakpoints names, where `*` is all of them.
pub fn breakpoints(graph: &Graph, names: &[Name]) -> Result<Vec<Name>, Failure> {
    if names.iter().any(|name| &**name == "*") {
        return Ok(graph.nodes.keys().cloned().collect());
    }
    let Some(unknown) = names.iter().find(|name| !graph.nodes.contains_key(*name)) else { return Ok(names.to_vec()) };
    let advice = suggest(unknown, graph.nodes.keys().map(|name| &**name));
    Err(FailureKind::Input.because(format!("there is no node `{unknown:.100}` for a breakpoint; {advice}")))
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

pub fn stages(wanted: &str) -> Result<Vec<Stage>> {
    let all = [Stage::Pending, Stage::Edited, Stage::Running, Stage::Finished, Stage::Failed, Stage::Cancelled];
    let stages = Some(Vec::from_iter(all.into_iter().filter(|stage| status(*stage) == wanted)));
    stages
        .filter(|it| !it.is_empty())
        .ok_or_else(|| ApiError::invalid(format!("no run has the status `{wanted:.100}`")))
}

pub fn record(RunRecord { ticket, stage, updated, ending }: &RunRecord) -> Json {
    let QueuedRun { id, thread, graph, request, created, .. } = &**ticket;
    let given = |name| request.get(name).filter(|value| !value.is_null());
    object! {
        "run_id": id, "thread_id": thread, "assistant_id": graph, "status": status(*stage),
        "created_at": time(*created), "updated_at": time(*updated),
        "metadata": given("metadata").unwrap_or_else(Json::empty_object),
        "multitask_strategy": given("multitask_strategy").unwrap_or_else(|| Json::of(&Strategy::default())),
        "kwargs": request,
        "error": ending.error.as_ref().map(error),
    }
}

/// What waiting for a run gives.
pub fn result(state: Option<&ThreadState>, failure: Option<&Failure>) -> Json {
    if let Some(failure) = failure.filter(|failure| failure.kind != FailureKind::Cancelled) {
        return object! {"__error__": error(failure)};
    }
    let Some(state) = state else { return Json::empty_object() };
    let values = values_out(&state.state.output());
    if state.interrupts.is_empty() {
        values
    } else {
        merged(&values, &object! {"__interrupt__": interrupts(&state.interrupts)})
    }
}
