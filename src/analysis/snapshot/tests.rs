//! Judging answers, without a cluster.

use std::time::Duration;

use super::checks::unmet;
use super::difference::{Comparison, Headers, Response};
use super::{Answer, Snapshot, Verdict, assess, judge};
use crate::analysis::case::{Check, Replicas, Sending};
use crate::analysis::envoy_gateway::access_log::LogEntry;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::tests::{GATEWAY, envoy, manifests, prepare, route};
use crate::analysis::probes::{Probe, Probes};
use crate::model::credentials::claims;
use crate::model::message::{Echo, Failure, Reply};
use crate::model::pair::Pair;
use crate::model::stack::{Catalog, StackRequest};

fn first_probe(parts: &[&str]) -> Probe {
    Probes::derive(&prepare(manifests(&parts.concat())), |_| true).probes.remove(0)
}

fn echoed(service: &str, headers: &[(&str, &str)]) -> Result<Reply, Failure> {
    let echo = Echo { namespace: "default".into(), service: service.into(), ..Echo::default() };
    Ok(Reply { status: Some(200), headers: headers.iter().copied().collect(), echo: Some(echo), ..Reply::default() })
}

fn status(status: u16) -> Result<Reply, Failure> {
    Ok(Reply { status: Some(status), ..Reply::default() })
}

fn answer(replies: &[Result<Reply, Failure>]) -> Answer {
    let mut answer = Answer::default();
    replies.iter().for_each(|reply| answer.add(reply));
    answer
}

fn logged(reply: Result<Reply, Failure>, route: &str, details: &str) -> Answer {
    Answer {
        log: Some(LogEntry { route: route.into(), details: details.into(), ..LogEntry::default() }),
        ..answer(&[reply])
    }
}

#[test]
fn answers_are_judged_by_what_the_rule_asks_for() {
    let probe = first_probe(&[
        GATEWAY,
        &route("name: a", "rules: [{backendRefs: [{name: x, port: 80}, {name: z, port: 80}]}]"),
    ]);
    assert_eq!(judge(&probe, &answer(&[echoed("x", &[]), echoed("z", &[])])), Verdict::AsAsked);
    assert_eq!(judge(&probe, &answer(&[echoed("x", &[])])), Verdict::Unreached(vec!["z".into()]));
    assert_eq!(judge(&probe, &answer(&[echoed("other", &[])])), Verdict::Elsewhere);
    for wrong in [status(404), status(503), status(302), Err(Failure::TimedOut)] {
        assert_eq!(judge(&probe, &answer(&[echoed("x", &[]), wrong])), Verdict::Unexpected);
    }
}

#[test]
fn who_answered_is_learnt_from_envoy() {
    let script =
        "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}], lua: [{inline: '-- 400'}]";
    let rules = "rules: [{backendRefs: [{name: x, port: 80}]}]";
    let probe = first_probe(&[GATEWAY, &route("name: a", rules), &envoy("EnvoyExtensionPolicy", script)]);
    let [own, other] = [0, 1].map(|rule| format!("httproute/default/a/rule/{rule}/match/0/*"));
    assert_eq!(judge(&probe, &logged(echoed("x", &[]), &own, "via_upstream")), Verdict::AsAsked);
    assert_eq!(judge(&probe, &logged(echoed("x", &[]), &other, "via_upstream")), Verdict::Elsewhere);
    assert!(matches!(judge(&probe, &logged(status(418), &own, "lua_response")), Verdict::Intercepted(_)));
    assert_eq!(judge(&probe, &logged(status(400), "", "http1.unexpected_underscore")), Verdict::Unexpected);
}

#[test]
fn what_varies_by_itself_is_not_compared_and_an_upgrade_leaves_out_envoys_own_headers() {
    let headers = "{set: [{name: X-Fixed, value: a}, {name: X-Time, value: '%START_TIME%'}]}";
    let rule = format!("rules: [{{sessionPersistence: {{}}, filters: [{{responseHeaderModifier: {headers}}}]}}]");
    let probe = first_probe(&[GATEWAY, &route("name: a", &rule)]);
    let answer = |fixed, varying: &str, own| {
        let cookie = format!("seat={varying}; Max-Age=5");
        let headers =
            [("x-fixed", fixed), ("x-time", varying), ("date", varying), ("set-cookie", &cookie), ("server", own)];
        answer(&[echoed("x", &headers)])
    };
    let (first, backends) = (answer("a", "1", "envoy"), Default::default());
    let difference = |later: Answer, headers| {
        let responses =
            Pair::new(&first, &later).map(|answer| Response { answer, rule: Some(&probe.rule), backends: &backends });
        let comparison =
            Comparison { case: &probe.case, probes: &[&probe], responses, renamed: &Default::default(), headers };
        comparison.difference().map(|difference| difference.to_string())
    };
    for headers in [Headers::All, Headers::OfManifests] {
        assert_eq!(difference(answer("a", "2", "envoy"), headers), None);
        assert_eq!(difference(answer("b", "2", "envoy"), headers).unwrap(), "header x-fixed: a -> b");
    }
    assert_eq!(difference(answer("a", "2", "other"), Headers::All).unwrap(), "header server: envoy -> other");
    assert_eq!(difference(answer("a", "2", "other"), Headers::OfManifests), None);
}

