//! The router and the split, against a router that tries every match on every request of a small world.

use std::collections::{BTreeMap, BTreeSet};

use itertools::iproduct;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use super::Router;
use super::classes::split;
use super::matches::{Match, RequestPart, Sample};
use super::topology::Topology;
use crate::model::pair::{Pair, Side};

#[derive(Clone, Debug)]
struct Rule {
    path: (&'static str, &'static str),
    method: Option<&'static str>,
    /// The condition on the headers `x-a` and `x-b`, and on the parameter `q`. One with a bracket is an expression.
    values: [Option<&'static str>; 3],
}

const PARTS: [&str; 3] = ["x-a", "x-b", "q"];

fn tables() -> impl Strategy<Value = Vec<Rule>> {
    let prefixes = ["/", "/a", "/a/", "/a/b", "/ab", "/b"].map(|path| ("PathPrefix", path));
    let exact = ["/", "/a", "/a/", "/a/b"].map(|path| ("Exact", path));
    let expressions = ["/a.*", "/[ab]/[0-9]+", ".*/b"].map(|path| ("RegularExpression", path));
    let value = || proptest::option::weighted(0.3, select(vec!["1", "2", "[12]", "[2-9]+"]));
    let method = proptest::option::weighted(0.3, select(vec!["GET", "POST"]));
    let rule = (select([&prefixes[..], &exact, &expressions].concat()), method, [value(), value(), value()]);
    proptest::collection::vec(rule.prop_map(|(path, method, values)| Rule { path, method, values }), 1..6)
}

fn objects(table: &[Rule]) -> Vec<Value> {
    let rule = |rule: &Rule| {
        let condition = |index: usize| {
            let value = rule.values[index]?;
            let kind = if value.contains('[') { "RegularExpression" } else { "Exact" };
            Some(json!({"name": PARTS[index], "type": kind, "value": value}))
        };
        let headers: Vec<Value> = (0..2).filter_map(condition).collect();
        let path = json!({"type": rule.path.0, "value": rule.path.1});
        json!({"matches": [{"path": path, "method": rule.method, "headers": headers, "queryParams": Vec::from_iter(condition(2))}]})
    };
    let object = |kind: &str, spec: Value| json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": "it", "namespace": "shop"}, "spec": spec});
    vec![
        object("Gateway", json!({"listeners": [{"name": "web", "port": 80, "protocol": "HTTP"}]})),
        object("HTTPRoute", json!({"parentRefs": [{"name": "it"}], "rules": Vec::from_iter(table.iter().map(rule))})),
    ]
}

/// The few expressions of this world, written out.
fn fits(pattern: &str, text: &str) -> bool {
    let digits = |text: &str, least: char| !text.is_empty() && text.chars().all(|c| (least..='9').contains(&c));
    match pattern {
        "/a.*" => text.starts_with("/a"),
        "/[ab]/[0-9]+" => (text.starts_with("/a/") || text.starts_with("/b/")) && digits(&text[3..], '0'),
        ".*/b" => text.ends_with("/b"),
        "[12]" => text == "1" || text == "2",
        "[2-9]+" => digits(text, '2'),
        _ => pattern == text,
    }
}

fn part(index: usize) -> RequestPart {
    if index < 2 { RequestPart::Header(PARTS[index].into()) } else { RequestPart::Query("q".into()) }
}

fn brute_force(table: &[Rule], request: &Sample) -> Option<usize> {
    let takes = |rule: &Rule| {
        let prefix = rule.path.1.trim_end_matches('/');
        let fits_path = match rule.path.0 {
            "PathPrefix" => request.path == prefix || request.path.starts_with(&format!("{prefix}/")),
            _ => fits(rule.path.1, &request.path),
        };
        let holds = |index: usize| {
            rule.values[index].is_none_or(|wanted| request.get(&part(index)).is_some_and(|it| fits(wanted, it)))
        };
        fits_path && rule.method.is_none_or(|it| request.get(&RequestPart::Method) == Some(it)) && (0..3).all(holds)
    };
    let rank = |rule: &Rule| {
        let counts = |values: &[Option<&str>]| {
            (values.iter().flatten().count(), values.iter().flatten().filter(|it| !it.contains('[')).count())
        };
        let kind = ["PathPrefix", "RegularExpression", "Exact"].iter().position(|kind| *kind == rule.path.0);
        let length = if rule.path == ("PathPrefix", "/") { 0 } else { rule.path.1.len() };
        (kind, length, counts(&[rule.method, rule.values[0], rule.values[1]]), counts(&rule.values[2..]))
    };
    (0..table.len()).rev().filter(|index| takes(&table[*index])).max_by_key(|index| rank(&table[*index]))
}

fn world() -> Vec<Sample> {
    let paths =
        ["/", "/a", "/a/", "/a/b", "/a/b/c", "/a/b/b", "/a/1", "/a/c", "/a/c/b", "/ab", "/ab/b", "/ac", "/ac/b", "/b"];
    let paths = paths.into_iter().chain(["/b/1", "/b/c", "/c", "/c/b"]);
    let values = [None, Some("1"), Some("2"), Some("3")];
    let request = |(path, method, a, b, q): (&str, &str, Option<&str>, Option<&str>, Option<&str>)| {
        let values = [a, b, q].into_iter().enumerate().filter_map(|(index, it)| Some((part(index), it?.into())));
        Sample { path: path.into(), values: values.chain([(RequestPart::Method, method.into())]).collect() }
    };
    iproduct!(paths, ["GET", "POST", "PUT"], values, values, values).map(request).collect()
}

#[test]
fn the_split_has_every_class_that_trying_all_requests_finds() {
    let config = Config { cases: 100, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let world = world();
    let outcome = runner.run(&(tables(), tables()), |(before, after)| {
        let written = Pair::new(&before, &after);
        let objects = written.map(|table| objects(table));
        let namespaces = BTreeMap::new();
        let routers = objects.as_ref().map(|objects| Router::new(Topology::new(objects.iter(), &namespaces)));
        let tables = routers.as_ref().map(|router| router.table(&router.topology.listeners[0], "shop.test"));
        let found = split(tables.as_ref());
        prop_assert_eq!(found.shortfall, None);

        let mut classes = BTreeSet::from([Pair::new(None, None)]);
        for class in &found.classes {
            let rules = class.winners.map(|winner| winner.map(|it: &Match<'_>| it.rule.index));
            prop_assert_eq!(rules, written.map(|table| brute_force(table, &class.sample)));
            prop_assert!(classes.insert(rules));
        }
        for request in &world {
            let rules = written.map(|table| brute_force(table, request));
            prop_assert!(classes.contains(&rules), "{} {:?}", request.path, request.values);
            let router = &routers[Side::Before];
            prop_assert_eq!(router.winner(&router.topology.listeners[0], "shop.test", request), rules.before);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_expression_that_is_too_intricate_makes_the_split_inexact() {
    let rule = |path| Rule { path: ("RegularExpression", path), method: None, values: [None; 3] };
    let objects = objects(&[rule("/.*a.{20}")]);
    let namespaces = BTreeMap::new();
    let router = Router::new(Topology::new(objects.iter(), &namespaces));
    let found = split(Pair::new(&router.table(&router.topology.listeners[0], "shop.test"), &Vec::new()));
    assert!(found.shortfall.is_some() && found.classes.len() == 1);
}
