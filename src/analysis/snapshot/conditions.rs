//! Turns the conditions that the controller writes into findings that point at a field and say what to do.

use itertools::Itertools;
use serde_json::Value;

use super::Stored;
use crate::analysis::envoy_gateway::references;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::condition::{Condition, Scope};
use crate::model::k8s::reference::{self, Reference, Role};
use crate::model::k8s::{Object, field};
use crate::model::stack::Stack;

/// The features that are off by default: a word in the controller's message, and the setting that turns the feature on.
const SWITCHES: [(&str, &str); 3] =
    [("Lua", "enableLua"), ("EnvoyPatchPolicy", "enableEnvoyPatchPolicy"), ("Backend", "enableBackend")];

/// In the message about a ClientTrafficPolicy on one of several plain HTTP listeners of a port.
const SHARED_PORT: &str = "(non https) listeners";

const FOLLOW_THE_MESSAGE: &str = "correct what the controller's message describes";

pub(super) fn findings(object: &Value, stored: &Stored, stack: &Stack) -> Vec<Finding> {
    let current: Vec<&Condition> = stored.conditions.iter().filter(|condition| condition.current).collect();
    // This includes a policy with no conditions, since the controller writes none if it finds no target.
    if reference::is_policy(object.kind()) && current.iter().all(|condition| condition.reason == "TargetNotFound") {
        return vec![unattached(object, stack)];
    }
    let mut findings: Vec<Finding> = Vec::new();
    for condition in root_causes(&current) {
        let finding = not_accepted(object, condition);
        // Two listeners that conflict are one fault, which is laid at the later of them.
        if let Some(rival) = findings
            .iter_mut()
            .find(|other| condition.kind == "Conflicted" && is_same_conflict(object, other, &finding))
        {
            let message =
                format!("{}; so it is {}", finding.message, rival.message.split(',').next().unwrap_or_default());
            *rival = Finding { message, ..finding };
        } else if !findings.iter().any(|other| other.field == finding.field && other.remedy == finding.remedy) {
            findings.push(finding);
        }
    }
    if let Some(condition) = current.iter().find(|condition| condition.holds("OverlappingTLSConfig")) {
        findings.push(overlapping_tls(object, condition));
    }
    if let Some(condition) = current.iter().find(|condition| condition.holds("Warning")) {
        findings.push(warning(condition));
    }
    findings
}

fn is_same_conflict(object: &Value, one: &Finding, other: &Finding) -> bool {
    let port = |finding: &Finding| field::get(object, finding.field.as_ref()?)?.get("port");
    one.remedy == other.remedy && port(one).is_some() && port(one) == port(other)
}

/// The conditions that report a fault, without those that only follow from another.
fn root_causes<'a>(conditions: &[&'a Condition]) -> Vec<&'a Condition> {
    let mut bad: Vec<&Condition> = conditions.iter().copied().filter(|condition| condition.is_bad()).collect();
    // An object that is not accepted is not programmed either.
    if bad.iter().any(|condition| condition.kind != "Programmed") {
        bad.retain(|condition| condition.kind != "Programmed");
    }
    if bad.iter().any(|condition| matches!(condition.scope, Scope::Listener(_))) {
        bad.retain(|condition| condition.reason != "ListenersNotValid");
    }
    bad
}

fn not_accepted(object: &Value, condition: &Condition) -> Finding {
    let named = named_reference(object, condition);
    let field = match &named {
        Some(reference) => reference.field.clone(),
        None => field_of(object, condition),
    };
    let remedy = remedy(object, condition, named.as_ref());
    Finding::new(Code::NotAccepted, shortened(&condition.to_string()), remedy).field(field)
}

fn overlapping_tls(object: &Value, condition: &Condition) -> Finding {
    let remedy = "give the listeners certificates and host names of their own, or set tls.alpnProtocols in a \
                  ClientTrafficPolicy";
    Finding::new(Code::StatusWarning, shortened(&condition.to_string()), remedy).field(field_of(object, condition))
}

fn warning(condition: &Condition) -> Finding {
    let severity = if condition.reason.contains("Deprecated") { Severity::Note } else { Severity::Warning };
    let message = shortened(&condition.to_string());
    Finding::new(Code::StatusWarning, message, FOLLOW_THE_MESSAGE).field("spec").severity(severity)
}

fn unattached(policy: &Value, stack: &Stack) -> Finding {
    let config = stack.controller_config.as_ref();
    let watches_patches = config.is_some_and(|config| config["extensionApis"]["enableEnvoyPatchPolicy"] == true);
    if policy.kind() == "EnvoyPatchPolicy" && !watches_patches {
        let message =
            "the controller does not watch EnvoyPatchPolicy unless it is told to, so the object has no effect";
        return Finding::new(Code::KindIgnored, message, switch_on("enableEnvoyPatchPolicy")).field("kind");
    }
    let targets: Vec<_> = reference::with_role(policy, Role::Target).map(|target| target.to).collect();
    let message = if targets.is_empty() {
        "the policy selects nothing that the controller serves, so it has no effect".into()
    } else {
        format!("the policy does not attach to {}, so it has no effect", targets.iter().join(", "))
    };
    let remedy =
        "correct the target's name and the policy's namespace, or add the target and its route to the manifests";
    let field = first_present(policy, &["spec.targetRefs", "spec.targetRef", "spec.targetSelectors"]);
    Finding::new(Code::PolicyUnattached, message, remedy).field(field.unwrap_or("spec"))
}

