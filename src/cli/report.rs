//! `gatelab report`: merges saved reports and draws them again.

use std::path::{Path, PathBuf};

use super::exit::Exit;
use super::output::{Output, ReportArgs};
use crate::error::Result;
use crate::outcome::Report;
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Reports that --json wrote; - is standard input
    #[arg(required = true, value_name = "FILE.json")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let output = Output::open(&args.reports)?;
    let merged = report::merge(args.files.iter().map(|file| read(file)).collect::<Result<_>>()?);
    output.finish(&merged)?;
    Ok(merged.outcome.into())
}

fn read(file: &Path) -> Result<Report> {
    let (name, text) = match file == "-" {
        true => ("standard input".into(), crate::yaml::read_from("standard input", std::io::stdin())?),
        false => (file.to_string_lossy(), crate::yaml::read(file)?),
    };
    report::parse(&name, &text)
}
