//! Moves from Ingresses to routes, and edits to Ingresses.

use std::fs;

use serde_json::Value;

use crate::common::{self, Lab, findings, items, project};

const INGRESSES: &str = include_str!("ingresses.yaml");
const NATURAL: &str = include_str!("natural.yaml");

/// Each changed request as `change object request: before -> after; details`.
fn changes(report: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in findings(&report["runs"][0], "response-changed") {
        for request in items(&finding["requests"]) {
            let [change, object, line, before, after] =
                [&finding["change"], &finding["object"], &request["request"], &request["before"], &request["after"]]
                    .map(|it| it.as_str().unwrap());
            let details: String =
                items(&request["details"]).iter().map(|it| format!("; {}", it.as_str().unwrap())).collect();
            lines.push(format!("{change} {object} {line}: {before} -> {after}{details}"));
        }
    }
    lines
}

fn untested(report: &Value) -> Vec<&str> {
    findings(&report["runs"][0], "config-changed").into_iter().map(|it| it["message"].as_str().unwrap()).collect()
}

#[test]
fn a_natural_translation_shows_all_that_it_loses_and_a_faithful_one_nothing() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let diff = |after: &str, code| {
        let [before, after] = ["ingresses", after].map(|name| project(&format!("tests/ingress/{name}.yaml")));
        lab.report(&["diff", &before, &after, "--provider", "local"], code)
    };
    insta::assert_snapshot!("natural", changes(&diff("natural", 1)).join("\n"));

    let faithful = diff("faithful", 0);
    assert_eq!((changes(&faithful), untested(&faithful)), (vec![], vec![]));
    let notes = findings(&faithful["runs"][0], "default-applies");
    let notes: Vec<&Value> = notes.iter().filter(|it| it["predicted"] == true).map(|it| &it["object"]).collect();
    assert_eq!(notes, ["Default/long-header", "Default/trailing-slash"]);
}

#[test]
fn a_new_backend_is_not_laid_at_a_default() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("old.yaml", INGRESSES);
    lab.write("new.yaml", NATURAL.replace("backendRefs: [{name: ", "backendRefs: [{name: new-"));
    let lines = changes(&lab.report(&["diff", "old.yaml", "new.yaml", "--provider", "local"], 1));
    let has = |start: &str| lines.iter().any(|line| line.starts_with(start));
    assert!(
        has("rerouted Ingress/") && has("altered Default/forwarded-for") && !has("rerouted Default/"),
        "{lines:#?}"
    );
}

#[test]
fn a_move_in_two_steps_is_compared_before_the_ingresses_go() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let without_vault = NATURAL.rsplit_once("---\n").unwrap().0;
    lab.write("old.yaml", INGRESSES);
    lab.write("both.yaml", format!("{INGRESSES}---\n{without_vault}"));
    let line = |path: &str, upstream: &str| {
        format!(
            "10.0.0.1 - - [31/Dec/2026:00:41:38 +0000] \"GET {path} HTTP/1.1\" 200 38 \"-\" \"curl\" 69 0.008 [{upstream}] [] 10.2.0.4:80 38 0.008 200 85a\n"
        )
    };
    lab.write(
        "access.log",
        line("/STAFF/secret-token", "default-desk-80") + &line("/books/1", "default-books-80").repeat(3),
    );
    let is_closed = |line: &String| line.starts_with("closed Ingress/default/vault");

    let first = lab.report(&["diff", "old.yaml", "both.yaml", "--provider", "local", "--requests", "access.log"], 1);
    assert!(!changes(&first).iter().any(is_closed) && !first.to_string().contains("secret-token"));
    let opened = findings(&first["runs"][0], "response-changed").into_iter().filter(|it| it["change"] == "opened");
    assert_eq!(
        opened.map(|it| it["share"].as_f64().unwrap()).collect::<Vec<_>>(),
        [0.25, 0.0],
        "{:#?}",
        changes(&first)
    );

    let second = lab.report(&["diff", "--from-ingress", "both.yaml", "--provider", "local"], 1);
    assert!(changes(&second).iter().any(is_closed));
    assert!(changes(&second).iter().any(|line| line.starts_with("opened Ingress/default/staff")));

    let back = lab.report(&["diff", "both.yaml", "old.yaml", "--provider", "local"], 1);
    assert!(
        !changes(&back).iter().any(|line| line.contains("library.test") && line.ends_with("-> no proxy")),
        "{:#?}",
        changes(&back)
    );
}

