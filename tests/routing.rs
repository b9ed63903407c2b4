//! Holds gatelab's router against Envoy. `check` picks each request so that its own match should take it, and says so
//! where Envoy's access log names another rule.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::common::{self, Lab, items};
use crate::sources::GATEWAY;

const TABLES: usize = 60;

fn condition(name: &'static str) -> impl Strategy<Value = Option<Value>> {
    let values = vec![("Exact", "1"), ("Exact", "2"), ("RegularExpression", "[12]"), ("RegularExpression", "[2-9]+")];
    let entry = select(values).prop_map(move |(kind, value)| json!({"name": name, "type": kind, "value": value}));
    proptest::option::weighted(0.35, entry)
}

fn rule() -> impl Strategy<Value = Value> {
    let prefixes = ["/", "/a", "/a/", "/a/b", "/ab"].map(|path| ("PathPrefix", path));
    let exact = ["/", "/a", "/a/b"].map(|path| ("Exact", path));
    let expressions = ["/a.*", "/[ab]/[0-9]+", "/.*b"].map(|path| ("RegularExpression", path));
    let paths = select([&prefixes[..], &exact, &expressions].concat());
    let method = proptest::option::weighted(0.3, select(vec!["GET", "POST"]));
    (paths, method, condition("x-a"), condition("x-b"), condition("q")).prop_map(|((kind, path), method, a, b, q)| {
        let headers = Vec::from_iter(a.into_iter().chain(b));
        let mut matched =
            json!({"path": {"type": kind, "value": path}, "headers": headers, "queryParams": Vec::from_iter(q)});
        if let Some(method) = method {
            matched["method"] = method.into();
        }
        json!({"matches": [matched], "backendRefs": [{"name": "web", "port": 80}]})
    })
}

#[test]
fn envoy_gives_each_request_to_the_rule_that_the_router_predicts() {
    let Some(_turn) = common::cluster() else { return };
    let mut runner = TestRunner::deterministic();
    let mut manifests = GATEWAY.to_owned();
    // Two routes share each host.
    for number in 0..2 * TABLES {
        let rules = proptest::collection::vec(rule(), 2..7).new_tree(&mut runner).unwrap().current();
        let spec =
            json!({"parentRefs": [{"name": "edge"}], "hostnames": [format!("h{}.test", number / 2)], "rules": rules});
        let metadata = json!({"name": format!("r{number:03}")});
        let route = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": metadata, "spec": spec});
        manifests += &format!("---\n{route}\n");
    }
    let lab = Lab::new();
    lab.write("tables.yaml", manifests);

    let run = lab.report(&["check", "tables.yaml"], 0)["runs"][0].take();
    let requests = items(&run["probes"]).len();
    assert!(requests > 5 * TABLES, "{requests}");
    assert_eq!(run["coverage"]["matches"]["covered"], requests, "{:#}", run["findings"]);
}
