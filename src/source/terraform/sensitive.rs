//! Finds a plan's sensitive values, which it holds in the clear.
//!
//! Terraform marks a whole `yaml_body`, or a whole entry of a chart's `values`, without saying which part is sensitive.
//! So every sensitive value of the plan is looked for in every object.

use serde_json::Value;

use crate::model::k8s::{FromSecret, Object, field};
use crate::model::secrets::{encodings, is_short};
use crate::source::secrets::{each_text, held_by};

/// `declared` has each variable's declaration.
pub fn of_variables(variables: &Value, declared: &Value) -> Vec<FromSecret> {
    let mut secrets = Vec::new();
    for (name, _) in declared.as_object().into_iter().flatten().filter(|(_, it)| it["sensitive"] == true) {
        each_text(&variables[name]["value"], "", &mut |pointer, text| {
            if !pointer.ends_with("#key") {
                let name = format!("var.{name}{}", pointer.replace('/', "."));
                secrets.push(FromSecret::new(text, &name));
                // The module may have encoded it, as with base64encode.
                let encoded = encodings(text).into_iter().filter(|it| !is_short(text) && !is_short(it));
                secrets.extend(encoded.map(|it| FromSecret::new(&it, &name)));
            }
        });
    }
    secrets
}

/// The values of a resource that `marks` says are sensitive.
pub fn of_resource(address: &str, kind: &str, values: &Value, marks: &Value) -> Vec<FromSecret> {
    // A Secret's data is masked as that of a file is, which spares the names that it repeats.
    if kind.starts_with("kubernetes_secret") || values["manifest"].kind() == "Secret" {
        return Vec::new();
    }
    let is_marked = |pointer: &str| {
        let mut parents = pointer.match_indices('/').map(|(end, _)| &pointer[..end]).chain([pointer]);
        parents.any(|parent| marks.pointer(parent).is_some_and(|mark| *mark == true))
    };
    let mut secrets = Vec::new();
    each_text(values, "", &mut |pointer, text| {
        let is_document = pointer == "/yaml_body" || (kind == "helm_release" && pointer.starts_with("/values/"));
        let is_name = pointer.ends_with("#key") || (pointer.starts_with("/set_") && !pointer.ends_with("/value"));
        // A short value of another resource, such as a database's user, is in an object only by chance.
        let may_be_used = !is_short(text) || ["kubernetes_manifest", "helm_release"].contains(&kind);
        if is_marked(pointer) && !is_document && !is_name && may_be_used {
            secrets.push(FromSecret::new(
                text,
                &format!("{}{}", address.replace(['"', '[', ']'], ""), pointer.replace('/', ".")),
            ));
        }
    });
    secrets
}

/// The secrets in a document. A plan has only the new value of a variable, so in the earlier side of a document, a field
/// is also a secret if it holds one in the `later` side.
pub fn in_document(document: &Value, later: Option<&Value>, secrets: &[FromSecret]) -> Vec<FromSecret> {
    let mut found = held_by(document, secrets);
    let Some(later) = later.filter(|later| *later != document) else { return found };
    let new_secrets = Vec::from_iter(held_by(later, secrets).into_iter().filter(|it| !found.contains(it)));
    let unchanged: Vec<&str> = field::strings(later, "").into_iter().map(|(_, text)| text).collect();
    for (place, text) in field::strings(later, "") {
        let Some(secret) = new_secrets.iter().find(|it| text.contains(&it.value)) else { continue };
        // The items of a list may have moved.
        let earlier = field::texts(document, &field::pattern_of(&place)).filter(|old| !unchanged.contains(old));
        found.extend(
            earlier.map(|old| FromSecret { value: old.into(), name: secret.name.replacen("${", "${earlier.", 1) }),
        );
    }
    found
}

/// The fields of an object that are most likely to be sensitive, for a state, which has no variables to say which are.
pub fn header_values(address: &str, object: &Value) -> Vec<FromSecret> {
    let lists = [".set[]", ".add[]", ".headers[]", ".queryParams[]"];
    let is_of_a_header =
        |place: &str| lists.iter().any(|list| field::pattern_of(place).ends_with(&format!("{list}.value")));
    let values = field::strings(&object["spec"], "")
        .into_iter()
        .filter(|(place, text)| is_of_a_header(place) && !is_short(text));
    values
        .map(|(place, text)| FromSecret::new(text, &format!("{address}.{place}").replace(['"', '[', ']'], "")))
        .collect()
}
