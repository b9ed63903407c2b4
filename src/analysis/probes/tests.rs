//! Reading, standing in and deriving, all without a cluster.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Probes;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::config::CONTROLLER_NAME;
use crate::analysis::prepare::{Desired, waves};
use crate::fetch::{Cache, Fetcher};
use crate::model::error::Result;
use crate::model::finding::Severity;
use crate::model::k8s::yaml_stream;
use crate::model::k8s::{Manifests, Object};
use crate::model::stack::{Catalog, StackRequest};
use crate::source::{Options, read};

pub const GATEWAY: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec: {gatewayClassName: eg, listeners: [{name: web, port: 80, protocol: HTTP}]}
";

pub fn route(metadata: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {{{metadata}}}\n\
         spec: {{parentRefs: [{{name: edge}}], {spec}}}\n"
    )
}

pub fn envoy(kind: &str, spec: &str) -> String {
    format!("---\napiVersion: gateway.envoyproxy.io/v1alpha1\nkind: {kind}\nmetadata: {{name: it}}\nspec: {{{spec}}}\n")
}

fn read_path(path: PathBuf) -> Result<Manifests> {
    let options = Options::new(vec![path], &Catalog::built_in()?.resolve(&StackRequest::default())?);
    let fetcher = Fetcher::new(Cache::locate()?, None, true, std::time::Duration::ZERO);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    Ok(runtime.block_on(read(&options, &fetcher, |_| None))?.remove(0).manifests)
}

fn folder(files: &[(&str, &str)]) -> Result<Manifests> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    std::os::unix::fs::symlink(".", folder.path().join("loop")).unwrap();
    std::os::unix::fs::symlink(files[0].0, folder.path().join("link.yaml")).unwrap();
    read_path(folder.path().into())
}

pub fn manifests(text: &str) -> Manifests {
    folder(&[("a.yaml", text)]).unwrap_or_else(|error| panic!("{error}"))
}

pub fn prepare(manifests: Manifests) -> Desired {
    Desired::new(
        manifests.into(),
        Some(&SandboxSettings {
            controller_name: CONTROLLER_NAME.into(),
            proxy: json!({"concurrency": 1}),
            stubs: false,
            ..SandboxSettings::default()
        }),
    )
}

fn derive(text: &str) -> Probes {
    Probes::derive(&prepare(manifests(text)), |_| true)
}

fn requests(text: &str) -> Vec<String> {
    derive(text).probes.iter().map(|probe| probe.case.to_string()).collect()
}

#[test]
fn a_file_is_read_once_however_many_links_lead_to_it() {
    let read = manifests(GATEWAY);
    assert_eq!((read.objects.len(), read.skipped.len()), (1, 0));
}

#[test]
fn a_slip_in_a_kind_or_group_hides_no_object() {
    let list = format!("kind: list\nitems:\n- {}", GATEWAY.trim().replace('\n', "\n  "));
    assert_eq!(manifests(&list).objects.len(), 1);
    let [finding] = &manifests(&GATEWAY.replace("k8s", "k8")).findings[..] else { panic!() };
    assert!(finding.is_error() && finding.message.contains("did you mean gateway.networking.k8s.io"), "{finding:?}");
}

#[test]
fn only_duplicates_that_differ_are_an_error() {
    assert_eq!(manifests(&format!("{GATEWAY}---{GATEWAY}")).skipped["duplicate"], 1);
    let read = folder(&[("a.yaml", GATEWAY), ("b.yaml", &GATEWAY.replace("80", "81"))]).ok().unwrap();
    let ([_], [finding]) = (&read.objects[..], &read.findings[..]) else { panic!("{:?}", read.findings) };
    assert!(finding.is_error() && finding.file.as_ref().unwrap().ends_with("b.yaml"), "{finding:?}");
    assert!(finding.message.contains("a.yaml:2"), "{finding:?}");
}

#[test]
fn another_controllers_objects_are_skipped_with_all_that_hangs_on_them() {
    let class = "---\n{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: eg}, \
                 spec: {controllerName: other.test/controller}}\n";
    let read = manifests(&[GATEWAY, class, &route("name: a", "")].concat());
    assert_eq!((read.objects.len(), read.skipped["of another controller"]), (0, 3));
}

