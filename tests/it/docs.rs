//! The manual: its links lead somewhere, and its tutorial does what it says.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::project::{LEDGER, Output, TestProject};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files with this ending in the project's own folders.
fn files(ending: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let top = ["README.md", "CONTRIBUTING.md"];
    for place in top
        .into_iter()
        .chain(["docs", "ledger", "schemas", "tests", "verify"])
    {
        for entry in WalkDir::new(Path::new(ROOT).join(place)) {
            let path = entry.unwrap().into_path();
            if path.extension().is_some_and(|found| found == ending) {
                found.push(path);
            }
        }
    }
    found
}

/// The anchor that GitHub gives each heading.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    for heading in prose.filter(|line| line.starts_with('#')) {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
        anchors.push(words.replace(' ', "-"));
    }
    anchors
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in files("md") {
        let text = fs::read_to_string(&page).unwrap();
        for rest in text.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            if link.starts_with("https://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.parent().unwrap().join(file),
            };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.to_owned());
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert_eq!(broken, [""; 0]);
    assert!(checked > 50, "only {checked} links were found");
}

#[test]
fn every_page_that_the_source_names_exists() {
    let mut missing = Vec::new();
    for source in files("rs") {
        let text = fs::read_to_string(&source).unwrap();
        for quoted in text.split('`') {
            let is_page = quoted.starts_with("docs/") && quoted.ends_with(".md");
            if is_page && !Path::new(ROOT).join(quoted).exists() {
                missing.push(format!("{}: {quoted}", source.display()));
            }
        }
    }
    assert_eq!(missing, [""; 0]);
}

/// A command of the tutorial, and the output that the page shows for it.
struct Step {
    command: String,
    shown: String,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push(Step {
                    command: command.to_owned(),
                    shown: String::new(),
                }),
                None => steps.last_mut().unwrap().shown += &format!("{line}\n"),
            }
        }
    }
    steps
}

fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    /// Follows each command's output, with its exit code.
    const END: &str = "@@ exit ";
    let steps = steps(&fs::read_to_string(Path::new(ROOT).join("docs/tutorial.md")).unwrap());
    assert!(steps.len() > 10);
    let binaries = Path::new(LEDGER).parent().unwrap().display();
    let mut script = format!("exec 2>&1; PATH='{binaries}':$PATH; cd '{ROOT}'\n");
    for (number, step) in steps.iter().enumerate() {
        script += &format!("{}\ncode=$?; echo \"{END}$code\"\n", step.command);
        // The first two steps leave the checkout, which the later ones must never touch.
        if number == 1 {
            script += "[ $code = 0 ] && [ ! -e Cargo.toml ] || exit 1\n";
        }
    }
    let project = TestProject::new();
    let mut shell = project.command("bash");
    shell.args(["-c", &script]).env("TMPDIR", project.root());
    let transcript = Output::of(&mut shell).exits(0).stdout;

    let mut rest = transcript.as_str();
    for Step { command, shown } in &steps {
        let (printed, after) = rest.split_once(END).unwrap();
        let (code, after) = after.split_once('\n').unwrap();
        rest = after;
        let expected = command
            .split_once("# exits with ")
            .map_or("0", |parts| parts.1);
        assert_eq!(code, expected, "{command}\n{printed}");
        let mut unmatched = unwrapped(printed);
        for piece in shown.split('…').map(unwrapped) {
            let Some((_, after)) = unmatched.split_once(&piece) else {
                panic!("{command} did not print {piece:?}:\n{printed}");
            };
            unmatched = after.to_owned();
        }
    }
}
