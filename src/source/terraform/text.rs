//! Tells what Terraform wrote from manifests. A plan may be much larger than a manifest.

use std::io::Read;

use crate::model::error::{Context, Error, Result};
use crate::model::yaml;

const MAX_BYTES: usize = 512 << 20;

/// How much of a text is looked at to tell what it is.
const HEAD_BYTES: usize = 4096;

pub const SHOW_IT: &str = "pass the output of `tofu show -json PLAN` or `terraform show -json PLAN`";

/// Whether a text is a plan or a state in JSON, or something that people take for one.
pub fn is_terraforms(text: &str) -> bool {
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    let body = text.lines().find(|line| !line.starts_with('#') && !line.trim().is_empty()).unwrap_or_default();
    // `jq --sort-keys` puts these keys first.
    let has_key = ["\"format_version\"", "\"terraform_version\"", "\"@module\"", "\"applyable\"", "\"configuration\""]
        .iter()
        .any(|key| head.contains(key));
    let has_version =
        || text.contains("\"terraform_version\"") || head.contains("\"format_version\"") || head.contains(".ui\"");
    body.trim_start().starts_with('{') && has_key && has_version()
}

/// Reads an input that may be manifests or a plan.
pub fn read_text(name: &str, mut source: impl Read) -> Result<String> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).or_input(format_args!("cannot read {name}"))?;
    if head.starts_with(b"PK\x03\x04") {
        return Err(Error::input(format!("{name} is a zip archive, as a saved plan is")).help(SHOW_IT));
    }
    let is_plan = encoding_rs::UTF_8.decode(&head).0.contains("\"format_version\"");
    let whole = head.chain(source);
    if is_plan { yaml::read_up_to(name, whole, MAX_BYTES) } else { yaml::read_from(name, whole) }
}
