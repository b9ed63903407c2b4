//! What a template is made of beside its own text. `diff` needs that for a template that it cannot render.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;
use serde_json::Value;

use super::Chart;
use crate::model::k8s::field;

static DEFINITION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\{\{-? *define +"([^"]+)""#).expect("it is valid"));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{-? */\*.*?\*/ *-?\}\}").expect("it is valid"));
static USE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"(?:include|template) +"(?<helper>[^"]+)"|\.Values\.(?<value>[A-Za-z0-9_.]+)|Files\.Get +"(?<file>[^"]+)""#;
    Regex::new(pattern).expect("it is valid")
});

/// The text of each of a chart's named templates, up to the next one.
fn helpers(chart: &Chart) -> HashMap<&str, &str> {
    let mut helpers = HashMap::new();
    for file in chart.sources.values() {
        let names = DEFINITION.captures_iter(&file.text).filter_map(|found| Some(found.get(1)?.as_str()));
        helpers.extend(names.zip(DEFINITION.split(&file.text).skip(1)));
    }
    helpers
}

/// The template, the named templates that it includes, and the values and files that any of those read.
pub fn of(template: &str, chart: &Chart, values: &Value) -> Vec<String> {
    let helpers = helpers(chart);
    let mut texts = IndexSet::from([template]);
    let mut inputs = Vec::new();
    let mut next = 0;
    while let Some(text) = texts.get_index(next).copied() {
        next += 1;
        inputs.push(COMMENT.replace_all(text, "").trim().replace('\r', ""));
        for found in USE.captures_iter(text) {
            texts.extend(found.name("helper").and_then(|name| helpers.get(name.as_str())));
            inputs.extend(found.name("value").and_then(|path| field::get(values, path.as_str())).map(Value::to_string));
            inputs.extend(found.name("file").and_then(|path| chart.text(path.as_str()).ok()));
        }
    }
    inputs
}
