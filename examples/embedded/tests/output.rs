use std::process::Command;

#[test]
fn the_example_charges_once_and_prints_what_its_readme_shows() {
    let output = Command::new(env!("CARGO_BIN_EXE_osier-example-embedded")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(printed.matches("charged").count(), 1);
    assert!(include_str!("../README.md").contains(&format!("embedded\n{printed}```")), "{printed}");
}
