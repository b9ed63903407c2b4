//! Filling the variables of an object as Flux does: in the object written out as YAML, which is then read again.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::envsubst::{self, BadSyntax};
use crate::model::k8s::field;
use crate::model::yaml;

pub type Variables = BTreeMap<String, String>;

/// What is left where a variable has no value. Only the objects that are kept need their variables: a Deployment's
/// shell script does not.
static UNSET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"gatelabUnset_(\w+?)_gatelabEnd").expect("it is valid"));

/// A marker that replaces a text that Flux would refuse.
struct Fault {
    marker: &'static str,
    why: &'static str,
}

const BAD_SYNTAX: Fault = Fault {
    marker: "gatelabBadSyntax",
    why: "Flux cannot parse this `${`; write `$${` where the text is meant as it stands",
};

const BAD_YAML: Fault = Fault {
    marker: "gatelabBadYaml",
    why: "this is not valid YAML once its variables are filled, since Flux drops needless quotes first",
};

pub fn is_opted_out(object: &Value) -> bool {
    ["annotations", "labels"]
        .iter()
        .any(|part| object["metadata"][part]["kustomize.toolkit.fluxcd.io/substitute"] == "disabled")
}

/// Fills an object that no Flux Kustomization applies. Without variables, nothing says that it is meant for Flux.
pub fn fill_plain(object: &mut Value, variables: &Variables) {
    if !is_opted_out(object) {
        fill(object, &mut |text, _| expand_plain(text, variables, !variables.is_empty()));
    }
}

/// Fills a file's text, for a file that is not YAML until then, such as one with `{name: ${APP}}`.
pub fn fill_text(text: &str, variables: &Variables) -> String {
    let line = |line: &str| expand_plain(line, variables, false).unwrap_or_default();
    text.split_inclusive('\n').map(line).collect()
}

fn expand_plain(text: &str, variables: &Variables, is_strict: bool) -> Result<String, BadSyntax> {
    let mut markers = Vec::new();
    let mut lookup = |name: &str, has_default: bool| match variables.get(name) {
        Some(value) => value.replace('\n', ""),
        None if has_default => String::new(),
        None => markers.push_mut(format!("gatelabUnset_{name}_gatelabEnd")).clone(),
    };
    let expanded =
        if is_strict { envsubst::expand(text, &mut lookup)? } else { envsubst::expand_leniently(text, &mut lookup) };
    // A string function may have cut a marker up.
    let is_whole = UNSET.find_iter(&expanded).count() >= markers.len();
    Ok(if is_whole { expanded } else { expanded + &markers.concat() })
}

/// Has `expand` rewrite each key and string that holds a `$`. It is given the text and its field.
pub fn fill(object: &mut Value, expand: &mut impl FnMut(&str, &str) -> Result<String, BadSyntax>) {
    fill_where(object, &['$'], expand);
}

/// As `fill`, for each that holds one of `signs`.
pub fn fill_where(
    object: &mut Value,
    signs: &[char],
    expand: &mut impl FnMut(&str, &str) -> Result<String, BadSyntax>,
) {
    fill_at(object, &mut String::new(), signs, expand);
}

fn fill_at(
    value: &mut Value,
    path: &mut String,
    signs: &[char],
    expand: &mut impl FnMut(&str, &str) -> Result<String, BadSyntax>,
) {
    let length = path.len();
    match value {
        Value::String(text) if text.contains(signs) => {
            *value = match expand(text, path) {
                Ok(expanded) if expanded != *text && is_written_plain(text) => read_again(&expanded),
                Ok(expanded) => expanded.into(),
                Err(BadSyntax) => BAD_SYNTAX.marker.into(),
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                *path += &format!("[{index}]");
                fill_at(item, path, signs, expand);
                path.truncate(length);
            }
        }
        Value::Object(map) => {
            if map.keys().any(|key| key.contains(signs)) {
                let entries = std::mem::take(map).into_iter().map(|(key, value)| match expand(&key, path) {
                    Ok(key) => (key, value),
                    Err(BadSyntax) => (key, BAD_SYNTAX.marker.into()),
                });
                *map = entries.collect();
            }
            for (key, item) in map {
                path.extend([if length == 0 { "" } else { "." }, key]);
                fill_at(item, path, signs, expand);
                path.truncate(length);
            }
        }
        _ => {}
    }
}

/// Whether Go's YAML library writes this string without quotes.
fn is_written_plain(text: &str) -> bool {
    let starts_with_indicator = text.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start));
    let has_indicator = text.contains(": ") || text.contains(" #") || text.ends_with([':', ' ']);
    !(starts_with_indicator || has_indicator || text.contains(char::is_control))
}

fn read_again(text: &str) -> Value {
    let read = yaml::values("", &format!("value: {text}")).ok().and_then(|mut documents| documents.pop());
    read.map_or_else(|| BAD_YAML.marker.into(), |mut document| document["value"].take())
}

/// The variables that a filled text had no value for.
pub fn unset(text: &str) -> impl Iterator<Item = &str> {
    UNSET.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// The first field of a filled value that Flux would refuse, and why.
pub fn fault(value: &Value, path: &str) -> Option<(String, &'static str)> {
    let why = |text: &str| [BAD_SYNTAX, BAD_YAML].iter().find(|it| text.contains(it.marker)).map(|it| it.why);
    field::strings(value, path).into_iter().find_map(|(field, text)| Some((field, why(text)?)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filled(mut value: Value, variables: &[(&str, &str)]) -> Value {
        fill_plain(&mut value, &variables.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        value
    }

    #[test]
    fn a_filled_value_has_the_type_that_it_reads_as() {
        let value = json!({"port": "${N}", "text": "* ${N}", "list": "${L}", "${N}": "a$$", "none": "${E}"});
        let expected = json!({"port": 80, "text": "* 80", "list": ["a", "b"], "80": "a$", "none": null});
        assert_eq!(filled(value, &[("N", "80"), ("L", "[a, b]"), ("E", "")]), expected);
    }

    #[test]
    fn what_fails_in_flux_is_a_fault_once_there_are_variables() {
        for text in ["${a.b}", "x ${", "${W}"] {
            let value = filled(json!({"spec": [text]}), &[("W", "*.lab.test")]);
            assert_eq!(fault(&value, "").unwrap().0, "spec[0]");
        }
        let value = json!(["${a.b}", "/${1}", "a$$", "$${A}"]);
        assert_eq!(filled(value, &[]), json!(["${a.b}", "/${1}", "a$$", "${A}"]));
    }

    #[test]
    fn unset_variables_can_be_named_afterwards() {
        let value = filled(json!("${A_B}${C/./-} ${D:=1} /${1} ${E^^}"), &[("Z", "z")]);
        let names: std::collections::BTreeSet<&str> = unset(value.as_str().unwrap()).collect();
        assert_eq!(Vec::from_iter(names), ["1", "A_B", "C", "E"]);
    }
}
