//! Whatever a model sends, and whatever is then done to the thread, each following request is one that its API accepts.
//!
//! Each seed is one conversation through a server. `OSIER_TEST_SEEDS=100..400` runs others.

mod world;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::world::World;
use crate::support::model::KEY;
use crate::support::providers::Api;
use crate::support::{Gate, Project, Served, Value, eventually, items, json, text};

const SEEDS: Range<u64> = 160..184;
const ACTIONS: usize = 12;

/// Each agent's name and settings. The run's context picks one, and its model.
const AGENTS: [(&str, &str); 5] = [
    ("whole", "system = 'Be brief.'"),
    ("short", "history = 2"),
    ("budget", "history_tokens = 60"),
    ("summary", "history_tokens = 120, summarize = true"),
    ("typed", "to = 'result', schema = { description = 'A verdict', type = 'object', required = ['n'] }"),
];

const NODES: &str = r#"
    import { get } from "./server.js";
    export const add = (_, ctx) => (ctx.input.n ? ctx.input.n + 1 : "");
    export const book = () => ({ booked: true });
    export const fetch = (_, ctx) => get(ctx, "/");
    // A node that cuts the conversation anywhere, and never answers the calls that it stores.
    export const careless = async (_, ctx) => ({
      messages: [await ctx.chat({ model: ctx.context.model, messages: ctx.tail("messages", 3) })],
    });"#;

/// The ways in which a run may fail, given such replies.
const FAILURES: [&str; 5] = ["cut off", "invalid_output", "empty summary", "asked for its answer", "no messages"];

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(..choices.len())]
}

fn project(world: &World) -> Project {
    let mut graph = r#"
        start = [ROUTES { to = "trim" }]
        state = { messages = "messages", result = "replace" }
        allow.models = ["chat", "anthropic", "responses", "gemini"]
        [nodes]
        trim = { run = "std:trim-messages", config.keep = 3, next = "whole" }
        careless = {}
        add.tool = { description = "Adds.", schema = { type = "object", properties.n.type = "number" } }
        book.tool = { description = "Books.", approve = true }
        fetch = { tool.description = "Fetches.", allow.http = ["${SERVER}"] }
        "#
    .to_owned();
    for (name, settings) in AGENTS {
        let config = format!("config = {{ model = '{{{{context.model}}}}', {settings} }}");
        writeln!(graph, "{name} = {{ run = 'std:agent', tools = ['add', 'book', 'fetch'], {config} }}").unwrap();
    }
    for (api, server) in &world.endpoints {
        let (api, url) = (api.name(), server.url());
        writeln!(graph, "[models.{api}]\napi = '{api}'\nurl = '{url}/v1'\nmodel = 'scripted'\nkey = '${{KEY}}'")
            .unwrap();
    }
    let starts = AGENTS.iter().map(|(name, _)| *name).chain(["careless"]);
    let routes: Vec<_> =
        starts.map(|name| format!("{{ when = 'context.start == {name:?}', to = '{name}' }},")).collect();
    Project::new(&graph.replace("ROUTES", &routes.concat()), NODES).with_server(&world.service).with_env("KEY", KEY)
}

#[test]
fn every_request_is_valid_after_odd_replies_pauses_cancels_trims_and_trips_through_a_client() {
    let seeds = std::env::var("OSIER_TEST_SEEDS").map_or(SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("a range such as 100..400");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let world = World::new();
    let project = project(&world);
    let server = project.serve(&["."]);
    let mut counts = BTreeMap::new();
    for seed in seeds.clone() {
        world.script().random = StdRng::seed_from_u64(!seed);
        let random = StdRng::seed_from_u64(seed);
        let api = Api::ALL[seed as usize % Api::ALL.len()];
        let mut conversation = Conversation { world: &world, server: &server, seed, random, api, done: Vec::new() };
        conversation.run();
        for action in conversation.done {
            *counts.entry(action).or_insert(0) += 1;
        }
    }
    let requests = world.endpoints.each_ref().map(|(api, server)| (api, server.requests().len()));
    println!("{requests:?} {counts:?}");
    if seeds == SEEDS {
        for action in
            ["answer", "abandon", "cancel", "resume", "trim", "summary", "typed", "resend", "remove", "switch"]
        {
            assert!(counts.get(action) > Some(&1), "the seeds hardly ever {action}: {counts:?}");
        }
    }
}

struct Conversation<'a> {
    world: &'a World,
    server: &'a Served,
    seed: u64,
    random: StdRng,
    api: Api,
    done: Vec<&'static str>,
}

