//! What holds across languages, and what script nodes cost.

use std::fs;
use std::path::Path;

use crate::conformance::{PYTHON, RUST, TYPESCRIPT};
use crate::support::{Project, json};

fn script(file: &str, source: &str) -> Project {
    let graph = format!("start = 'brew'\nstate.out = 'replace'\nnodes.brew.run = '{file}#brew'");
    Project::empty().with("graph.toml", graph).with(file, source)
}

#[test]
fn json_survives_every_language_and_restarts_exactly() {
    const EXACT: &str = r#"{"z":9007199254740993,"big":[1267650600228229401496703205376,-9007199254740993],"nul":"a\u0000b","🌿":"柳树","a":[0.1,-7,null,{}]}"#;
    let [rust, typescript, python] = [RUST, TYPESCRIPT, PYTHON].map(|sdk| sdk.function("copy"));
    let project = Project::empty().with(
        "graph.toml",
        format!(
            r#"start = "rust"
               state = {{ given = "replace", out = "replace" }}
               nodes.rust = {{ run = {rust}, next = "typescript" }}
               nodes.typescript = {{ run = {typescript}, pause = "before", next = "python" }}
               nodes.python = {{ run = {python}, pause = "before" }}"#
        ),
    );
    assert_eq!(project.run(format!(r#"{{"given": {EXACT}}}"#)).exact(&["state", "out"]), EXACT);
    for language in ["typescript", "python"] {
        // What the last language wrote is what the next one reads.
        let written = project.exec("state", &[]).exact(&["state", "out"]).to_owned();
        project.update(format!(r#"{{"given": {written}, "out": null}}"#)).paused();
        assert_eq!(project.resume().exits(0).exact(&["state", "out"]), EXACT, "{language}");
    }
    assert_eq!(project.inspect()["status"], "done");
    assert_eq!(project.exec("state", &[]).exact(&["state", "out"]), EXACT);
}

#[test]
fn a_python_error_shows_the_print_and_the_line_to_a_person() {
    let source = "def brew(state, ctx):\n    print('boiling')\n\n\n\n\n    raise ValueError('no water')";
    let outcome = script("nodes.py", source).osier(&["run", "."]);
    outcome.exits(1).mentions(&["boiling", "brew", "ValueError: no water", r#""nodes.py", line 7"#]);
}

#[test]
fn python_imports_work_inside_a_function_or_say_what_to_use() {
    let source = "def brew(state, ctx):
    import datetime, json, re
    return {'out': json.dumps(re.findall('[0-9]+', str(datetime.date(2020, 2, 28) + datetime.timedelta(2))))}";
    let project = script("nodes.py", source);
    assert_eq!(project.run("{}").done()["out"], json!(r#"["2020", "03", "01"]"#));
    project.edit("nodes.py", "datetime, json", "socket, json");
    project.run("{}").failed("node", &["`socket`", "ctx.http", "line 2"]);
}

#[cfg(target_os = "linux")]
mod cost {
    use super::*;
    use crate::support::{Gate, Process, Reply, Server, cache_dir};

    /// The memory that is the process's alone, in bytes.
    fn private_memory(process: &Process) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")).unwrap();
        kibibytes.trim().parse::<u64>().unwrap() << 10
    }

    /// Links are not followed.
    fn bytes_in(folder: &Path) -> u64 {
        let size = |entry: fs::DirEntry| match entry.metadata().unwrap() {
            metadata if metadata.is_dir() => bytes_in(&entry.path()),
            metadata => metadata.len(),
        };
        fs::read_dir(folder).unwrap().map(Result::unwrap).map(size).sum()
    }

    /// Runs a chain of `scripts` files, JavaScript and Python by turns. Gives its memory when all have run.
    fn memory_of_chain(scripts: usize, cache: &Path) -> u64 {
        let (server, gate) = Server::gated();
        let wait =
            "import { get } from './server.js'; export const n0 = async (_, ctx) => void await get(ctx, '/gate')";
        let project = Project::empty().with("nodes.js", wait).with_server(&server);
        let mut graph = format!("start = 'n{scripts}'\nstate.sum = 'sum'\nnodes.n0.allow.http = ['${{SERVER}}']\n");
        for n in 1..=scripts {
            let (file, source) = match n % 2 {
                0 => (format!("n{n}.js"), format!("export default () => ({{ sum: {n} }})")),
                _ => (format!("n{n}.py"), format!("def add(state, ctx): return {{'sum': {n}}}")),
            };
            project.write(&file, source);
            graph += &format!("nodes.n{n} = {{ run = '{file}', next = 'n{}' }}\n", n - 1);
        }
        let project = project.with_graph("graph.toml", &graph).with_env("OSIER_CACHE_DIR", cache.to_str().unwrap());
        let run = project.start("run", &[]);
        server.wait_for("/gate", 1);
        let memory = private_memory(&run);
        gate.open();
        assert_eq!(run.finish().done()["sum"], scripts * (scripts + 1) / 2);
        memory
    }

    #[test]
    fn twenty_scripts_cost_about_what_one_in_each_language_does() {
        // A cache of its own, to be measured, that borrows the shared one's tools.
        memory_of_chain(2, &cache_dir());
        let cache = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(cache_dir().join("tools"), cache.path().join("tools")).unwrap();

        let [(few_memory, few_disk), (many_memory, many_disk)] = [2, 20].map(|scripts| {
            // The first run builds, which takes memory that the second does not.
            memory_of_chain(scripts, cache.path());
            (memory_of_chain(scripts, cache.path()), bytes_in(cache.path()))
        });
        assert!(many_disk < few_disk * 3 / 2, "the cache grew from {few_disk} to {many_disk} bytes");
        // A copy of the Python interpreter for each script would be over 150 MiB.
        assert!(many_memory < few_memory + (48 << 20), "memory grew from {few_memory} to {many_memory} bytes");
    }

    #[test]
    fn memory_levels_off_over_ten_thousand_tasks() {
        let gates = [Gate::default(), Gate::default()];
        let waiting = gates.clone();
        let server = Server::new(move |request| {
            waiting[request.nth - 1].wait();
            Reply::ok("")
        });
        let project = Project::new(
            r#"start = "spin"
               max_steps = 20000
               state.n = "sum"
               nodes.spin.allow.http = ["${SERVER}"]
               nodes.spin.route = [{ when = "state.n <= 10000", to = "spin" }, { to = "end" }]"#,
            "import { get } from './server.js';
             export async function spin(state, ctx) {
               globalThis.kept = new Uint8Array(1 << 16).fill(1);
               if (state.n === 2000 || state.n === 10000) await get(ctx, '/gate');
               return { n: 1 };
             }",
        );
        let project = project.with_server(&server);
        let run = project.start("run", &[]);
        let [early, late] = [0, 1].map(|stop| {
            server.wait_for("/gate", stop + 1);
            let memory = private_memory(&run);
            gates[stop].open();
            memory
        });
        assert_eq!(run.finish().done()["n"], 10_001);
        assert!(late < early + (32 << 20), "memory grew from {early} to {late} bytes");
    }
}
