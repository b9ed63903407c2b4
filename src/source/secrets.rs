//! Follows values from Secrets into the objects that are checked, so that every output can mask them.
//!
//! Each resource knows the values that came into it. Flux's substitution, Helm and kustomize's replacements add to
//! those, and pass on the ones that they were given. Only a value that ends up in an object or in a message is masked:
//! a database's user name does not hide the route that happens to be called the same.

use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::Value;

use super::flux;
use super::rendered::Rendered;
use crate::model::k8s::{FromSecret, Manifest, Object, Resource};
use crate::model::secrets::{self, is_enumerated, is_short};

/// The mappings in which users choose the keys.
const FREE_FORM: [&str; 4] = ["/labels", "/annotations", "/matchLabels", "/data"];

/// Calls `see` with the JSON pointer and the text of each part of an object that could be a secret. A short number is a
/// port or a weight.
pub fn each_text(value: &Value, pointer: &str, see: &mut impl FnMut(&str, &str)) {
    match value {
        Value::String(text) => see(pointer, text),
        Value::Number(number) if !is_short(&number.to_string()) => see(pointer, &number.to_string()),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                each_text(item, &format!("{pointer}/{index}"), see);
            }
        }
        Value::Object(map) => {
            let is_free_form = FREE_FORM.iter().any(|name| pointer.ends_with(name));
            for (key, item) in map.iter().filter(|(key, item)| !is_enumerated(key, item)) {
                let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                if is_free_form {
                    see(&format!("{pointer}#key"), key);
                }
                each_text(item, &pointer, see);
            }
        }
        _ => {}
    }
}

/// Those of the secrets that an object holds.
pub fn held_by(object: &Value, secrets: &[FromSecret]) -> Vec<FromSecret> {
    let mut held = IndexSet::new();
    if !secrets.is_empty() {
        each_text(object, "", &mut |_, text| held.extend(secrets.iter().filter_map(|it| as_found_in(text, it))));
    }
    Vec::from_iter(held)
}

/// A short value is masked only as a whole word, so where it is part of a longer word, that word becomes the secret.
pub fn as_found_in(text: &str, secret: &FromSecret) -> Option<FromSecret> {
    if secret.value.is_empty() {
        return None;
    }
    let start = text.find(&secret.value)?;
    if !is_short(&secret.value) {
        return Some(secret.clone());
    }
    let is_boundary = |c: char| !c.is_ascii_alphanumeric();
    let before = text[..start].rsplit(is_boundary).next().unwrap_or_default();
    let after = text[start + secret.value.len()..].split(is_boundary).next().unwrap_or_default();
    // One or two letters turn up in any text by chance.
    (secret.value.len() > 2).then(|| FromSecret {
        value: format!("{before}{}{after}", secret.value),
        name: format!("{before}{}{after}", secret.name),
    })
}

/// Gives each resource those of the secrets that it holds.
pub fn pass_on(secrets: &[FromSecret], resources: &mut [Resource]) {
    for resource in resources {
        resource.add_secrets(held_by(&resource.value, secrets));
    }
}

/// What one cluster's Secrets hold, and the values that came from them into any of its objects.
pub struct ClusterSecrets {
    data: Vec<String>,
    /// The values that a message about an object that is not checked could quote.
    quotable: IndexSet<FromSecret>,
}

impl ClusterSecrets {
    pub fn of(rendered: &Rendered) -> Self {
        let secrets = rendered.resources.iter().filter(|resource| resource.value.kind() == "Secret");
        let data = secrets.flat_map(|secret| flux::entries(&secret.value).into_values().flatten()).collect();
        let mut quotable = IndexSet::new();
        for resource in &rendered.resources {
            quotable.extend(resource.secrets().iter().filter(|secret| !is_short(&secret.value)).cloned());
            // A short word can stand in a message by chance, unless it is part of what the message is about.
            for place in ["path", "url", "chart", "ref"] {
                quotable.extend(held_by(&resource.value["spec"][place], resource.secrets()));
            }
        }
        Self { data, quotable }
    }

    /// Has every output mask the secrets in the objects that are checked, and in the `messages` about the others.
    pub fn hide<'m>(&self, manifests: impl Iterator<Item = &'m Manifest>, messages: &[&str]) {
        let mut objects = Vec::new();
        let mut followed = IndexSet::new();
        for manifest in manifests {
            objects.push(&manifest.value);
            followed.extend(held_by(&manifest.value, manifest.origin.secrets()));
        }
        // The address of a chart or a repository, for one, shows only where it could not be fetched.
        let is_quoted = |secret: &&FromSecret| messages.iter().any(|message| message.contains(&secret.value));
        followed.extend(self.quotable.iter().filter(is_quoted).cloned());
        secrets::hide_manifests(&objects, &Vec::from_iter(followed), &self.data);
    }
}

/// Masks in a program's complaint each of these values, and each word of them, since a parser quotes the part that it
/// stumbles over.
pub fn mask_with_words(complaint: &str, values: &[FromSecret]) -> String {
    let mut masks = secrets::Followed::default();
    for FromSecret { value, name } in values {
        // A complaint has been put on one line.
        masks.add(&value.split_whitespace().join(" "), name);
        for joiners in ["-_", ""] {
            let words = value.split(|c: char| !c.is_alphanumeric() && !joiners.contains(c));
            for word in words.filter(|word| word.len() > 3 && complaint.contains(word)) {
                masks.add(word, name);
            }
        }
    }
    masks.replace(complaint, secrets::Replacement::Name)
}
