//! The examples in the README and in `docs/` run as written.
//!
//! A block marked `file=NAME` is saved in the page's own folder. In a `console` block each `$` line is run there,
//! and the lines after it must be in its output, in order, with `…` standing for anything.

use std::fs;
use std::path::Path;

use crate::support::*;

#[test]
fn every_example_in_the_docs_runs() {
    let pages = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let commands: usize =
        pages.filter(|page| page.extension().unwrap() == "md").map(|page| follow(&page, Project::empty())).sum();
    assert!(commands > 10, "only {commands} commands were found");
}

#[test]
fn the_readme_runs_as_written() {
    let project = Project::empty();
    for file in
        fs::read_dir(repository("examples/reviews")).unwrap().map(Result::unwrap).filter(|file| file.path().is_file())
    {
        project.write(&format!("examples/reviews/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    assert!(follow(&repository("README.md"), project) > 1);
}

/// Returns how many commands the page has.
fn follow(page: &Path, project: Project) -> usize {
    let (markdown, mut commands) = (fs::read_to_string(page).unwrap(), 0);
    for block in markdown.split("\n```").skip(1).step_by(2) {
        let (info, body) = block.split_once('\n').unwrap();
        if let Some((_, name)) = info.split_once("file=") {
            project.write(name, format!("{body}\n"));
        }
        for example in format!("\n{body}").split("\n$ ").skip(1).filter(|_| info == "console") {
            let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
            let output = shell(&project, command, expected.contains("error") && !expected.contains("\"error\":null"));
            expected.lines().flat_map(|line| line.split('…')).map(str::trim).fold(&*output, |rest, part| {
                let found = rest.split_once(part);
                found.unwrap_or_else(|| panic!("{}: `{command}` did not print {part:?}:\n{output}", page.display())).1
            });
            commands += 1;
        }
    }
    commands
}

fn shell(project: &Project, command: &str, may_fail: bool) -> String {
    let programs = Path::new(env!("CARGO_BIN_EXE_osier")).parent().unwrap().display();
    let script = format!("exec 2>&1; {}", command.replace("cargo run --release --", "osier"));
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let output =
        project.program("sh").args(["-c", &script]).env("PATH", path).env_remove("MODEL_URL").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() || may_fail, "`{command}` failed:\n{printed}");
    printed
}
