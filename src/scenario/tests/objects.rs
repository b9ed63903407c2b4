//! `get` and `status` against objects as a server would give them.

use serde_json::{Value, json};

use super::{action, keys};
use crate::scenario::Action;

const NONE: [&str; 0] = [];

fn get(expect: &str, object: Option<&Value>) -> Vec<String> {
    let Action::Get { expect, .. } = action(&format!("{{get: Gateway/edge, expect: {expect}}}")) else { panic!() };
    keys(expect.judge(object))
}

fn status(rest: &str, object: &Value) -> Vec<String> {
    let Action::Status { expect, .. } = action(&format!("{{status: Gateway/edge, {rest}}}")) else { panic!() };
    keys(expect.judge(Some(object)))
}

fn conditions(generation: u32, all: &[(&str, &str)]) -> Value {
    let one = |(kind, status): &(&str, &str)| json!({"type": kind, "status": status, "reason": "Why", "observedGeneration": generation});
    all.iter().map(one).collect()
}

#[test]
fn get_matches_a_subset() {
    let route =
        json!({"spec": {"names": ["a", "b"], "on": "True", "rules": [{"matches": [{"path": "/cart", "port": 80}]}]}});
    for (right, wrong, key) in [
        (
            "{spec: {rules: [{matches: [{port: 80}]}]}}",
            "{spec: {rules: [{matches: [{port: 81}]}]}}",
            "spec.rules[0].matches[0].port",
        ),
        ("{spec: {names: [a, b]}}", "{spec: {names: [a]}}", "spec.names"),
        ("{spec: {names: {contains: b}}}", "{spec: {names: {contains: c}}}", "spec.names"),
        ("{spec: {'on': true}}", "{spec: {'on': false}}", "spec.on"),
        ("{spec: {other: {absent: true}}}", "{spec: {names: {absent: true}}}", "spec.names"),
        ("{spec: {}}", "{status: {other: {absent: true}}}", "status"),
        ("{'spec.rules[0].matches[0].path': {matches: ^/c}}", "{'spec.rules[1]': {oneOf: [a]}}", "spec.rules[1]"),
        ("{absent: false}", "{absent: true}", "object"),
    ] {
        assert_eq!(get(right, Some(&route)), NONE, "{right}");
        assert_eq!(get(wrong, Some(&route)), [key], "{wrong}");
    }
    assert_eq!(get("{absent: true}", None), NONE);
    assert_eq!(get("{spec: {absent: true}}", None), ["object"]);
}

#[test]
fn a_mismatch_shows_nothing_of_a_secret() {
    let Action::Get { expect, .. } = action("{get: Secret/staff, expect: {data: {key: hunter2}}}") else { panic!() };
    let found = expect.judge(Some(&json!({"kind": "Secret", "data": {"key": "hunter3"}})));
    assert!(found.len() == 1 && !format!("{found:?}").contains("hunter"));
}

#[test]
fn every_parent_must_match_at_the_current_generation() {
    let parents = [json!({"name": "a"}), json!({"name": "b", "sectionName": "web"})];
    let route = |second: Value| {
        let answers = [conditions(2, &[("Accepted", "True")]), second];
        let answers: Value =
            parents.iter().zip(answers).map(|(parent, all)| json!({"parentRef": parent, "conditions": all})).collect();
        json!({"metadata": {"generation": 2, "namespace": "lab"}, "spec": {"parentRefs": parents}, "status": {"parents": answers}})
    };
    let [good, bad, stale] =
        [(2, "True"), (2, "False"), (1, "True")].map(|(age, is)| route(conditions(age, &[("Accepted", is)])));
    assert_eq!(status("expect: {Accepted: {status: 'True', reason: Why}, Other: {absent: true}}", &good), NONE);
    assert_eq!(status("parent: a, expect: {Accepted: {reason: Other}}", &good), ["Accepted.reason (parent a)"]);
    assert_eq!(status("parent: a, expect: {Other: true}", &good), ["Other (parent a)"]);
    assert_eq!(status("expect: {Accepted: true}", &bad), ["Accepted (parent b, listener web)"]);
    assert_eq!(status("parent: a, expect: {Accepted: true}", &bad), NONE);
    assert_eq!(status("listener: web, expect: {Accepted: false}", &bad), NONE);
    assert_eq!(status("parent: shop/a, expect: {Other: {absent: true}}", &bad), ["status"]);
    assert_eq!(status("expect: {Accepted: true}", &stale), ["status (parent b, listener web)"]);
    assert_eq!(status("expect: {Other: {absent: true}}", &json!({"metadata": {"generation": 1}})), ["status"]);
}

#[test]
fn a_gateway_is_judged_with_its_listeners() {
    let gateway = |own: &str| {
        let listener = |name: &str, is: &str| json!({"name": name, "conditions": conditions(1, &[("Programmed", is), ("ResolvedRefs", is)])});
        let own = conditions(1, &[("Accepted", "True"), ("Programmed", own)]);
        json!({"metadata": {"generation": 1}, "status": {"conditions": own, "listeners": [listener("good", "True"), listener("bad", "False")]}})
    };
    assert_eq!(status("expect: {Accepted: true}", &gateway("True")), NONE);
    assert_eq!(status("expect: {Programmed: true}", &gateway("True")), ["Programmed (listener bad)"]);
    assert_eq!(status("expect: {ResolvedRefs: true}", &gateway("True")), ["ResolvedRefs (listener bad)"]);
    assert_eq!(status("listener: good, expect: {Programmed: true}", &gateway("True")), NONE);
    assert_eq!(status("listener: gone, expect: {Other: {absent: true}}", &gateway("True")), ["status"]);
    assert_eq!(status("expect: {Programmed: false}", &gateway("False")), NONE);
}
