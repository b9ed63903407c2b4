//! Turns the conditions that the controller writes into findings that point at a field and say what to do.

use serde_json::Value;

use super::Stored;
use crate::analysis::envoy_gateway::references;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::condition::{Condition, Scope};
use crate::model::k8s::reference::{self, Reference, Role};
use crate::model::k8s::{Object, field};
use crate::model::stack::Stack;

/// The features that the controller has to be told to take, by a word in its complaint.
const SWITCHES: [(&str, &str); 3] =
    [("Lua", "enableLua"), ("EnvoyPatchPolicy", "enableEnvoyPatchPolicy"), ("Backend", "enableBackend")];

pub(super) fn findings(value: &Value, stored: &Stored, stack: &Stack) -> Vec<Finding> {
    let current = || stored.conditions.iter().filter(|condition| condition.current);
    if reference::is_policy(value.kind()) && current().all(|condition| condition.reason == "TargetNotFound") {
        return vec![unattached(value, stack)];
    }
    let mut bad: Vec<&Condition> = current().filter(|condition| condition.is_bad()).collect();
    // What is not accepted is not programmed either, which adds nothing.
    if bad.iter().any(|condition| condition.kind != "Programmed") {
        bad.retain(|condition| condition.kind != "Programmed");
    }
    if bad.iter().any(|condition| matches!(condition.scope, Scope::Listener(_))) {
        bad.retain(|condition| condition.reason != "ListenersNotValid");
    }
    let mut findings: Vec<Finding> = Vec::new();
    for condition in bad {
        let named = named_reference(value, condition);
        let field = named.as_ref().map_or_else(|| field_of(value, condition), |reference| reference.field.clone());
        let finding = Finding::new(
            Code::NotAccepted,
            shortened(&condition.to_string()),
            remedy(value, condition, named.as_ref()),
        )
        .field(field);
        if !findings.iter().any(|other| other.field == finding.field && other.remedy == finding.remedy) {
            findings.push(finding);
        }
    }
    let mut overlapping = current().filter(|condition| condition.holds("OverlappingTLSConfig"));
    findings.extend(overlapping.next().map(|condition| {
        let remedy = "give the listeners certificates and host names of their own, or set tls.alpnProtocols in a ClientTrafficPolicy";
        Finding::new(Code::StatusWarning, shortened(&condition.to_string()), remedy).field(field_of(value, condition))
    }));
    let mut warnings = current().filter(|condition| condition.holds("Warning"));
    findings.extend(warnings.next().map(|condition| {
        let finding = Finding::new(
            Code::StatusWarning,
            shortened(&condition.to_string()),
            "change the field as the controller's message asks",
        );
        finding.field("spec").severity(if condition.reason.contains("Deprecated") {
            Severity::Note
        } else {
            Severity::Warning
        })
    }));
    findings
}

fn unattached(value: &Value, stack: &Stack) -> Finding {
    let field =
        ["spec.targetRefs", "spec.targetRef", "spec.targetSelectors"].into_iter().find(|key| field::has(value, key));
    let enabled = stack
        .controller_config
        .as_ref()
        .is_some_and(|config| config["extensionApis"]["enableEnvoyPatchPolicy"] == true);
    if value.kind() == "EnvoyPatchPolicy" && !enabled {
        let message =
            "the controller does not watch EnvoyPatchPolicy unless it is told to, so the object has no effect";
        return Finding::new(Code::KindIgnored, message, switch_on("enableEnvoyPatchPolicy")).field("kind");
    }
    let targets: Vec<String> = reference::with_role(value, Role::Target).map(|target| target.to.to_string()).collect();
    let message = match targets.is_empty() {
        true => "the policy selects nothing that the controller serves, so it has no effect".into(),
        false => format!("the policy does not attach to {}, so it has no effect", targets.join(", ")),
    };
    let remedy =
        "correct the target's name and the policy's namespace, or add the target and its route to the manifests";
    Finding::new(Code::PolicyUnattached, message, remedy).field(field.unwrap_or("spec"))
}

/// The controller may quote a whole xDS resource in the middle of its complaint.
fn shortened(message: &str) -> String {
    const END: usize = 240;
    if message.len() <= 2 * END + 100 {
        return message.into();
    }
    let (head, tail) = (message.floor_char_boundary(END), message.ceil_char_boundary(message.len() - END));
    format!("{} ... {}", &message[..head], &message[tail..])
}

fn switch_on(setting: &str) -> String {
    format!(
        "set `extensionApis: {{{setting}: true}}` in the controller's settings; give them to gatelab with \
         --controller-config, or put the controller's ConfigMap among the manifests"
    )
}

