//! Keeps `docs/commands.md` equal to what the command line says of itself.

use std::path::Path;

use clap::{Arg, Command};
use indexmap::IndexMap;

use super::man::{EXIT_CODES, commands, root};

const INTRO: &str = "# Commands

This page is generated from `gatelab --help`; `GATELAB_TEST_UPDATE=1 ./dev test --quick reference` writes it again.
`gatelab man | man -l -` shows the same as a manual page. A flag wins over its variable, and a variable over
[gatelab.yaml](configuration.md). Every command takes `-v` to show what it is doing, and `-vv` for more.
";
const TABLE: &str = "| Argument | Meaning |\n|---|---|\n";

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_hide_set() && !arg.is_global_set() && arg.get_id() != "help")
}

fn row(arg: &Arg) -> String {
    let mut parts: Vec<String> = arg.get_help().iter().map(ToString::to_string).collect();
    if arg.get_action().takes_values() && !arg.is_require_equals_set() {
        let values: Vec<String> = arg.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
        if !values.is_empty() {
            parts.push(format!("[one of: {}]", values.join(", ")));
        }
        parts.extend(arg.get_default_values().iter().map(|value| format!("[default: {}]", value.display())));
    }
    parts.extend(arg.get_env().map(|variable| format!("[variable: `{}`]", variable.display())));
    let short = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    format!("| `{}` | {} |\n", format!("{short}{arg}").replace('|', r"\|"), parts.join(" ").replace('|', r"\|"))
}

fn page() -> String {
    let root = root();
    let commands = commands(&root);
    let mut uses = IndexMap::<(&str, String), usize>::new();
    for arg in commands.iter().flat_map(|command| arguments(command)) {
        if let Some(heading) = arg.get_help_heading() {
            *uses.entry((heading, row(arg))).or_default() += 1;
        }
    }
    // A flag that several commands share is described once, at the end.
    uses.retain(|_, commands| *commands > 2);

    let mut index = String::new();
    let mut sections = String::new();
    for command in commands {
        let name = command.get_bin_name().unwrap().trim_start_matches("gatelab ");
        index += &format!("| [`{name}`](#{}) | {} |\n", name.replace(' ', "-"), command.get_about().unwrap());
        let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "").replace("\n       ", "\n");
        sections += &format!("\n## {name}\n\n{}.\n\n```text\n{usage}\n```\n", about.trim_end_matches('.'));
        let mut own = String::new();
        let mut shared = IndexMap::<&str, Vec<String>>::new();
        for arg in arguments(command) {
            match arg.get_help_heading().filter(|heading| uses.contains_key(&(*heading, row(arg)))) {
                Some(heading) => shared.entry(heading).or_default().push(format!("`--{}`", arg.get_long().unwrap())),
                None => own += &row(arg),
            }
        }
        if !own.is_empty() {
            sections += &format!("\n{TABLE}{own}");
        }
        if !shared.is_empty() {
            sections += "\n";
        }
        for (heading, flags) in shared {
            sections += &format!("- [{heading}](#flags-{}): {}\n", heading.to_lowercase(), flags.join(", "));
        }
    }
    let mut groups = IndexMap::<&str, String>::new();
    for (heading, row) in uses.into_keys() {
        groups
            .entry(heading)
            .or_insert_with(|| format!("\n## Flags: {}\n\n{TABLE}", heading.to_lowercase()))
            .push_str(&row);
    }
    let groups: String = groups.into_values().collect();
    let exits = EXIT_CODES.map(|(exit, when)| format!("| {} | {when} |\n", exit.code())).concat();
    format!(
        "{INTRO}\n| Command | Purpose |\n|---|---|\n{index}\n| Exit code | When |\n|---|---|\n{exits}{sections}{groups}"
    )
}

#[test]
fn the_page_of_commands_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands.md");
    if std::env::var_os("GATELAB_TEST_UPDATE").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap() == page();
    assert!(is_current, "docs/commands.md is out of date: run `GATELAB_TEST_UPDATE=1 ./dev test --quick reference`");
}
