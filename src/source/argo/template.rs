//! An ApplicationSet's two template languages: plain `{{name}}`, and Go's with the commonest of Sprig's functions.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use gotmpl::{MissingKey, Template, TemplateError};
use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, field};
use crate::model::yaml;
use crate::source::helm::scalar;

const MAX_BYTES: usize = 1 << 20;

const FUNCTIONS: &str = "append base coalesce contains default dict dig dir empty first get hasKey hasPrefix hasSuffix indent \
    initial join last list lower nindent normalize quote regexReplaceAll replace required rest splitList squote ternary \
    toJson toString toYaml trim trimAll trimPrefix trimSuffix trunc upper";

#[derive(Clone, Copy)]
pub struct Language {
    pub is_go: bool,
    is_strict: bool,
}

impl Language {
    pub fn of(set: &Value) -> Self {
        let is_strict = field::texts(set, "spec.goTemplateOptions[]").any(|option| option == "missingkey=error");
        Self { is_go: set["spec"]["goTemplate"] == true, is_strict }
    }

    /// Renders each key and string by itself, as Argo CD does.
    pub fn render(self, template: &Value, parameters: &Value) -> Result<Value> {
        Ok(match template {
            Value::String(text) => self.text(text, parameters)?.into(),
            Value::Array(items) => items.iter().map(|item| self.render(item, parameters)).collect::<Result<_>>()?,
            Value::Object(map) => {
                let entry = |(key, value): (&String, &Value)| {
                    Ok((self.text(key, parameters)?, self.render(value, parameters)?))
                };
                map.iter().map(entry).collect::<Result<Map<_, _>>>()?.into()
            }
            other => other.clone(),
        })
    }

    pub fn text(self, text: &str, parameters: &Value) -> Result<String> {
        static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{(.*?)\}\}").expect("it is valid"));
        if !text.contains("{{") {
            return Ok(text.into());
        }
        if !self.is_go {
            let flat = flatten(parameters);
            let value_of = |tag: &Captures<'_>| flat.get(tag[1].trim()).cloned().unwrap_or(tag[0].into());
            return Ok(TAG.replace_all(text, value_of).into());
        }
        let mut template = Template::new("template");
        for name in FUNCTIONS.split_whitespace() {
            template = template.func(name, move |arguments| {
                match call(name, &arguments.iter().map(to_json).collect::<Vec<_>>()) {
                    Some(result) if result.to_string().len() < MAX_BYTES => Ok(from_json(&result)),
                    _ => Err(TemplateError::Exec(format!("{name} cannot take these arguments"))),
                }
            });
        }
        if self.is_strict {
            template = template.missing_key(MissingKey::Error);
        }
        let rendered = template
            .max_range_iters(100_000)
            .parse(text)
            .and_then(|template| template.execute_to_string(&from_json(parameters)));
        rendered.map_err(|error| Error::input(format!("gatelab cannot render its template: {error}")))
    }
}

/// Parameters under the dotted names that the plain language and selectors know them by.
pub fn flatten(parameters: &Value) -> BTreeMap<String, String> {
    fn add(value: &Value, path: &str, flat: &mut BTreeMap<String, String>) {
        match value {
            Value::Object(map) => {
                for (key, value) in map {
                    add(value, &field::join(path, key), flat);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    add(item, &format!("{path}.{index}"), flat);
                }
            }
            other => {
                flat.insert(path.into(), scalar(other));
            }
        }
    }
    let mut flat = BTreeMap::new();
    add(parameters, "", &mut flat);
    flat
}

/// Turns a text into a valid Kubernetes name.
pub fn normalize(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-").trim_matches(['-', '.']).into()
}

