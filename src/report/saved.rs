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
    let gravest = reports.iter().filter(|report| report.outcome == stated);
    let exit_code =
        gravest.map(|report| report.exit_code).collect::<Option<Vec<u8>>>().and_then(|all| all.into_iter().max());
    let merged = Report::new(&command, seconds, reports.into_iter().flat_map(|report| report.runs).collect());
    Report { outcome: merged.outcome.max(stated), exit_code: exit_code.filter(|_| merged.outcome <= stated), ..merged }
}
