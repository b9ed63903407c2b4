//! The map of the HTML report, and the one script that the page may run, which filters it.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::text::{Text, count};
use crate::model::outcome::{Access, MapEntry, Report, Run};

pub const SCRIPT: &str = include_str!("../../templates/map.js");

/// How the page's Content-Security-Policy names the script.
pub fn script_hash() -> String {
    BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
}

pub struct Map<'r> {
    pub title: Text,
    pub summary: String,
    pub has_changes: bool,
    /// The entries of each host name on each Gateway.
    pub hosts: Vec<&'r [MapEntry]>,
}

pub fn maps(report: &Report) -> Vec<Map<'_>> {
    report.runs.iter().filter(|run| !run.map.is_empty()).map(map).collect()
}

pub fn by_host(entries: &[MapEntry]) -> Vec<&[MapEntry]> {
    entries.chunk_by(|a, b| (&a.host, &a.gateway) == (&b.host, &b.gateway)).collect()
}

fn map(run: &Run) -> Map<'_> {
    let hosts = by_host(&run.map);
    let open = run.map.iter().filter(|entry| entry.access == Access::Open).count();
    let changed = run.map.iter().filter(|entry| !entry.changes.is_empty()).count();
    let rules = count(run.map.len(), "rule");
    let mut summary = format!("{}, {rules}, {open} open without authentication", count(hosts.len(), "host"));
    if run.compared.is_some() {
        summary += &format!(", {changed} changed");
    }
    if run.coverage.as_ref().is_some_and(|coverage| !coverage.unread_policies.is_empty()) {
        summary += ". Some policies were not read, and what they guard looks open";
    }
    let title = Text::line(run.requested.get("cluster").map_or("Map".into(), |cluster| format!("Map of {cluster}")));
    Map { title, summary, has_changes: changed > 0, hosts }
}
