//! Fields named as findings name them, such as `spec.rules[0].retry`. In a pattern, `[]` stands for every item.
//!
//! Manifests are read before the API server has judged them, so nothing here assumes that a field has the right type.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

/// The fields that fit a pattern and are not null.
pub fn each<'a>(object: &'a Value, pattern: &str) -> Vec<(String, &'a Value)> {
    let mut found = vec![(String::new(), object)];
    for part in pattern.split('.') {
        let key = part.trim_end_matches("[]");
        let mut next = Vec::new();
        for (path, parent) in found {
            let Some(value) = parent.get(key).filter(|value| !value.is_null()) else { continue };
            let path = join(&path, key);
            if key == part {
                next.push((path, value));
            } else if let Some(items) = value.as_array() {
                next.extend(items.iter().enumerate().map(|(index, item)| (format!("{path}[{index}]"), item)));
            }
        }
        found = next;
    }
    found
}

pub fn values<'a>(object: &'a Value, pattern: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    each(object, pattern).into_iter().map(|(_, value)| value)
}

pub fn texts<'a>(object: &'a Value, pattern: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    values(object, pattern).filter_map(Value::as_str)
}

pub fn has(object: &Value, pattern: &str) -> bool {
    !each(object, pattern).is_empty()
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// Every string at or below `value`, which stands at `path`.
pub fn strings<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a str)> {
    match value {
        Value::String(text) => vec![(path.into(), text)],
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(index, item)| strings(item, &format!("{path}[{index}]"))).collect()
        }
        Value::Object(map) => map.iter().flat_map(|(key, value)| strings(value, &join(path, key))).collect(),
        _ => Vec::new(),
    }
}

/// Calls `change` on `value` and then on everything in it.
pub fn visit(value: &mut Value, change: &mut impl FnMut(&mut Value)) {
    change(value);
    match value {
        Value::Array(items) => {
            for item in items {
                visit(item, change);
            }
        }
        Value::Object(map) => {
            for item in map.values_mut() {
                visit(item, change);
            }
        }
        _ => {}
    }
}

/// The JSON pointer of a field in `object`. A key may hold dots, as an annotation's does, so the longest that fits is
/// taken.
fn pointer(object: &Value, field: &str) -> Option<String> {
    let mut pointer = String::new();
    let mut value = object;
    let mut rest = field;
    while !rest.is_empty() {
        rest = rest.strip_prefix('.').unwrap_or(rest);
        let key;
        if let Value::Array(items) = value {
            (key, rest) = match rest.strip_prefix('[') {
                Some(bracketed) => bracketed.split_once(']')?,
                None => rest.split_once('.').unwrap_or((rest, "")),
            };
            value = items.get(key.parse::<usize>().ok()?)?;
        } else {
            let ends = rest.match_indices(['.', '[']).map(|(end, _)| end).chain([rest.len()]);
            (key, rest) = ends.rev().map(|end| rest.split_at(end)).find(|(key, _)| value.get(key).is_some())?;
            value = &value[key];
        }
        pointer += &format!("/{}", key.replace('~', "~0").replace('/', "~1"));
    }
    Some(pointer)
}

pub fn get<'a>(object: &'a Value, field: &str) -> Option<&'a Value> {
    object.pointer(&pointer(object, field)?)
}

pub fn get_mut<'a>(object: &'a mut Value, field: &str) -> Option<&'a mut Value> {
    object.pointer_mut(&pointer(object, field)?)
}

fn parent<'a, 'f>(object: &'a mut Value, field: &'f str) -> Option<(&'a mut Map<String, Value>, &'f str)> {
    let (parent, key) = field.rsplit_once('.').unwrap_or(("", field));
    Some((get_mut(object, parent)?.as_object_mut()?, key))
}

/// Does nothing unless the field's parent is a mapping.
pub fn set(object: &mut Value, field: &str, value: impl Into<Value>) {
    if let Some((map, key)) = parent(object, field) {
        map.insert(key.into(), value.into());
    }
}

/// Removes a key, or an item of a list.
pub fn remove(object: &mut Value, field: &str) {
    let item = field.strip_suffix(']').and_then(|field| field.rsplit_once('['));
    if let Some((list, Ok(index))) = item.map(|(list, index)| (list, index.parse::<usize>())) {
        if let Some(Value::Array(items)) = get_mut(object, list) {
            items.remove(index);
        }
    } else if let Some((map, key)) = parent(object, field) {
        map.shift_remove(key);
    }
}

/// A number from 1 to 65535, such as a port or a status code.
pub fn port(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok().filter(|port| *port > 0)
}

/// The fields at or below `value` that hold no others. A list of plain values is one field.
pub fn leaves<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().enumerate().flat_map(|(index, item)| leaves(item, &format!("{path}[{index}]"))).collect()
        }
        Value::Object(map) if !map.is_empty() => {
            map.iter().flat_map(|(key, value)| leaves(value, &join(path, key))).collect()
        }
        _ => vec![(path.into(), value)],
    }
}

/// The pattern that a field fits, such as `rules[].name` for `rules[2].name`.
pub fn pattern_of(field: &str) -> String {
    static INDEX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[\d+\]").expect("a valid pattern"));
    INDEX.replace_all(field, "[]").into()
}

/// Whether `field` is `ancestor` or lies below it.
pub fn is_within(field: &str, ancestor: &str) -> bool {
    ancestor.is_empty()
        || field.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