/// Calls one of Sprig's functions. `None` if the arguments do not fit it.
fn call(name: &str, arguments: &[Value]) -> Option<Value> {
    let text = |index: usize| arguments.get(index).map(scalar);
    let list = |index: usize| arguments.get(index)?.as_array();
    let is_empty = |value: &Value| !gotmpl::is_true(&from_json(value));
    Some(match (name, arguments) {
        ("lower", _) => text(0)?.to_lowercase().into(),
        ("upper", _) => text(0)?.to_uppercase().into(),
        ("trim", _) => text(0)?.trim().into(),
        ("trimAll", _) => text(1)?.trim_matches(|c| arguments[0].text("").contains(c)).into(),
        ("trimPrefix", _) => text(1)?.strip_prefix(&text(0)?).map_or(arguments[1].clone(), Value::from),
        ("trimSuffix", _) => text(1)?.strip_suffix(&text(0)?).map_or(arguments[1].clone(), Value::from),
        ("trunc", [length, _]) => text(1)?.chars().take(length.as_u64()? as usize).collect::<String>().into(),
        ("replace", _) => text(2)?.replace(&text(0)?, &text(1)?).into(),
        ("regexReplaceAll", _) => Regex::new(&text(0)?).ok()?.replace_all(&text(1)?, text(2)?).into_owned().into(),
        ("contains", _) => text(1)?.contains(&text(0)?).into(),
        ("hasPrefix", _) => text(1)?.starts_with(&text(0)?).into(),
        ("hasSuffix", _) => text(1)?.ends_with(&text(0)?).into(),
        ("normalize", _) => normalize(&text(0)?).into(),
        ("quote", _) => Value::from(text(0)?).to_string().into(),
        ("squote", _) => format!("'{}'", text(0)?).into(),
        ("toString", _) => text(0)?.into(),
        ("toJson", [value]) => value.to_string().into(),
        ("toYaml", [value]) => yaml::to_string(value).trim_end().into(),
        ("indent" | "nindent", [width, _]) => {
            let start = format!("\n{}", " ".repeat(width.as_u64()?.min(200) as usize));
            format!("{start}{}", text(1)?.replace('\n', &start))[usize::from(name == "indent")..].into()
        }
        ("base", _) => text(0)?.trim_end_matches('/').rsplit('/').next()?.into(),
        ("dir", _) => text(0)?.rsplit_once('/').map_or(".", |(folder, _)| folder).into(),
        ("splitList", _) => text(1)?.split(&text(0)?).collect(),
        ("join", _) => list(1)?.iter().map(scalar).join(&text(0)?).into(),
        ("first", _) => list(0)?.first().cloned().unwrap_or_default(),
        ("last", _) => list(0)?.last().cloned().unwrap_or_default(),
        ("rest", _) => list(0)?.iter().skip(1).cloned().collect(),
        ("initial", _) => list(0)?.split_last().map_or(&[][..], |(_, others)| others).into(),
        ("append", [_, item]) => list(0)?.iter().chain([item]).cloned().collect(),
        ("list", items) => items.into(),
        ("dict", pairs) => {
            pairs.chunks(2).map(|pair| (scalar(&pair[0]), pair.get(1).cloned().unwrap_or_default())).collect()
        }
        ("get", [map, _]) => map.get(text(1)?).cloned().unwrap_or(json!("")),
        ("hasKey", [map, _]) => map.get(text(1)?).is_some().into(),
        ("dig", [keys @ .., default, map]) => {
            keys.iter().try_fold(map, |map, key| map.get(key.as_str()?)).unwrap_or(default).clone()
        }
        ("default", [default, given @ ..]) => given.first().filter(|given| !is_empty(given)).unwrap_or(default).clone(),
        ("coalesce", values) => values.iter().find(|value| !is_empty(value)).cloned().unwrap_or_default(),
        ("empty", [value]) => is_empty(value).into(),
        ("required", [_, value]) if !is_empty(value) => value.clone(),
        ("ternary", [yes, no, choice]) => if choice.as_bool()? { yes } else { no }.clone(),
        _ => return None,
    })
}

fn from_json(value: &Value) -> gotmpl::Value {
    match value {
        Value::Null => gotmpl::Value::Nil,
        Value::Bool(value) => gotmpl::Value::Bool(*value),
        Value::Number(number) => {
            number.as_i64().map_or(gotmpl::Value::Float(number.as_f64().unwrap_or_default()), gotmpl::Value::Int)
        }
        Value::String(text) => gotmpl::Value::String(text.as_str().into()),
        Value::Array(items) => gotmpl::Value::List(items.iter().map(from_json).collect()),
        Value::Object(map) => gotmpl::Value::Map(Arc::new(
            map.iter().map(|(key, value)| (key.as_str().into(), from_json(value))).collect(),
        )),
    }
}

fn to_json(value: &gotmpl::Value) -> Value {
    match value {
        gotmpl::Value::Bool(value) => json!(value),
        gotmpl::Value::Int(number) => json!(number),
        gotmpl::Value::Uint(number) => json!(number),
        gotmpl::Value::Float(number) => json!(number),
        gotmpl::Value::String(text) => json!(**text),
        gotmpl::Value::List(items) => items.iter().map(to_json).collect(),
        gotmpl::Value::Map(map) => map.iter().map(|(key, value)| (key.to_string(), to_json(value))).collect(),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_languages_render() {
        let parameters = json!({"app": {"name": "Web_1", "tags": ["a", "b"]}, "env": ""});
        let render = |is_go, text| Language { is_go, is_strict: false }.text(text, &parameters);
        assert_eq!(render(false, "{{app.name}} {{ app.tags.1 }} {{other}}").unwrap(), "Web_1 b {{other}}");
        let go = r#"{{ .app.name | normalize }} {{ default "dev" .env }} {{ dig "app" "x" "y" . }} {{ if eq (index .app.tags 0) "a" }}{{ join "-" .app.tags }}{{ end }}"#;
        assert_eq!(render(true, go).unwrap(), "web-1 dev y a-b");
        assert!(render(true, r#"{{ env "HOME" }}"#).is_err());
    }
}