#[test]
fn an_edit_to_ingresses_alone_needs_no_cluster() {
    let lab = Lab::new();
    lab.write("old.yaml", INGRESSES);
    let edited = |edits: &[(&str, &str)], flags: &[&str], code| {
        lab.write("new.yaml", edits.iter().fold(INGRESSES.to_owned(), |text, (old, new)| text.replace(old, new)));
        lab.report(&[&["diff", "old.yaml", "new.yaml"], flags].concat(), code)
    };
    let wider = edited(&[("10.1.0.0/16", "10.0.0.0/8")], &["--fail-on", "opened"], 1);
    assert_eq!(
        changes(&wider),
        [
            "opened Ingress/default/vault GET https://vault.library.test/ (from 10.0.255.255): 403 (ingress-nginx, predicted) -> \
          200 from vault (ingress-nginx, predicted)"
        ]
    );
    assert_eq!(untested(&wider), [""; 0]);

    // What cannot be understood costs only its own Ingress.
    let odd = [("/staff,", "'/staff(?!-room)',"), ("name: help,", "name: manual,")];
    let odd = edited(&odd, &[], 1);
    assert!(
        changes(&odd).iter().all(|line| line.starts_with("rerouted Ingress/default/site "))
            && !changes(&odd).is_empty()
    );
    assert!(untested(&odd).iter().any(|it| it.starts_with("Ingress/default/staff changes")));

    // Which of two Ingresses answers a path depends on their ages, which files do not have.
    let rivals = edited(&[("/staff,", "/,")], &[], 1).to_string();
    assert!(rivals.contains("Ingress/default/staff was taken to be older than Ingress/default/open"), "{rivals}");

    let snippet =
        ("affinity: cookie", "affinity: cookie\n    nginx.ingress.kubernetes.io/configuration-snippet: deny all;");
    let snippet = edited(&[snippet, ("number: 443", "number: 8443")], &["--fail-on", "opened"], 1);
    assert!(untested(&snippet)[0].starts_with("configuration-snippet on Ingress/default/vault"));
}

#[test]
fn the_controllers_settings_come_from_the_values_of_its_chart() {
    let lab = Lab::new();
    for (folder, config) in [("old", "{whitelist-source-range: 10.0.0.0/8}"), ("new", "{enable-brotli: true}")] {
        let release = format!(
            "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: edge}}\nspec:\n  chart: {{spec: \
             {{chart: ingress-nginx, version: 4.15.1, sourceRef: {{kind: HelmRepository, name: charts}}}}}}\n  \
             values: {{controller: {{config: {config}}}}}\n---\napiVersion: source.toolkit.fluxcd.io/v1\nkind: HelmRepository\n\
             metadata: {{name: charts}}\nspec: {{url: 'https://charts.gatelab.test'}}\n"
        );
        fs::create_dir(lab.path(folder)).unwrap();
        lab.write(&format!("{folder}/all.yaml"), format!("{INGRESSES}---\n{release}"));
    }
    let report = lab.report(&["diff", "old", "new", "--offline"], 1);
    assert!(
        changes(&report).iter().any(|line| line.starts_with("opened Ingress/default/open ")),
        "{:#?}",
        changes(&report)
    );
    assert!(!changes(&report).iter().any(|line| line.contains("vault")));
    assert!(untested(&report).iter().any(|it| it.starts_with("enable-brotli on ")), "{:#?}", untested(&report));
}

#[test]
fn an_annotation_of_nginx_on_a_route_gets_a_warning() {
    let lab = Lab::new();
    lab.write("routes.yaml", NATURAL);
    lab.run(&["render", "routes.yaml"]).exits(0).says("annotation-ignored").says("whitelist-source-range");
}
