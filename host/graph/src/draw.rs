//! A graph as a Mermaid flowchart.

use crate::{Body, Graph, Link, NodeId, Pause};

const KEYWORDS: [&str; 13] = [
    "call",
    "class",
    "click",
    "default",
    "direction",
    "end",
    "flowchart",
    "graph",
    "href",
    "interpolate",
    "linkStyle",
    "style",
    "subgraph",
];

impl Graph {
    /// Shows routes with their conditions, and subgraphs as boxes around their nodes.
    pub fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        Chart { graph: self, prefix: String::new(), depth: 1, lines: &mut lines }.draw();
        lines.join("\n") + "\n"
    }
}

struct Chart<'a> {
    graph: &'a Graph,
    /// Keeps the ids inside a subgraph apart from those outside.
    prefix: String,
    depth: usize,
    lines: &'a mut Vec<String>,
}

impl Chart<'_> {
    fn draw(mut self) {
        let graph = self.graph;
        let start = format!("{}__start", self.prefix);
        self.line(format!("{start}([start])"));
        for id in graph.node_ids() {
            self.node(id);
        }
        let links = graph.links();
        for Link { from, to, label, is_conditional } in &links {
            let from = if from.is_some() { self.id(*from) } else { start.clone() };
            let style = if *is_conditional { "-.->" } else { "-->" };
            let label = if label.is_empty() { String::new() } else { format!("|\"{}\"|", escape(label)) };
            self.line(format!("{from} {style}{label} {}", self.id(*to)));
        }
        if links.iter().any(|link| link.to.is_none()) {
            self.line(format!("{}([\"end\"])", self.id(None)));
        }
    }

    fn node(&mut self, id: NodeId) {
        let node = self.graph.node(id);
        let name = self.id(Some(id));
        let label = escape(&match node.pause {
            Some(Pause::Before) => format!("{} (pause before)", node.name),
            Some(Pause::After) => format!("{} (pause after)", node.name),
            Some(Pause::Both) => format!("{} (pause before and after)", node.name),
            None => node.name.to_string(),
        });
        match &node.body {
            Body::Subgraph(graph) => {
                self.line(format!("subgraph {name} [\"{label}\"]"));
                Chart { graph, prefix: format!("{name}__"), depth: self.depth + 1, lines: self.lines }.draw();
                self.line("end".to_owned());
            }
            Body::Plugin(_) if self.graph.is_join(id) => self.line(format!("{name}{{{{\"{label}\"}}}}")),
            Body::Plugin(_) => self.line(format!("{name}[\"{label}\"]")),
        }
    }

    /// A node's name if Mermaid would take that for an id, and otherwise its number. Only labels can be escaped.
    fn id(&self, node: Option<NodeId>) -> String {
        let Some(id) = node else { return format!("{}__end", self.prefix) };
        let name = &*self.graph.node(id).name;
        let is_word =
            |word: &str| word.starts_with(char::is_alphabetic) && word.chars().all(|it| it.is_ascii_alphanumeric());
        let is_plain = name.split('_').all(is_word) && !KEYWORDS.iter().any(|word| name.starts_with(word));
        if is_plain { format!("{}{name}", self.prefix) } else { format!("{}__{}", self.prefix, id.0) }
    }

    fn line(&mut self, text: String) {
        self.lines.push(format!("{}{text}", "    ".repeat(self.depth)));
    }
}

/// Mermaid reads a label as HTML and Markdown, and has `#code;` for a character that is meant as it is.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let opens_markup = |next: &char| next.is_alphabetic() || "/!?#".contains(*next);
        match character {
            '"' | '#' | '`' => escaped += &format!("#{};", u32::from(character)),
            '<' | '&' if characters.peek().is_some_and(opens_markup) => {
                escaped += &format!("#{};", u32::from(character))
            }
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
    }
    escaped
}
