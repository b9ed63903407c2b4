//! The variables of Argo CD's build environment, which it fills into Helm's parameters and the names of values files.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::model::k8s::{Object, Resource};
use crate::source::helm::scalar;
use crate::source::rendered::Rendered;
use crate::source::stand_in::StandIn;

/// Stands in for the commit that is deployed. The real one would make any two revisions differ.
const COMMIT: &str = "c0ffee0000000000000000000000000000000000";

pub fn destination_namespace(application: &Value) -> &str {
    application["spec"]["destination"]["namespace"].as_str().unwrap_or("default")
}

/// Fills `$NAME` and `${NAME}`. As in Argo CD, `$$` is one `$`, and a variable that it does not have is empty.
pub fn fill(text: &str, application: &Value, source: &Resource, out: &mut Rendered) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(\$|\{[^}]*\}|[A-Za-z0-9_]+)").expect("it is valid"));
    let value_of = |found: &Captures<'_>| {
        let name = found[1].trim_matches(['{', '}']);
        let mut commit = |length: usize| {
            let value = COMMIT[..length].to_owned();
            let why = "only Argo CD knows which commit it deploys".into();
            out.stand_ins.push(StandIn {
                name: name.into(),
                value: value.clone(),
                why,
                at: source.locate("helm"),
                is_variable: false,
            });
            value
        };
        match name {
            "$" => "$".into(),
            "ARGOCD_APP_NAME" => application.name().into(),
            "ARGOCD_APP_NAMESPACE" => destination_namespace(application).into(),
            "ARGOCD_APP_PROJECT_NAME" => application.text("/spec/project").into(),
            "ARGOCD_APP_SOURCE_REPO_URL" => source.value.text("/repoURL").into(),
            "ARGOCD_APP_SOURCE_PATH" => source.value.text("/path").into(),
            "ARGOCD_APP_SOURCE_TARGET_REVISION" => scalar(&source.value["targetRevision"]),
            "ARGOCD_APP_REVISION" => commit(COMMIT.len()),
            "ARGOCD_APP_REVISION_SHORT" => commit(7),
            "ARGOCD_APP_REVISION_SHORT_8" => commit(8),
            _ => String::new(),
        }
    };
    VARIABLE.replace_all(text, value_of).into_owned()
}
