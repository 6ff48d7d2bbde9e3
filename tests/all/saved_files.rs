//! Graph, source and input files as people save them. Each works, or the error names the cause.

use crate::support::*;

const GRAPH: &str = r#"start = "greet"
state = { name = "replace", greeting = "replace", "signé" = "replace" }

[nodes.greet]
run  = "mes nœuds/nodes.js#greet"
next = "sign"

[nodes.sign]
run = "mes nœuds/nodes.py#sign"
"#;

const FILES: [(&str, &str); 7] = [
    ("graph.toml", GRAPH),
    (
        "mes nœuds/nodes.js",
        "import { hi } from './hi.js';\nexport const greet = (s) => ({ greeting: hi + s.name }); // é\n",
    ),
    ("mes nœuds/hi.js", "export const hi = `Héllo,\n`;\n"),
    ("mes nœuds/nodes.py", "from mark import MARK\n\ndef sign(state):\n\treturn {'signé': MARK}\n"),
    ("mes nœuds/mark.py", "MARK = '''à\nplus'''\n"),
    ("pyproject.toml", "[project]\nname = 'nodes'\n"),
    ("mon entrée.json", "{\n  \"name\": \"Zoë\"\n}\n"),
];

fn saved(save: fn(&str) -> String) -> Project {
    FILES.into_iter().fold(Project::empty(), |project, (name, text)| project.with(name, save(text)))
}

#[test]
fn a_bom_crlf_or_no_last_newline_changes_nothing() {
    let ways: [fn(&str) -> String; 3] =
        [str::to_owned, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")), |text| text.trim_end().to_owned()];
    for project in ways.map(saved) {
        let state = project.run("@mon entrée.json").done();
        assert_eq!(state, json!({ "name": "Zoë", "greeting": "Héllo,\nZoë", "signé": "à\nplus" }));
    }
}

#[test]
fn a_file_in_another_encoding_is_named_and_never_misread() {
    for (name, text) in FILES.into_iter().filter(|(_, text)| !text.is_ascii()) {
        let latin_1 = Vec::from_iter(text.chars().map(|character| u8::try_from(character).unwrap_or(b'?')));
        let utf_16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [latin_1, utf_16] {
            let outcome = saved(str::to_owned).with(name, bytes).run("@mon entrée.json");
            let said = outcome.exits(2).json()["error"]["message"].to_string().to_lowercase();
            assert_mentions(&said, &[name.rsplit('/').next().unwrap(), "utf-8"]);
        }
    }
}

#[test]
fn habits_from_elsewhere_get_advice() {
    for (right, typed, advice) in [
        ("next = ", "next\u{a0}= ", "no-break space"),
        ("next = ", "next =\u{a0}", "no-break space"),
        ("\"sign\"", "“sign”", "curly quotes"),
        ("nodes.js#greet", "nodes.js:greet", "a function follows `#`"),
        ("/nodes.js", "\\\\nodes.js", "separated by `/`"),
    ] {
        let project = saved(str::to_owned).with("graph.toml", GRAPH.replace(right, typed));
        project.run("{}").refused("graph", &[advice]);
    }
    saved(str::to_owned).with(FILES[1].0, "function greet() {}").run("{}").refused("graph", &["needs `export`"]);
    Project::empty().run("{}").refused("graph", &["graph.toml", "osier new"]);
}

#[test]
fn a_graph_file_is_not_read_past_its_limit() {
    let project = Project::empty();
    std::fs::File::create(project.path("graph.toml")).unwrap().set_len(1 << 40).unwrap();
    project.run("{}").refused("graph", &["16 MiB"]);
}
