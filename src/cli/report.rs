//! `gatelab report`: merges saved reports and draws them again.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::exit::Exit;
use super::output::{Output, ReportArgs};
use crate::model::error::{Context, Error, Result};
use crate::model::outcome::Report;
use crate::model::paths;
use crate::report;

/// In bytes.
const LARGEST: u64 = 512 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Reports that --json wrote; - is standard input
    #[arg(required = true, value_name = "FILE.json")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut output = Output::open(&args.reports)?;
    output.shows_progress = false;
    let merged = report::merge(args.files.iter().map(|file| read(file)).collect::<Result<_>>()?);
    output.finish(&merged)?;
    Ok(Exit::from(&merged))
}

fn read(file: &Path) -> Result<Report> {
    let name = if file == "-" { "standard input".into() } else { file.to_string_lossy() };
    let doing = format!("cannot read {name}");
    paths::refuse_outward_links(file)?;
    let source: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file).or_input(&doing)?) };
    let mut bytes = Vec::new();
    if source.take(LARGEST + 1).read_to_end(&mut bytes).or_input(&doing)? as u64 > LARGEST {
        return Err(Error::input(format!("{name} is larger than the limit of {} MiB", LARGEST >> 20)));
    }
    report::parse(&name, &encoding_rs::UTF_8.decode(&bytes).0)
}
