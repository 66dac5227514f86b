//! The examples in `--help` and in the manual work as they are written.

use std::fs;
use std::path::Path;

use sortilege::{Pipeline, steps};

use crate::support::*;

/// Runs a line in a shell, beside the files that examples name.
#[track_caller]
fn run_in_shell(line: &str) {
    let scratch = Scratch::new();
    for file in ["travel/people.csv", "travel/zones.csv", "catastrophe/events.csv"] {
        fs::copy(Path::new(EXAMPLES).join(file), scratch.path(file.split_once('/').unwrap().1)).unwrap();
    }
    fs::copy(REAL_LOGITS, scratch.path("logits.parquet")).unwrap();
    std::os::unix::fs::symlink(EXAMPLES, scratch.path("examples")).unwrap();
    scratch.put(
        "job.toml",
        pipeline_text("source.path = 'logits.parquet'", &["op = 'sample', logits = 'logits'"]),
    );
    output_of(&scratch, line);
}

#[track_caller]
fn output_of(scratch: &Scratch, line: &str) -> String {
    let script =
        format!("set -o pipefail; sortilege() {{ '{}' \"$@\"; }}; {line}", env!("CARGO_BIN_EXE_sortilege"));
    let output = command("bash").current_dir(scratch.path("")).args(["-c", &script]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", stderr(&output));
    String::from_utf8(output.stdout).unwrap()
}

/// The manual's code blocks in a language.
fn blocks(language: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = root
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let texts = pages
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"))
        .map(|page| fs::read_to_string(page).unwrap());
    let of_page = |text: String| {
        text.split("```")
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    texts.flat_map(of_page).collect()
}

#[test]
fn every_step_has_an_example_in_its_help() {
    for command in steps::REGISTRY.iter().map(|step| step.op).chain(["run", "inspect", "completions"]) {
        let help = String::from_utf8(Scratch::new().ok(&format!("{command} --help")).stdout).unwrap();
        let example = help.split_once("Example:").unwrap().1.trim();
        assert!(example.contains(&format!("sortilege {command} ")), "{example}");
        run_in_shell(example);
    }
}

/// Those that need a GPU, other hosts or an endless input have tests of their own.
#[test]
fn the_commands_in_the_manual_run() {
    let blocks = blocks("sh");
    let lines = blocks.iter().flat_map(|block| block.lines()).filter(|line| line.starts_with("sortilege "));
    let lines: Vec<_> = lines
        .filter(|line| {
            !["--hosts", " serve ", "run job.toml --device"].iter().any(|word| line.contains(word))
        })
        .collect();
    assert!(lines.len() > 8);
    lines.into_iter().for_each(run_in_shell);
}

/// A block that is marked with a file's name is that file, and a `console` block is a transcript.
#[test]
fn the_transcripts_in_the_manual_are_what_the_commands_print() {
    let pages = [
        include_str!("../../docs/tutorial.md"),
        include_str!("../../docs/seeds.md"),
        include_str!("../../docs/reference.md"),
    ];
    for page in pages {
        let scratch = Scratch::new();
        for block in page.split("```").skip(1).step_by(2) {
            let (marks, body) = block.split_once('\n').unwrap();
            if let Some((_, name)) = marks.split_once(' ') {
                scratch.put(name, body);
            } else if marks == "console" {
                let commands = body.lines().filter_map(|line| line.strip_prefix("$ "));
                let printed = commands.map(|line| format!("$ {line}\n{}", output_of(&scratch, line)));
                assert_eq!(printed.collect::<String>(), body);
            }
        }
    }
    for step in steps::REGISTRY {
        assert!(pages[2].contains(&format!("### `{}`", step.op)), "{} has no example", step.op);
    }
}

#[test]
fn the_pipelines_in_the_manual_are_understood() {
    let refusals: Vec<_> = blocks("toml")
        .iter()
        .map(|block| block.parse::<Pipeline>().err().map(|error| error.to_string()))
        .collect();
    assert!(refusals.len() > 3 && refusals.iter().all(Option::is_none), "{refusals:?}");
}

#[test]
fn bash_completes_a_step_and_its_flags() {
    let complete = "COMP_WORDS=(sortilege sample --top-) COMP_CWORD=2; _sortilege sortilege --top- sample";
    run_in_shell(&format!(
        "source <(sortilege completions bash); {complete}; test \"${{COMPREPLY[*]}}\" = '--top-k --top-p --top-classes --top-logprobs'"
    ));
}
