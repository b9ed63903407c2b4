//! `gatelab man`: one manual page that covers every command.

use std::io;

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::Cli;
use super::exit::Exit;
use crate::model::error::{Context, Result};

pub(super) const EXIT_CODES: [(Exit, &str); 5] = [
    (Exit::Success, "Something was checked, and every check passed"),
    (Exit::Failed, "An expectation failed, a finding is an error, or diff found a difference"),
    (Exit::Usage, "Bad usage or input, an unknown version, or nothing was checked"),
    (Exit::Environment, "The environment failed, so there is no verdict; this outranks 1"),
    (Exit::Interrupted, "Interrupted, after cleaning up"),
];

pub async fn run() -> Result<Exit> {
    crate::model::terminal::print_document(page().or_environment("cannot draw the manual")?)?;
    Ok(Exit::Success)
}

pub(super) fn root() -> Command {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    root
}

/// The commands under `parent`, at any depth, that users are meant to see.
pub(super) fn commands(parent: &Command) -> Vec<&Command> {
    let shown = parent.get_subcommands().filter(|command| !command.is_hide_set());
    shown.flat_map(|command| [command].into_iter().chain(commands(command))).collect()
}

/// The flags that every command takes stand once, with the root.
fn own_flags(command: &Command) -> Command {
    command.clone().mut_args(|arg| if arg.is_global_set() || arg.get_id() == "help" { arg.hide(true) } else { arg })
}

fn page() -> io::Result<String> {
    let root = root();
    let man = Man::new(root.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned();
    for command in commands(&root) {
        let man = Man::new(own_flags(command));
        let mut sections = Vec::new();
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        let sections = String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ");
        page += &format!(".SH \"{}\"\n{sections}", command.get_bin_name().unwrap_or_default().to_uppercase());
    }
    let exits = EXIT_CODES.map(|(exit, when)| format!(".IP {}\n{when}\n", exit.code()));
    Ok(format!("{page}.SH \"EXIT STATUS\"\n{}", exits.concat()))
}