/// The reference that a condition's message names, as `namespace/name` or else by its name alone.
fn named_reference<'a>(object: &'a Value, condition: &Condition) -> Option<Reference<'a>> {
    let within = match &condition.scope {
        Scope::Listener(_) => field_of(object, condition),
        _ => String::new(),
    };
    let mut references = references(object);
    references.retain(|reference| {
        !matches!(reference.role, Role::Parent | Role::Target) && reference.field.starts_with(&within)
    });
    let words: Vec<&str> =
        condition.message.split([' ', ',', ':', '"', '\n']).map(|word| word.trim_end_matches('.')).collect();
    let full = |reference: &Reference<'_>| {
        words.contains(&format!("{}/{}", reference.to.namespace, reference.to.name).as_str())
    };
    let about_references = condition.kind != "Accepted";
    let crosses = |reference: &Reference<'_>| {
        condition.reason == "RefNotPermitted" && reference.to.namespace != object.namespace()
    };
    let index = references.iter().position(full).or_else(|| references.iter().position(crosses));
    let by_name =
        || references.iter().position(|reference| about_references && words.contains(&reference.to.name.as_str()));
    let by_kind =
        || references.iter().position(|reference| about_references && words.contains(&reference.to.kind.as_str()));
    index.or_else(by_name).or_else(by_kind).map(|index| references.swap_remove(index))
}

fn field_of(object: &Value, condition: &Condition) -> String {
    let find = |pattern: &str, test: &dyn Fn(&Value) -> bool| {
        field::each(object, pattern).into_iter().find(|(_, value)| test(value)).map(|(path, _)| path)
    };
    let found = match &condition.scope {
        Scope::Listener(name) => find("spec.listeners[]", &|listener| listener["name"] == name.as_str()),
        Scope::Parent { .. } if reference::is_policy(object.kind()) => {
            // The controller opens its complaint with the name of the feature.
            let feature = condition.message.split([':', ' ']).next().unwrap_or_default();
            let mut keys = object["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            let key = keys.find(|key| {
                key.eq_ignore_ascii_case(feature) || (condition.reason == "Conflicted" && key.starts_with("target"))
            });
            key.map(|key| format!("spec.{key}"))
        }
        Scope::Parent { .. } if condition.reason == "NoMatchingListenerHostname" => Some("spec.hostnames".into()),
        Scope::Parent { name, section, .. }
            if ["NoMatchingParent", "NotAllowedByListeners", "NoReadyListeners"]
                .contains(&condition.reason.as_str()) =>
        {
            find("spec.parentRefs[]", &|parent| {
                parent["name"] == name.as_str() && parent["sectionName"].as_str() == section.as_deref()
            })
        }
        Scope::Parent { .. } => {
            let number = condition
                .message
                .split_once("rule ")
                .and_then(|(_, rest)| rest.split([' ', ':']).next()?.parse::<usize>().ok());
            Some(number.map_or_else(|| "spec.rules".into(), |number| format!("spec.rules[{number}]")))
        }
        Scope::Object => {
            ["spec.parentRef", "spec.parametersRef"].into_iter().find(|key| field::has(object, key)).map(Into::into)
        }
    };
    found.unwrap_or_else(|| "spec".into())
}

fn remedy(object: &Value, condition: &Condition, named: Option<&Reference<'_>>) -> String {
    let said = |words: &str| condition.message.to_lowercase().contains(&words.to_lowercase());
    if let Some((_, setting)) =
        SWITCHES.iter().find(|(feature, _)| said(feature) && (said("disabled") || said("not enabled")))
    {
        return switch_on(setting);
    }
    if let Some(Reference { to, .. }) =
        named.filter(|_| condition.reason == "RefNotPermitted" || said("ReferenceGrant"))
    {
        return format!(
            "add a ReferenceGrant in the namespace {}, from {} in {} to {} {}; gatelab never makes one up",
            to.namespace,
            object.kind(),
            object.namespace(),
            to.kind,
            to.name
        );
    }
    match condition.reason.as_str() {
        _ if said("Enable Ratelimit") => {
            "set `rateLimit` in the controller's settings, and give them with --controller-config"
        }
        _ if said("ExternalName") => {
            "refer to a Backend with an fqdn endpoint instead, and set extensionApis.enableBackend"
        }
        "NotAllowedByListeners" => {
            "widen the listener's allowedRoutes, or move the route to a namespace that it allows"
        }
        "NotAllowed" => "let the Gateway's allowedListeners take this namespace",
        "NoMatchingListenerHostname" => "give the route a host name that falls under the listener's",
        "NoMatchingParent" => "make sectionName and port name a listener of the parent",
        "NoReadyListeners" => "fix the parent's listener, which has a finding of its own",
        "PortNotFound" => "use one of the Service's ports",
        "BackendNotFound" | "BackendsNotFound" => "add the object that is referred to, or correct the reference",
        "Conflicted" => "merge the two policies, or give them different targets",
        "HostnameConflict" | "ProtocolConflict" => "give the listeners different ports or host names",
        _ => "change the field as the controller's message asks",
    }
    .into()
}
