//! Edits, their causes and logs, without a cluster.

use super::Edits;
use super::hidden::Hidden;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Replay;
use crate::analysis::probes::tests::{GATEWAY, envoy, manifests, prepare, route};
use crate::analysis::routing::Router;
use crate::model::pair::Pair;

fn revisions([before, after]: [&str; 2]) -> Pair<Desired> {
    Pair::new(before, after).map(|text| prepare(manifests(&format!("{GATEWAY}{text}"))))
}

fn described(texts: [&str; 2]) -> Vec<String> {
    let Pair { before, after } = revisions(texts);
    let edits = Edits::between(Pair::new(&before.manifests, &after.manifests));
    edits.list.iter().map(|edit| edit.describe()).collect()
}

fn untested(texts: [&str; 2]) -> usize {
    let Pair { before, after } = revisions(texts);
    let edits = Edits::between(Pair::new(&before.manifests, &after.manifests));
    let hidden = Hidden::new(Pair::new(&before, &after), &edits);
    edits.list.iter().filter_map(|edit| hidden.reason(edit)).count()
}

#[test]
fn an_edit_is_found_in_a_rule_that_has_moved_and_in_a_route_that_was_renamed() {
    let rule = |path: &str, backend: &str| {
        format!("{{matches: [{{path: {{value: {path}}}}}], backendRefs: [{{name: {backend}}}]}}")
    };
    let before = route("name: old", &format!("hostnames: [a.test], rules: [{}]", rule("/a", "one")));
    let after =
        route("name: new", &format!("hostnames: [a.test], rules: [{}, {}]", rule("/b", "two"), rule("/a", "two")));
    let edits = described([&before, &after]);
    assert!(edits.contains(&"changes rules[1].backendRefs[0].name from one to two".into()), "{edits:?}");
    assert!(edits.iter().any(|edit| edit.starts_with("gains rules[0]")), "{edits:?}");
    let timeout = |time: &str| route("name: a", &format!("rules: [{{timeouts: {{request: {time}}}}}]"));
    assert_eq!(described([&timeout("60s"), &timeout("1m")]), [""; 0]);
}

#[test]
fn what_a_stand_in_would_hide_is_told_from_what_only_looks_different() {
    let backend = route("name: a", "rules: [{backendRefs: [{name: x, port: 80}]}]");
    let service =
        |spec: &str| format!("{backend}---\n{{apiVersion: v1, kind: Service, metadata: {{name: x}}, spec: {spec}}}");
    let plain = service("{selector: {app: x}, ports: [{port: 80}]}");
    assert_eq!(untested([&plain, &service("{selector: {app: z}, ports: [{port: 80}]}")]), 1);
    assert_eq!(untested([&plain, &service("{selector: {app: x}, ports: [{port: 80, protocol: TCP}]}")]), 0);

    let policy = |users: &str| {
        envoy("SecurityPolicy", &format!("targetRefs: [{{kind: Gateway, name: edge}}], basicAuth: {{users: {users}}}"))
    };
    let secret = |name: &str, data: &str| {
        let text =
            format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {{.htpasswd: {data}}}}}");
        format!("{}---\n{text}", policy(&format!("{{name: {name}}}")))
    };
    assert_eq!(untested([&policy("{name: staff}"), &policy("{name: staff, kind: Secret}")]), 0);
    assert_eq!(untested([&policy("{name: staff}"), &policy("{name: everyone}")]), 1);
    assert_eq!(untested([&secret("staff", "ann"), &secret("staff", "bob")]), 1);
    assert_eq!(untested([&secret("staff", "ann"), &secret("team", "ann")]), 0);
    assert_eq!(untested([&secret("staff", "ann"), &policy("{name: staff}")]), 1);
}

#[test]
fn a_long_log_is_cut_down_without_losing_a_rule() {
    let rules = route("name: a", "hostnames: [a.test], rules: [{matches: [{path: {value: /rare}}]}, {}]");
    let desired = revisions([&rules, &rules]);
    let routers = desired.as_ref().map(|desired| Router::new(desired.topology()));
    let common: String = (0..5000).map(|number| format!("http://a.test/{number}\r\n")).collect();
    let log = format!("\u{feff}{common}http://a.test/rare\nhttp://b.test/\n\nnonsense");
    assert_eq!(
        Replay::read("log", log.as_bytes(), routers.as_ref(), &mut |_| {}).unwrap().fact(),
        "log: 5003 lines, sent as 1001 different requests; 4000 represented by a request that the same rules take; \
         1 for hosts that no Gateway takes; 1 that could not be read"
    );
}
