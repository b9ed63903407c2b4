//! The values that are known only after apply.

use serde_json::{Value, json};

use crate::model::k8s::{Object, field};
use crate::source::stand_in;

/// What stands in the place of such a value until `settle`.
const MARK: &str = "(known after apply)";

pub const WHY: &str = "it is known only after apply";

/// How the names of fields end that hold one string or number, for which a value can be made up.
const SCALARS: [&str; 16] = [
    "name",
    "namespace",
    "hostnames[]",
    "value",
    "uri",
    "url",
    "issuer",
    "endpoint",
    "address",
    "host",
    "clientid",
    "cidrs[]",
    "alloworigins[]",
    "audiences[]",
    "port",
    "inline",
];

/// Puts a mark wherever `unknown` is true.
pub fn mark(value: &mut Value, unknown: &Value) {
    match (value, unknown) {
        (value, Value::Bool(true)) => *value = MARK.into(),
        (Value::Object(map), Value::Object(marks)) => {
            for (key, inner) in
                marks.iter().filter(|(key, inner)| **inner == true || map.contains_key(*key)).collect::<Vec<_>>()
            {
                mark(map.entry(key).or_insert(Value::Null), inner);
            }
        }
        (Value::Array(items), Value::Array(marks)) => {
            items.iter_mut().zip(marks).for_each(|(item, inner)| mark(item, inner))
        }
        _ => {}
    }
}

pub fn is_unknown(value: &Value) -> bool {
    *value == MARK
}

/// A made-up value for a field of the resource at `address`.
pub fn made_up(address: &str, place: &str) -> String {
    let key = place.rsplit('.').next().unwrap_or_default().to_lowercase();
    let hint = if key.contains("host") { "-host" } else { "" };
    stand_in::value(&format!("{}{hint}", address.split_once('.').map_or(address, |(_, name)| name)), place, "${}")
}

/// A field that was unknown, with the value that was made up for it. Without one, it keeps its earlier value.
pub type Settled = (String, Option<String>);

/// Gives each marked field its `earlier` value, or else a made-up one. The error is a field for which there is neither.
pub fn settle(address: &str, object: &mut Value, earlier: Option<&Value>) -> Result<Vec<Settled>, String> {
    let marked = field::strings(object, "").into_iter().filter(|(_, text)| *text == MARK);
    let mut settled = Vec::new();
    for place in Vec::from_iter(marked.map(|(place, _)| place)) {
        let pattern = field::pattern_of(&place).to_lowercase();
        let is_label =
            ["metadata.labels.", "metadata.annotations.", ".annotations."].iter().any(|part| place.contains(part));
        let is_data = place.starts_with("data.") || place.starts_with("stringData.");
        // The server fills in much of a Service, and only its ports matter.
        let is_computed =
            object.kind() == "Service" && pattern.starts_with("spec.") && !pattern.ends_with("ports[].port");
        let old = earlier.and_then(|earlier| field::get(earlier, &place)).filter(|_| !is_data);
        let value = match old {
            Some(old) => old.clone(),
            None if is_computed || ["data", "stringData", "type"].contains(&place.as_str()) => {
                field::remove(object, &place);
                continue;
            }
            None if is_data && object.kind() == "Secret" => json!(""),
            None if is_label || is_data || SCALARS.iter().any(|end| pattern.ends_with(end)) => {
                let text = made_up(address, &place);
                text.parse::<u16>().map_or(json!(text), Into::into)
            }
            None => return Err(place),
        };
        if !is_computed {
            settled.push((place.clone(), old.is_none().then(|| value.as_str().map_or(value.to_string(), Into::into))));
        }
        if let Some(slot) = field::get_mut(object, &place) {
            *slot = value;
        }
    }
    Ok(settled)
}
