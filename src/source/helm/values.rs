//! A chart's values, as far as gatelab looks into them. Helm gets them as they were given, and merges them itself.

use serde_json::{Value, json};

use crate::model::finding::Location;
use crate::model::k8s::{FromSecret, Resource};

/// One of Helm's `--set` flags.
#[derive(Clone)]
pub struct Set {
    /// `PATH=VALUE`, or several with commas between.
    pub assignment: String,
    pub is_string: bool,
    /// Its value, if that came from a Secret.
    pub secret: Option<FromSecret>,
    pub at: Location,
}

impl Set {
    /// Sets `path` to exactly this text.
    pub fn literal(path: &str, text: &str, at: Location) -> Self {
        let mut text = text.to_owned();
        for special in ['\\', ',', '[', ']', '{', '}'] {
            text = text.replace(special, &format!("\\{special}"));
        }
        Self { assignment: format!("{path}={text}"), is_string: true, secret: None, at }
    }

    /// The path that it sets first.
    pub fn path(&self) -> &str {
        self.assignment.split('=').next().unwrap_or_default()
    }

    pub fn flag(&self) -> String {
        format!("--set{}={}", if self.is_string { "-string" } else { "" }, self.assignment)
    }

    /// Roughly the values that it sets: an item of a list comes first in it, whatever its index.
    pub fn resource(&self) -> Resource {
        let mut values = json!({});
        for (path, text) in self.assignment.split(',').filter_map(|assignment| assignment.split_once('=')) {
            let value = match text.parse::<Value>() {
                Ok(value) if !self.is_string && (value.is_boolean() || value.is_i64()) => value,
                _ => text.into(),
            };
            let nest = |inner, key: &str| match key.split_once('[') {
                Some((key, _)) => json!({key: [inner]}),
                None => json!({key: inner}),
            };
            json_patch::merge(&mut values, &path.rsplit('.').fold(value, nest));
        }
        Resource::new(values, self.at.clone())
    }
}

pub fn merged(values: &[Resource]) -> Value {
    let mut merged = json!({});
    for values in values.iter().filter(|values| values.value.is_object()) {
        json_patch::merge(&mut merged, &values.value);
    }
    merged
}
