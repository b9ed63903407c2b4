//! Masks the result tree, once, before any format draws it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::error::{Context, Result};
use crate::model::outcome::Report;
use crate::model::secrets;

/// Keys whose values are gatelab's own words, which programs match.
const OWN_WORDS: [&str; 8] = ["command", "outcome", "code", "severity", "change", "access", "verb", "stack"];
/// Keys whose values name a file or a run. A short word in them is part of that name, whatever Secret has it too.
const NAMES: [&str; 3] = ["file", "id", "requested"];
/// Keys under which a scenario's author chooses the keys.
const FREE_FORM: [&str; 2] = ["expected", "actual"];

/// A report that is safe to show. Every format is drawn from this.
pub struct Masked(pub(super) Report);

impl Masked {
    pub fn new(report: &Report) -> Result<Self> {
        tree(report).map(Self)
    }
}

/// A masked copy of the result tree, or of a part of it.
pub fn tree<T: Serialize + DeserializeOwned>(part: &T) -> Result<T> {
    let doing = "cannot mask the report";
    let mut tree = serde_json::to_value(part).or_environment(doing)?;
    mask_tree(&mut tree);
    serde_json::from_value(tree).or_environment(doing)
}

fn mask_tree(tree: &mut Value) {
    match tree {
        Value::String(text) => *text = secrets::mask(text),
        Value::Array(items) => {
            for item in items {
                mask_tree(item);
            }
        }
        Value::Object(map) => {
            for (key, value) in map {
                match key.as_str() {
                    key if OWN_WORDS.contains(&key) => {}
                    key if NAMES.contains(&key) => mask_strings(value, secrets::mask_long),
                    key if FREE_FORM.contains(&key) => mask_strings(value, secrets::mask),
                    _ => mask_tree(value),
                }
            }
        }
        _ => {}
    }
}

fn mask_strings(value: &mut Value, mask: fn(&str) -> String) {
    crate::model::k8s::field::visit(value, &mut |part| {
        if let Value::String(text) = part {
            *text = mask(text);
        }
    });
}