#[test]
fn an_unset_variable_matters_only_in_an_object_that_is_kept() {
    let job = "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {run: 'echo ${HOME}'}}\n";
    assert_eq!(manifests(&[GATEWAY, "# ${NOTE}\n", job].concat()).objects.len(), 1);
    let read = manifests(&(GATEWAY.replace("80", "${PORT}") + &route("name: a", "")));
    let ([_], [finding]) = (&read.objects[..], &read.findings[..]) else { panic!("{:?}", read.findings) };
    assert!(finding.line == Some(5) && finding.message.contains("the variable PORT is not set"), "{finding:?}");
}

#[test]
fn a_broken_file_is_an_error_only_if_it_speaks_of_gateway_api() {
    assert_eq!(folder(&[("a.yaml", GATEWAY), ("notes.yaml", "a: [")]).ok().unwrap().skipped["not YAML"], 1);
    assert!(folder(&[("a.yaml", &format!("{GATEWAY}a: ["))]).is_err());
}

#[test]
fn nothing_names_the_outside_or_holds_a_secret_once_it_is_prepared() {
    let read = read_path(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/check/policies")).ok().unwrap();
    assert!(!yaml_stream(&read.to_documents()).contains("do-not-show-this"));
    let desired = prepare(read);
    let strings = desired.objects.values().flat_map(|object| crate::model::k8s::field::strings(&object.value, ""));
    let outside: Vec<String> =
        strings.filter(|(_, text)| text.contains("outside.test")).map(|(field, _)| field).collect();
    // Nothing dials these: they are names to check or to send, a page to redirect to and a route's own host.
    let expected = [
        "spec.oidc.provider.issuer",
        "spec.oidc.provider.authorizationEndpoint",
        "spec.tls.sni",
        "spec.endpoints[0].hostname",
        "spec.hostnames[0]",
    ];
    assert!(outside.iter().all(|field| expected.contains(&field.as_str())), "{outside:?}");
    assert!(desired.objects.values().all(|object| object.value.kind() != "ReferenceGrant"));
}

#[test]
fn a_patch_cannot_send_envoy_outside() {
    let add = "{operation: {op: add, value: {endpoint: {socket_address: {address: collector.test}}}}}";
    let set = "{operation: {op: replace, path: /socket_address/address, value: collector.test}}";
    let forward = "{operation: {op: add, value: {name: envoy.clusters.dynamic_forward_proxy, note: collector.test}}}";
    let read = manifests(&envoy("EnvoyPatchPolicy", &format!("jsonPatches: [{add}, {forward}, {set}]")));
    let prepared = prepare(read).objects[0].value.to_string();
    assert!(!prepared.contains("collector.test") && prepared.matches("127.0.0.1").count() == 2, "{prepared}");
}

#[test]
fn what_is_rendered_reads_back_the_same() {
    let dumped = route("name: a, creationTimestamp: '2025-01-01T00:00:00Z'", "hostnames: ['$${KEPT}']");
    let first = manifests(&[GATEWAY, &dumped].concat());
    let values =
        |read: &Manifests| read.objects.iter().map(|object| (object.value.clone(), object.created)).collect::<Vec<_>>();
    assert_eq!(values(&manifests(&yaml_stream(&first.to_documents()))), values(&first));
}

/// The warnings and errors that need no cluster, as `severity code field`.
fn mistakes(parts: &[&str]) -> Vec<String> {
    let findings = prepare(manifests(&parts.concat())).findings.into_iter().filter(|it| it.severity > Severity::Note);
    findings.map(|it| format!("{} {} {}", it.severity, it.code, it.field.unwrap_or_default())).collect()
}

#[test]
fn a_misspelt_parent_is_an_error_and_gets_no_stand_in() {
    let with_parent = |parent: &str| route("name: a", "rules: []").replace("{name: edge}", parent);
    for parent in [
        "{name: edeg}",
        "{name: edge, kind: gateway}",
        "{name: edge, group: gateway.networking.k8.io}",
        "{name: edge, namespace: deafult}",
    ] {
        let text = [GATEWAY, &with_parent(parent)].concat();
        assert_eq!(mistakes(&[&text]), ["error unknown-reference spec.parentRefs[0]"], "{parent}");
        assert!(derive(&text).probes.is_empty(), "{parent}");
    }
    let elsewhere = route("name: a, namespace: team", "rules: []");
    assert_eq!(mistakes(&[GATEWAY, &elsewhere]), ["error unknown-reference spec.parentRefs[0]"]);
    for sibling in ["{name: edge-2}", "{name: edge, namespace: infra}"] {
        assert_eq!(mistakes(&[GATEWAY, &with_parent(sibling)]), ["warning stand-in spec.parentRefs[0]"]);
    }
    assert!(mistakes(&[&with_parent("{name: edeg}")]).is_empty());
}

#[test]
fn a_misspelt_service_is_an_error_and_a_sibling_is_not() {
    let service = "---\n{apiVersion: v1, kind: Service, metadata: {name: orders-v1}, spec: {ports: [{port: 80}]}}\n";
    let to = |name: &str| route("name: a", &format!("rules: [{{backendRefs: [{{name: {name}, port: 80}}]}}]"));
    assert_eq!(
        mistakes(&[GATEWAY, service, &to("odrers-v1")]),
        ["error unknown-reference spec.rules[0].backendRefs[0]"]
    );
    let used = route("name: b", "rules: [{backendRefs: [{name: orders-v1, port: 80}]}]");
    assert!(mistakes(&[GATEWAY, service, &used, &to("orders-v2")]).is_empty());
    assert_eq!(
        mistakes(&[GATEWAY, service, &to("orders-v2")]),
        ["warning unknown-reference spec.rules[0].backendRefs[0]"]
    );
}

#[test]
fn a_class_and_its_controller_have_to_be_named_exactly() {
    let class = |name: &str, controller: &str| {
        format!(
            "---\n{{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {{name: {name}}}, \
             spec: {{controllerName: {controller}}}}}\n"
        )
    };
    let other = "gateway.envoyproxy.io/inner";
    for wrong in [other, "gateway.envoyproxy.oi/gatewayclass-controller"] {
        assert_eq!(mistakes(&[GATEWAY, &class("eg", wrong)]), ["error unknown-reference spec.controllerName"]);
    }
    let settings = format!(
        "---\n{{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: EnvoyGateway, gateway: {{controllerName: {other}}}}}"
    );
    assert!(mistakes(&[GATEWAY, &class("eg", other), &settings]).is_empty());

    let ours = class("public", CONTROLLER_NAME);
    let gateway = |class: &str| GATEWAY.replace("Name: eg", &format!("Name: {class}"));
    assert_eq!(mistakes(&[&gateway("pubilc"), &ours]), ["error unknown-reference spec.gatewayClassName"]);
    assert_eq!(manifests(&[gateway("istio"), ours].concat()).skipped["of another controller"], 1);
}

#[test]
fn a_policy_that_misses_its_route_is_an_error_only_if_that_leaves_it_open() {
    let admin = route("name: admin, labels: {tier: private}", "rules: [{name: users}]");
    let named = |target: &str| format!("targetRefs: [{{group: gateway.networking.k8s.io, {target}}}]");
    let lock = |target: &str| envoy("SecurityPolicy", &format!("{target}, authorization: {{defaultAction: Deny}}"));
    for target in [
        named("kind: HTTPRoute, name: amdin"),
        named("kind: GRPCRoute, name: admin"),
        named("kind: HTTPRoute, name: admin, sectionName: user"),
        named("kind: Gateway, name: egde"),
        "targetSelectors: [{kind: HTTPRoute, matchLabels: {tier: privat}}]".into(),
    ] {
        let said = mistakes(&[GATEWAY, &admin, &lock(&target)]);
        assert!(said.len() == 1 && said[0].starts_with("error policy-unattached spec.target"), "{target}: {said:?}");
    }
    let (typo, warning) = (named("kind: HTTPRoute, name: amdin"), ["warning policy-unattached spec.targetRefs[0]"]);
    let whole = lock(&named("kind: Gateway, name: edge")).replace("name: it", "name: whole");
    assert_eq!(mistakes(&[GATEWAY, &admin, &lock(&typo), &whole]), warning);
    assert_eq!(mistakes(&[GATEWAY, &admin, &envoy("BackendTrafficPolicy", &typo)]), warning);
}

#[test]
fn only_rivals_wait_for_the_next_second() {
    let aged = |name: &str, day: u8, path: &str| {
        let metadata = format!("name: {name}, creationTimestamp: '2025-01-0{day}T00:00:00Z'");
        route(&metadata, &format!("rules: [{{matches: [{{path: {{value: {path}}}}}]}}]"))
    };
    let read = manifests(&[GATEWAY, &aged("a", 2, "/x"), &aged("b", 1, "/x"), &aged("c", 3, "/y")].concat());
    let desired = prepare(read);
    let names =
        |indices: &[usize]| indices.iter().map(|&index| desired.objects[index].value.name()).collect::<String>();
    let waves = waves(&desired, |object| object.kind() == "HTTPRoute");
    let waves: Vec<_> = waves.iter().map(|wave| [names(&wave.in_order), names(&wave.any_order)]).collect();
    assert_eq!(waves, [["b", "c"], ["a", ""]]);
}

#[test]
fn a_catch_all_steps_around_its_siblings() {
    let exact = route("name: a", "rules: [{matches: [{path: {type: Exact, value: /}}]}, {}]");
    assert_eq!(
        requests(&[GATEWAY, &exact].concat()),
        ["GET http://any.gatelab.test/", "GET http://any.gatelab.test/gatelab"]
    );
    let by_method = route("name: a", "hostnames: [a.test], rules: [{}, {matches: [{method: GET}]}]");
    assert_eq!(requests(&[GATEWAY, &by_method].concat()), ["POST http://a.test/", "GET http://a.test/"]);
    let hosts =
        [GATEWAY, &route("name: a", "hostnames: ['*.a.test']"), &route("name: b", "hostnames: [gatelab.a.test]")];
    assert_eq!(requests(&hosts.concat()), ["GET http://gatelab-probe.a.test/", "GET http://gatelab.a.test/"]);
}

#[test]
fn a_match_that_can_get_no_request_is_counted_and_explained() {
    let rules =
        "rules: [{matches: [{path: {type: RegularExpression, value: '/.*'}}]}, {matches: [{path: {value: /a}}]}]";
    let derived = derive(&[GATEWAY, &route("name: a", rules)].concat());
    assert_eq!((derived.matches, derived.probes.len()), (2, 1));
    assert!(derived.findings[0].message.contains("spec.rules[0].matches[0] takes precedence"));
}

#[test]
fn fields_of_the_wrong_type_are_left_for_the_api_server() {
    for fixture in ["kinds", "policies"] {
        let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/check").join(fixture);
        for (depth, wrong) in
            (1..6).flat_map(|depth| [json!(7), json!([[]]), json!("text")].map(|wrong| (depth, wrong)))
        {
            let mut read = read_path(path.clone()).ok().unwrap();
            read.objects.iter_mut().for_each(|object| spoil(&mut object.value["spec"], depth, &wrong));
            let desired = prepare(read);
            assert!(!waves(&desired, |_| true).is_empty());
            Probes::derive(&desired, |_| true);
        }
    }
}

fn spoil(value: &mut Value, depth: u32, wrong: &Value) {
    match value {
        _ if depth == 1 => *value = wrong.clone(),
        Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, depth - 1, wrong)),
        Value::Object(map) => map.values_mut().for_each(|item| spoil(item, depth - 1, wrong)),
        _ => {}
    }
}

#[test]
fn a_gateway_of_a_class_that_nobody_is_known_to_make_is_not_skipped_in_silence() {
    let class = "---\n{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: public}, \
                 spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}}";
    let said = |name: &str| {
        let read = manifests(&format!("{}{class}", GATEWAY.replace(": eg,", &format!(": {name},"))));
        read.findings.iter().map(|finding| finding.severity.to_string()).collect::<String>()
    };
    assert_eq!(["public", "istio", "internal", "envoy-hongkong"].map(said), ["", "note", "warning", "warning"]);
}
