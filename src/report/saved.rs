//! Reads JSON reports back, and merges them.

use serde::Deserialize;

use crate::model::error::{Context, Error, Result};
use crate::model::outcome::{Report, SCHEMA};

pub fn parse(file: &str, text: &str) -> Result<Report> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Head {
        schema: u64,
    }

    let doing = format!("{file} is not a JSON report of gatelab's");
    let Head { schema } = serde_json::from_str(text).or_input(&doing)?;
    if schema != u64::from(SCHEMA) {
        let message = format!("{file} is a report of schema {schema}, and this gatelab reads schema {SCHEMA}");
        return Err(Error::input(message).help("use the release of gatelab that wrote it, or a later one"));
    }
    serde_json::from_str(text).or_input(doing)
}

/// Makes one report of several. The outcome is the worst that any report or run states, and the times add up.
pub fn merge(reports: Vec<Report>) -> Report {
    let command = match reports.as_slice() {
        [only] => only.command.clone(),
        _ => "report".into(),
    };
    let seconds = reports.iter().map(|report| report.seconds).sum();
    let stated = reports.iter().map(|report| report.outcome).max().unwrap_or_default();
    let worst = reports.iter().filter(|report| report.outcome == stated);
    let exit_codes: Option<Vec<u8>> = worst.map(|report| report.exit_code).collect();
    let merged = Report::new(&command, seconds, reports.into_iter().flat_map(|report| report.runs).collect());
    // The saved exit codes do not apply if a run is worse than its report stated.
    let exit_code = match exit_codes {
        Some(codes) if merged.outcome <= stated => codes.into_iter().max(),
        _ => None,
    };
    Report { outcome: merged.outcome.max(stated), exit_code, ..merged }
}