fn first_present(object: &Value, fields: &[&'static str]) -> Option<&'static str> {
    fields.iter().copied().find(|path| field::has(object, path))
}

/// The controller may quote a whole xDS resource in the middle of its message.
fn shortened(message: &str) -> String {
    const END: usize = 240;
    if message.len() <= 2 * END + 100 {
        return message.into();
    }
    let head = message.floor_char_boundary(END);
    let tail = message.ceil_char_boundary(message.len() - END);
    format!("{} ... {}", &message[..head], &message[tail..])
}

fn switch_on(setting: &str) -> String {
    format!(
        "set `extensionApis: {{{setting}: true}}` in the controller's settings; give them to gatelab with \
         --controller-config, or put the controller's ConfigMap among the manifests"
    )
}

/// The reference that a condition's message names, as `namespace/name`, or else by its name or its kind alone.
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
    let mut index = references
        .iter()
        .position(|reference| words.contains(&format!("{}/{}", reference.to.namespace, reference.to.name).as_str()));
    if index.is_none() && condition.reason == "RefNotPermitted" {
        index = references.iter().position(|reference| reference.to.namespace != object.namespace());
    }
    // An `Accepted` condition is not about references, so a name or a kind in its message could be there by chance.
    if index.is_none() && condition.kind != "Accepted" {
        let by_name = references.iter().position(|reference| words.contains(&reference.to.name.as_str()));
        index = by_name.or_else(|| references.iter().position(|reference| words.contains(&reference.to.kind.as_str())));
    }
    Some(references.swap_remove(index?))
}

/// The field that a condition is about, as far as its scope, reason and message tell.
fn field_of(object: &Value, condition: &Condition) -> String {
    let reason = condition.reason.as_str();
    let found = match &condition.scope {
        Scope::Listener(name) => find_item(object, "spec.listeners[]", |listener| listener["name"] == name.as_str()),
        Scope::Parent { .. } if reference::is_policy(object.kind()) => field_of_policy(object, condition),
        Scope::Parent { .. } if reason == "NoMatchingListenerHostname" => Some("spec.hostnames".into()),
        Scope::Parent { name, section, .. }
            if matches!(reason, "NoMatchingParent" | "NotAllowedByListeners" | "NoReadyListeners") =>
        {
            find_item(object, "spec.parentRefs[]", |parent| {
                parent["name"] == name.as_str() && parent["sectionName"].as_str() == section.as_deref()
            })
        }
        Scope::Parent { .. } => match rule_index(&condition.message) {
            Some(index) => Some(format!("spec.rules[{index}]")),
            None => Some("spec.rules".into()),
        },
        Scope::Object => first_present(object, &["spec.parentRef", "spec.parametersRef"]).map(Into::into),
    };
    found.unwrap_or_else(|| "spec".into())
}

/// The field of the first item of a list that passes a test.
fn find_item(object: &Value, pattern: &str, test: impl Fn(&Value) -> bool) -> Option<String> {
    field::each(object, pattern).into_iter().find(|(_, item)| test(item)).map(|(path, _)| path)
}

fn field_of_policy(policy: &Value, condition: &Condition) -> Option<String> {
    // The controller's message starts with the name of the feature.
    let feature = condition.message.split([':', ' ']).next().unwrap_or_default();
    let is_conflict = condition.reason == "Conflicted" || condition.message.contains(SHARED_PORT);
    let mut keys = policy["spec"].as_object()?.keys();
    let key = keys.find(|key| key.eq_ignore_ascii_case(feature) || (is_conflict && key.starts_with("target")))?;
    Some(format!("spec.{key}"))
}

/// The index in a message such as `Failed to process route rule 2: ...`.
fn rule_index(message: &str) -> Option<usize> {
    let (_, rest) = message.split_once("rule ")?;
    rest.split([' ', ':']).next()?.parse().ok()
}

fn remedy(object: &Value, condition: &Condition, named: Option<&Reference<'_>>) -> String {
    let message = condition.message.to_lowercase();
    let mentions = |words: &str| message.contains(&words.to_lowercase());
    if (mentions("disabled") || mentions("not enabled"))
        && let Some((_, setting)) = SWITCHES.iter().find(|(feature, _)| mentions(feature))
    {
        return switch_on(setting);
    }
    if (condition.reason == "RefNotPermitted" || mentions("ReferenceGrant"))
        && let Some(Reference { to, .. }) = named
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
    if mentions(SHARED_PORT) {
        return "plain HTTP listeners on one port share their settings, so give this one a port of its own, or limit the \
                policy to HTTPS listeners with sectionName"
            .into();
    }
    if mentions("Enable Ratelimit") {
        return "set `rateLimit` in the controller's settings, and give them with --controller-config".into();
    }
    if mentions("ExternalName") {
        return "refer to a Backend with an fqdn endpoint instead, and set extensionApis.enableBackend".into();
    }
    remedy_for_reason(&condition.reason).into()
}

fn remedy_for_reason(reason: &str) -> &'static str {
    match reason {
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
        "HostnameConflict" => "give the listeners different ports or host names",
        "ProtocolConflict" => {
            "give the listeners different ports; only HTTPS and TLS can share one, so a TCP listener there has to become \
             TLS passthrough"
        }
        "AddressNotAssigned" => {
            "look for what keeps the proxy's Service from being made, such as two listeners on one port"
        }
        _ => FOLLOW_THE_MESSAGE,
    }
}
