//! A strict endpoint of each API, all giving odd replies from one seed, and a service for a tool to call.

use std::sync::{Arc, Mutex, MutexGuard};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::pick;
use crate::support::providers::{Api, Turn};
use crate::support::{Gate, Reply, Request, Server};

pub struct World {
    pub endpoints: [(Api, Server); 4],
    pub service: Server,
    script: Arc<Mutex<Script>>,
}

pub struct Script {
    pub random: StdRng,
    /// Whether replies are odd. Otherwise each is a plain answer.
    pub is_odd: bool,
    /// How many requests are answered before the rest wait at the gate.
    pub hold: Option<(usize, Gate)>,
    pub is_holding: bool,
    /// Each request that broke a rule of its API.
    pub refused: Vec<String>,
}

impl World {
    pub fn new() -> Self {
        let random = StdRng::seed_from_u64(0);
        let script = Script { random, is_odd: true, hold: None, is_holding: false, refused: Vec::new() };
        let script = Arc::new(Mutex::new(script));
        let endpoints = Api::ALL.map(|api| {
            let script = script.clone();
            let server = Server::new(move |request| {
                let reply = script.lock().unwrap().answer(api, request);
                wait_if_held(&script);
                reply
            });
            (api, server)
        });
        let shared = script.clone();
        let service = Server::new(move |request| {
            wait_if_held(&shared);
            Reply::ok(request.nth)
        });
        Self { endpoints, service, script }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }
}

fn wait_if_held(script: &Mutex<Script>) {
    let mut script = script.lock().unwrap();
    match &mut script.hold {
        Some((0, gate)) => {
            let gate = gate.clone();
            script.is_holding = true;
            drop(script);
            gate.wait();
        }
        Some((left, _)) => *left -= 1,
        None => {}
    }
}

impl Script {
    fn answer(&mut self, api: Api, request: &Request) -> Reply {
        if let Some(refusal) = api.refusal(request) {
            let rule = api.check(&request.json()).err().unwrap_or_default();
            self.refused.push(format!("{api:?}: {rule}\n{}", request.body));
            return refusal;
        }
        // Only the schema has this word, so that no earlier answer is taken for a request for one.
        let plain = Turn::says(if request.body.contains("A verdict") { r#"{"n": 1}"# } else { "It is done." });
        let has_tools = request.json().get("tools").is_some();
        let is_odd = self.is_odd && self.random.random_bool(if has_tools { 0.85 } else { 0.25 });
        let turn = if is_odd { self.odd_turn() } else { plain };
        if self.random.random_bool(0.1) { api.whole_reply(&turn) } else { api.reply(&turn) }
    }

    fn odd_turn(&mut self) -> Turn {
        let random = &mut self.random;
        let long = "A long answer. ".repeat(25);
        let texts = ["", "", " \n", "Sure. ", "字 🍮", "<think>hm</think>So", "```json\n{\"n\": 1}\n```", &long];
        let mut turn = Turn::says(pick(random, &texts)).after_thinking(pick(random, &["", "", "Let me see."]));
        turn.is_cut = random.random_bool(0.06);
        for _ in 0..pick(random, &[0, 0, 0, 1, 1, 2, 3]) {
            let fresh = format!("call_{}", random.random::<u32>());
            let id =
                pick(random, &[&*fresh, &fresh, "call_0", "call_0", "", "functions.add:0", &"x".repeat(80)]).to_owned();
            let name =
                pick(random, &["add", "add", "book", "book", "book", "fetch", "fetch", "guess", "multi.use all"]);
            let arguments = [r#"{"n": 1}"#, r#"{"n": 1}"#, "{}", "", r#"{"n": 1,"#, "[1]", "null", r#"{"n": "one"}"#];
            turn = turn.calling(&id, name, pick(random, &arguments));
        }
        turn
    }
}
