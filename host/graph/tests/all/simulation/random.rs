//! Random graphs, and code for their nodes whose every choice depends on what it read.

use std::fmt::Write as _;

use osier_graph::route::Target;
use osier_graph::schedule::{ReadyTask, TaskHash, mix};
use osier_graph::state::{EvalError, View};
use osier_graph::{FailureKind, Graph, Json};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Map, json};

use super::Returned;

const STATE: &str = r#"
[state]
left   = "append"
right  = "append"
seen   = "union"
table  = "merge"
total  = { reducer = "sum", schema = { maximum = 60 } }
peak   = { reducer = "max", default = 0 }
items  = { reducer = "replace", default = [1, 2] }
recent = "n.js#last_three"
"#;
const KEYS: [&str; 8] = ["left", "right", "seen", "table", "total", "peak", "items", "recent"];
const CONDITIONS: [&str; 6] = [
    "state.total % 2 == 0",
    "size(state.left) < 3",
    "size(state.right) % 2 == 1",
    "state.peak > 4 || size(state.seen) > 2",
    "has(state.table.k1) && state.total < 9",
    "input == null",
];

/// The text of a graph file, without a `schedule`.
pub fn random_graph(seed: u64) -> String {
    let mut rng = StdRng::seed_from_u64(seed);
    // Shuffled, so that the order of names says nothing about the order of edges.
    let mut names: Vec<char> = ('a'..='j').take(rng.random_range(3..=10)).collect();
    names.shuffle(&mut rng);
    let looping = *[0.0, 0.1, 0.3].choose(&mut rng).unwrap();
    let mut shape = Shape { rng, names, looping };
    let start = if shape.rng.random_bool(0.15) { shape.route(0) } else { shape.targets(0, 3) };
    let mut text = format!("max_steps = 12\nstart = {start}\n{STATE}");
    (0..shape.names.len()).for_each(|place| text += &shape.node(place));
    text
}

struct Shape {
    rng: StdRng,
    names: Vec<char>,
    /// The chance that an edge may lead anywhere, and not only onwards.
    looping: f64,
}

impl Shape {
    fn node(&mut self, place: usize) -> String {
        let mut text = format!("\n[nodes.{}]\nrun = 'n.js'\n", self.names[place]);
        let (count, onwards) = (self.rng.random_range(0..4), place + 1);
        let writes: Vec<_> = KEYS.sample(&mut self.rng, count).collect();
        let edges = match self.rng.random_bool(0.6) {
            true => format!("next = {}", self.targets(onwards, 2)),
            false => format!("route = {}", self.route(onwards)),
        };
        let lines = [
            (0.92, edges),
            (0.9, format!("writes = {writes:?}")),
            (0.15, format!("goto = {}", self.targets(onwards, 3))),
            (0.15, format!("on_error = '{}'", self.names.choose(&mut self.rng).unwrap())),
            (0.3, format!("join = {}", self.rng.random_bool(0.25))),
            (0.04, format!("pause = '{}'", ["before", "after"].choose(&mut self.rng).unwrap())),
        ];
        for (chance, line) in lines {
            if self.rng.random_bool(chance) {
                writeln!(text, "{line}").unwrap();
            }
        }
        text
    }

    fn targets(&mut self, onwards: usize, most: usize) -> String {
        let count = self.rng.random_range(1..=most);
        format!("{:?}", Vec::from_iter((0..count).map(|_| self.target(onwards))))
    }

    fn target(&mut self, onwards: usize) -> String {
        let near = &self.names[onwards..self.names.len().min(onwards + 4)];
        let choices = if self.rng.random_bool(self.looping) { &self.names } else { near };
        choices.choose(&mut self.rng).map_or("end".to_owned(), char::to_string)
    }

    fn route(&mut self, onwards: usize) -> String {
        let mut arms = String::new();
        for _ in 0..self.rng.random_range(1..3) {
            let to = self.target(onwards);
            arms += &if to != "end" && self.rng.random_bool(0.35) {
                // Only some fan-out tasks fan out again, which keeps a loop from doubling without end.
                let each = "input == null ? state.items : [10, 11]";
                format!("{{ when = 'input == null || input == 1', to = '{to}', each = '{each}' }}, ")
            } else {
                let when = CONDITIONS.choose(&mut self.rng).unwrap();
                format!("{{ when = '{when}', to = {} }}, ", self.targets(onwards, 2))
            };
        }
        format!("[{arms}{{ to = {} }}]", self.targets(onwards, 2))
    }
}

pub fn random_task(seed: u64, graph: &Graph, task: &ReadyTask, view: &View<'_>) -> Result<Returned, EvalError> {
    let node = graph.node(task.node);
    let mut hash = mix(mix(seed, task.id.step_index), task.id.hash.0);
    let mut rng = StdRng::seed_from_u64(hash);
    for _ in 0..rng.random_range(0..3) {
        let value = view(KEYS.choose(&mut rng).unwrap())?;
        hash = mix(hash, TaskHash::of(&value.map_or(String::new(), |cell| cell.text())).0);
    }
    let mut rng = StdRng::seed_from_u64(hash);
    if rng.random_bool(if node.on_error.is_some() { 0.4 } else { 0.005 }) {
        return Err(FailureKind::Node.because(format!("threw {hash}")).into());
    }

    let mut delta = Map::new();
    for key in graph.key_names(&node.writes) {
        let (mark, number) = (format!("{}{}", node.name, hash % 1000), rng.random_range(0..7));
        let (chance, value) = match &**key {
            "table" => (0.7, json!({ format!("k{number}"): mark })),
            "total" | "peak" => (0.7, json!(number)),
            "items" => (0.3, json!([1, 2, 3][..number % 4])),
            "seen" => (0.7, json!([number])),
            _ => (0.8, json!([mark])),
        };
        if rng.random_bool(chance) {
            delta
                .insert(key.to_string(), if rng.random_bool(0.04) { json!({ "__overwrite__": value }) } else { value });
        }
    }

    let choices = (!node.goto.is_empty() && rng.random_bool(0.7)).then(|| {
        let may_send = task.input.as_ref().is_none_or(|input| input.text() == "1");
        let first = if task.input.is_none() { 1 } else { 10 };
        let choice = |ordinal: u64| Target {
            awaited: None,
            is_replaced: false,
            node: graph.node(*node.goto.choose(&mut rng).unwrap()).name.clone(),
            input: (may_send && rng.random_bool(0.5)).then(|| Json::of(&(first + ordinal))),
        };
        (0..hash % 4).map(choice).collect()
    });
    Ok((Json::of(&delta), choices))
}
