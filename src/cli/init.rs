//! `gatelab init`: a project's first scenario and its `gatelab.yaml`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::exit::Exit;
use super::output::print;
use crate::error::{Context, Error, Result};
use crate::project::{self, config};
use crate::stack::StackRequest;

const SCENARIO: &str = "scenarios/hello.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub async fn run(Args { folder }: Args) -> Result<Exit> {
    let stack = project::resolve(&project::catalog()?, &StackRequest::default())?;
    let settings = include_str!("starter/gatelab.yaml").replace("VERSION", &stack.envoy_gateway.version.to_string());
    let mut files = vec![(config::FILE, settings.as_str()), (SCENARIO, include_str!("starter/hello.yaml"))];
    let mut lines = Vec::new();
    files.retain(|(name, _)| {
        let path = folder.join(name);
        let found = [path.with_extension("yml"), path].into_iter().find(|path| path.symlink_metadata().is_ok());
        lines.extend(found.iter().map(|path| format!("kept {}, which is already there", path.display())));
        found.is_none()
    });
    if files.is_empty() {
        return Err(
            Error::input(format!("nothing to write: {}", lines.join("; "))).help("init never overwrites a file")
        );
    }
    for (name, text) in files {
        let path = folder.join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().or_input(format_args!("cannot write {}", path.display()))?;
        lines.push(format!("wrote {}", path.display()));
    }
    let there = if folder.as_os_str() == "." { String::new() } else { format!(", in {}", folder.display()) };
    print(format_args!("{}\n\nNext{there}: gatelab run {SCENARIO}", lines.join("\n")))?;
    Ok(Exit::Held)
}