impl Conversation<'_> {
    fn run(&mut self) {
        self.world.script().is_odd = true;
        let first = self.new_turn("whole");
        self.wait(&first);
        for _ in 0..ACTIONS {
            self.act();
        }
        self.world.script().is_odd = false;
        let last = self.new_turn("whole");
        let values = self.wait(&last);
        let said = values["messages"].as_array().and_then(|messages| messages.last());
        assert_eq!(said.map(|it| text(&it["content"])), Some("It is done."), "seed {}: {values}", self.seed);
    }

    fn act(&mut self) {
        let state = self.server.get(&self.path("state"));
        let messages = items(&state["values"]["messages"]);
        let run = match self.random.random_range(0..20) {
            0..3 => return self.resend(messages),
            3 if !messages.is_empty() => {
                let id = &messages[self.random.random_range(..messages.len())]["id"];
                return self.edit("remove", &json!([{"type": "remove", "id": id}]));
            }
            4 => return self.edit("interject", &json!([{"type": "human", "content": "One more thing."}])),
            5 => {
                self.done.push("switch");
                self.api = pick(&mut self.random, &Api::ALL);
                return;
            }
            _ => self.next_run(&state),
        };
        if self.random.random_bool(0.25) {
            self.cancel_midway(&run);
        } else {
            self.wait(&run);
        }
    }

    fn next_run(&mut self, state: &Value) -> Value {
        let is_unfinished = !items(&state["next"]).is_empty();
        if !is_unfinished || self.random.random_bool(0.25) {
            self.done.extend(is_unfinished.then_some("abandon"));
            let start = pick(
                &mut self.random,
                &["whole", "short", "budget", "summary", "summary", "typed", "trim", "careless"],
            );
            return self.new_turn(start);
        }
        let Some(waiting) = state["interrupts"][0]["value"]["action_requests"].as_array() else {
            self.done.push("resume");
            return self.request("input", &Value::Null);
        };
        self.done.push("answer");
        let decisions = [
            json!({"type": "approve"}),
            json!({"type": "reject", "message": "No"}),
            json!({"type": "respond", "message": " "}),
            json!({"type": "edit", "edited_action": {"name": "book", "args": {"n": 2}}}),
            json!({"type": "edit", "edited_action": {"name": "add", "args": {"n": "x"}}}),
        ];
        let decisions: Vec<_> = waiting.iter().map(|_| pick(&mut self.random, &decisions.each_ref())).collect();
        let all = json!({ "decisions": decisions });
        let answer = pick(&mut self.random, &[&all, &all, &all, &json!(true), &json!("not now"), &json!(7)]).clone();
        self.request("command", &json!({ "resume": answer }))
    }

    fn new_turn(&mut self, start: &'static str) -> Value {
        self.done.push(start);
        let image =
            json!([{"type": "text", "text": "See"}, {"type": "image", "mimeType": "image/png", "data": "AAAA"}]);
        let content = pick(&mut self.random, &[&json!("Go on."), &json!("Go on."), &json!(""), &image]).clone();
        let mut run = self.request("input", &json!({"messages": [{"type": "human", "content": content}]}));
        run["context"] = json!({"start": start, "model": self.api.name()});
        run
    }

    /// Reads the messages and writes them back, as a client does that keeps all their fields, LangChain's, or the fewest.
    fn resend(&mut self, messages: &[Value]) {
        const FEWEST: &str = "id type content tool_calls tool_call_id";
        const LANGCHAINS: &str = "id type content tool_calls tool_call_id invalid_tool_calls name status \
                                  additional_kwargs response_metadata usage_metadata";
        let mut messages = messages.to_vec();
        if let Some(kept) = pick(&mut self.random, &[None, Some(LANGCHAINS), Some(FEWEST)]) {
            for message in &mut messages {
                message.as_object_mut().unwrap().retain(|name, _| kept.split(' ').any(|kept| kept == name));
            }
        }
        self.edit("resend", &messages.into());
    }

    fn edit(&mut self, action: &'static str, messages: &Value) {
        self.done.push(action);
        self.server.request("POST", &self.path("state"), &json!({"values": {"messages": messages}}));
    }

    /// Cancels the run during one of its first requests, to a model or from a tool, if it makes that many.
    fn cancel_midway(&mut self, run: &Value) {
        let gate = Gate::default();
        self.world.script().hold = Some((self.random.random_range(0..3), gate.clone()));
        let action = pick(&mut self.random, &["interrupt", "interrupt", "rollback"]);
        let started = self.server.request("POST", &self.path("runs"), run);
        let path = self.path(&format!("runs/{}", text(&started["run_id"])));
        let is_over = || !matches!(text(&self.server.get(&path)["status"]), "pending" | "running");
        eventually("the run is held or ends", || self.world.script().is_holding || is_over());
        if self.world.script().is_holding {
            self.done.push("cancel");
            self.server.request("POST", &format!("{path}/cancel?wait=true&action={action}"), &Value::Null);
        }
        let mut script = self.world.script();
        (script.hold, script.is_holding) = (None, false);
        drop(script);
        gate.open();
        self.check_requests();
    }

    fn wait(&self, run: &Value) -> Value {
        let values = self.server.request("POST", &self.path("runs/wait"), run);
        self.check_requests();
        if let Some(error) = values["__error__"]["message"].as_str() {
            assert!(FAILURES.iter().any(|it| error.contains(it)), "seed {} after {:?}: {error}", self.seed, self.done);
        }
        values
    }

    fn check_requests(&self) {
        let refused = std::mem::take(&mut self.world.script().refused);
        assert!(refused.is_empty(), "seed {} after {:?}: {}", self.seed, self.done, refused[0]);
    }

    fn request(&self, field: &str, value: &Value) -> Value {
        json!({"assistant_id": "graph", "if_not_exists": "create", field: value})
    }

    fn path(&self, rest: &str) -> String {
        format!("/threads/seed-{}/{rest}", self.seed)
    }
}