#[test]
fn a_saved_snapshot_is_judged_without_a_cluster() {
    let lock =
        "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}], basicAuth: {users: {name: u}}";
    let parts =
        [GATEWAY, &route("name: a", "rules: [{backendRefs: [{name: x, port: 80}]}]"), &envoy("SecurityPolicy", lock)];
    let desired = prepare(manifests(&parts.concat()));
    let probes = Probes::derive(&desired, |_| true);
    let stack = Catalog::built_in().unwrap().resolve(&StackRequest::default()).unwrap();
    let errors = |is_locked: bool| {
        let reply = |probe: &Probe| match probe.purpose.is_some() && is_locked {
            true => status(401),
            false => echoed("x", &[]),
        };
        let answers = probes.probes.iter().map(|probe| (probe.id.clone(), answer(&[reply(probe)]))).collect();
        let saved = serde_json::to_string(&Snapshot { controller: true, answers, ..Snapshot::default() }).unwrap();
        let findings = assess(&desired, &probes, &serde_json::from_str(&saved).unwrap(), &stack).findings;
        Vec::from_iter(findings.iter().filter(|finding| finding.is_error()).map(|finding| finding.code.to_string()))
    };
    assert_eq!((errors(true), errors(false)), (vec![], vec!["policy-not-enforced".into()]));
}

#[test]
fn a_probe_has_its_matchs_own_method() {
    let probe = first_probe(&[GATEWAY, &route("name: a", "rules: [{matches: [{method: PUT}]}]")]);
    assert_eq!(probe.to_string(), "PUT http://any.gatelab.test/");
}

#[test]
fn a_limit_on_a_claims_header_is_tried_with_that_claim() {
    let on = "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]";
    let jwt = "jwt: {providers: [{name: id, claimToHeaders: [{claim: plan, header: x-plan}]}]}";
    let limit = "rateLimit: {local: {rules: [{clientSelectors: [{headers: [{name: x-plan, value: free}]}], limit: {requests: 2}}]}}";
    let policies = [("SecurityPolicy", jwt), ("BackendTrafficPolicy", limit)]
        .map(|(kind, spec)| envoy(kind, &format!("{on}, {spec}")));
    let text =
        format!("{GATEWAY}{}{}", route("name: a", "rules: [{backendRefs: [{name: x, port: 80}]}]"), policies.concat());
    let desired = Desired::new(
        manifests(&text).into(),
        Some(&SandboxSettings {
            controller_name: String::new(),
            proxy: serde_json::json!({}),
            stubs: true,
            ..SandboxSettings::default()
        }),
    );
    let probes = Probes::derive(&desired, |_| true).probes;
    let burst = probes.iter().find(|probe| matches!(probe.case.sending, Sending::Burst { .. })).unwrap();
    assert_eq!(claims(burst.case.credentials[0].1.trim_start_matches("Bearer ")).unwrap()["plan"], "free");
}

#[test]
fn each_check_on_a_sample_can_fail() {
    let rule = first_probe(&[GATEWAY, &route("name: a", "rules: [{backendRefs: [{name: x, port: 80}]}]")]).rule;
    let served = || answer(&[echoed("x", &[]), echoed("x", &[])]);
    let half_refused = || answer(&[echoed("x", &[]), status(503)]);
    let over = |replicas: &[(u32, usize)]| Answer { replicas: replicas.iter().copied().collect(), ..served() };
    let from =
        |client: &str| Answer { log: Some(LogEntry { client: client.into(), ..LogEntry::default() }), ..served() };
    let zones =
        Replicas::ByZone { zones: vec!["a".into(), "b".into()], weights: vec![("a".into(), 3), ("b".into(), 1)] };
    let second = Duration::from_secs(1);
    for (check, right, wrong) in [
        (Check::Replicas(Replicas::One), over(&[(3, 30)]), over(&[(3, 29), (4, 1)])),
        (Check::Replicas(Replicas::Several), over(&[(3, 29), (4, 1)]), over(&[(3, 30)])),
        (Check::Replicas(Replicas::AtMost { replica: 0, requests: 5 }), over(&[(0, 5)]), over(&[(0, 6)])),
        (Check::Replicas(zones), over(&[(0, 300), (1, 100)]), over(&[(0, 200), (1, 200)])),
        (Check::AllServed, served(), half_refused()),
        (Check::TurnsAway(second), half_refused(), served()),
        (Check::TakesAtLeast(second), Answer { seconds: 1.5, ..served() }, served()),
        (Check::Client([192, 0, 2, 7].into()), from("192.0.2.7"), from("127.0.0.1")),
    ] {
        assert_eq!(unmet(&check, &rule, &right), None, "{check:?}");
        assert!(unmet(&check, &rule, &wrong).is_some(), "{check:?}");
    }
}
