//! A canary in every kind of input, against every output. Each canary begins with `cnry`, in any case.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Checkout, GATEWAY, route};
use crate::common::{self, Ran};

/// `@` stands for the number of the revision.
const FLUX: &str = "
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: apps}
spec:
  path: ./apps
  sourceRef: {kind: GitRepository, name: flux-system}
  targetNamespace: default
  postBuild: {substituteFrom: [{kind: Secret, name: vars}, {kind: Secret, name: sealed}]}
---
apiVersion: v1
kind: Secret
metadata: {name: vars}
stringData:
  BEARER: cnryBearer@
  SHARED: cnry Shared @ & more than a line of it, so that a report has to cut it short, which must not show the start
  QUERY: cnryQuery@
  HOOK: /cnryHook/cnryDeeper@
  ZONE: cnryzone.cnrydomain.test
  PIN: cnry@
  LIST: '[cnry-one.test, cnry-two.test]'
  NESTED: cnryNested@
  IN_VALUES: cnryInValues@
  USER: shop
  UNUSED: cnryUnused@
";

const APPS: &str = "---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop, annotations: {cut: '${BEARER:0:8}', upper: '${ZONE//./-}'}}
spec:
  parentRefs: [{name: edge}]
  hostnames: [shop.test, 'www.${ZONE}']
  rules:
    - matches: [{path: {value: /hook}, queryParams: [{name: t, value: '${QUERY}'}]}]
      backendRefs: [{name: hook@, port: 80}]
    - matches: [{path: {value: '${HOOK}'}, headers: [{name: X-Pin, value: '${PIN}'}]}]
      backendRefs: [{name: hook, port: 80}]
    - matches: [{path: {value: /old}}]
      filters: [{type: RequestRedirect, requestRedirect: {hostname: new@.test}}]
    - matches: [{path: {value: /reset}}]
      filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /v@}}}]
      backendRefs: [{name: reset, port: 80}]
    - matches: [{path: {value: /key}, headers: [{name: X-Api-Key, value: cnryMatch@}], queryParams: [{name: token, value: cnry}]}]
      backendRefs: [{name: key@, port: 80}]
    - filters:
        - type: RequestHeaderModifier
          requestHeaderModifier:
            set:
              - {name: Authorization, value: 'Bearer ${BEARER}'}
              - {name: X-Origin-Verify, value: '${SHARED}'}
              - {name: X-Sealed, value: '${SEALED}'}
              - {name: X-Repeated, value: cnryRepeated@}
      backendRefs: [{name: shop, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: listed}
spec:
  parentRefs: [{name: edge}]
  hostnames: ${LIST}
  rules: [{backendRefs: [{name: listed@, port: 80}]}]
---
apiVersion: v1
kind: Secret
metadata: {name: values, annotations: {note: cnryNote@}}
stringData: {values.yaml: 'plain: cnryPlain@', target: cnryTarget@, same: cnryRepeated@}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web}
spec:
  chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system}}}
  valuesFrom: [{kind: Secret, name: values}, {kind: Secret, name: values, valuesKey: target, targetPath: target}]
  values: {backend: web@, db: cnryInline@, filled: '${IN_VALUES}', user: '${USER}'}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: inner}
spec:
  path: ./inner
  sourceRef: {kind: GitRepository, name: flux-system}
  targetNamespace: default
  postBuild: {substitute: {PASSED_ON: '${NESTED}'}}
";

/// A route that sets headers, given as YAML mappings, for the backend.
fn setting(name: &str, backend: &str, headers: &str) -> String {
    let filter = format!("filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{set: [{headers}]}}}}]");
    route(name)
        .replace(&format!("backendRefs: [{{name: {name},"), &format!("{filter}, backendRefs: [{{name: {backend},"))
}

fn write_revision(checkout: &Checkout, number: &str) {
    let headers = "{name: X-A, value: {{ .Values.plain }} }, {name: X-B, value: {{ .Values.target | upper }} }, \
                   {name: X-C, value: cnry{{ .Values.filled | sha1sum }} }";
    checkout.chart("chart", &setting("web", "{{ .Values.backend }}", headers));
    checkout.write("clusters/live/flux.yaml", FLUX.replace('@', number));
    checkout.write("apps/all.yaml", GATEWAY.to_owned() + &APPS.replace('@', number));
    let inner = setting("inner", "inner", "{name: X-D, value: '${PASSED_ON}'}, {name: X-E, value: none}");
    checkout.write("inner/route.yaml", inner).write(
        "inner/kustomization.yaml",
        format!(
            "resources: [route.yaml]\nsecretGenerator: [{{name: made, literals: [copied=cnryCopied{number}]}}]\n\
             replacements: [{{source: {{kind: Secret, fieldPath: data.copied}}, targets: [{{select: {{kind: HTTPRoute}}, \
             fieldPaths: [spec.rules.0.filters.0.requestHeaderModifier.set.1.value]}}]}}]"
        ),
    );
}

#[track_caller]
fn has_no_canary(name: &str, text: &str) {
    let encoded = BASE64_STANDARD.encode("cnryCo");
    let leaks: Vec<&str> =
        text.lines().filter(|it| it.to_lowercase().contains("cnry") || it.contains(&encoded)).collect();
    assert!(leaks.is_empty(), "{name} shows a canary:\n{:.3000}", leaks.join("\n"));
}

#[test]
fn render_shows_a_value_from_a_secret_as_its_variable() {
    let Some(checkout) = Checkout::with_programs() else { return };
    write_revision(&checkout, "1");
    let ran = checkout.run("render . --var SEALED=cnrySealed -vv");
    has_no_canary("render", &ran.exits(0).all());
    for shown in
        ["www.${ZONE}", "Bearer ${BEARER}", "${ZONE//./-}", "${SEALED}", "${plain}", "${PASSED_ON}", "${copied}"]
    {
        ran.says(shown);
    }
    // The chart gets the user `shop` from a Secret, and puts it into no route.
    ran.says("name: shop").says("- shop.test");
}

#[test]
fn no_canary_reaches_any_output() {
    let Some(_turn) = common::cluster() else { return };
    let checkout = Checkout::new();
    write_revision(&checkout, "1");
    checkout.commit();
    write_revision(&checkout, "2");
    let paths = [
        "/a?session=cnryLog",
        "/old/cnryLog?code=cnryLog",
        "/hook?t=cnryQuery1",
        "/reset/cnryLog",
        "/reset/a;id=cnryLog",
    ];
    let log: String = paths.iter().map(|path| format!("http://ann:cnryLog@shop.test{path}\n")).collect();
    checkout.write("../access.log", log + "no request cnryLog\n").write("../out/.keep", "");
    checkout.run("up").exits(0);
    let run = |name: &str, line: &str, code: i32| {
        let reports = ["json", "junit", "markdown", "html"].map(|it| format!("--{it} ../out/{name}.{it}")).join(" ");
        let ran = checkout.run(&format!("{line} --var SEALED=cnrySealed --sandbox default -vv {reports}"));
        has_no_canary(name, &ran.exits(code).all());
        ran
    };
    let diff = run("diff", "diff --base main . --requests ../access.log", 1);
    diff.says("http://www.${ZONE}/hook").says("(logged: prefix /reset)").says("received path differs");
    diff.says("backend: web2").says("-> another secret value");
    let typed = "'http://shop.test/x?access_token=cnryTyped' . -H 'Cookie: s=cnryTyped2' -H 'X-Auth-Key: cnryTyped3'";
    run("explain", &format!("explain {typed}"), 0).says("x-origin-verify: ${SHARED}");
    run("record", "record . --output ../out/copied.yaml", 0);
    run("check", "check . --bundle ../out/bundle --keep", 0);
    let logs = checkout.run("logs");
    has_no_canary("logs", &logs.exits(0).says("${QUERY}").all());
    for file in walkdir::WalkDir::new(checkout.lab.path("out")).into_iter().flatten().filter(|it| it.path().is_file()) {
        has_no_canary(&file.path().display().to_string(), &fs::read_to_string(file.path()).unwrap());
    }

    // What was masked still runs.
    checkout.run("run ../out/copied.yaml --sandbox default").exits(0);
    let repeated = checkout.run("check ../out/bundle/inputs/manifests.yaml --sandbox default --json -");
    let coverage = |text: &str| serde_json::from_str::<Value>(text).unwrap()["runs"][0]["coverage"].take();
    assert_eq!(coverage(&repeated.exits(0).stdout), coverage(&checkout.read("../out/check.json")));
    checkout.run("record . --no-copy --output named.yaml --sandbox default").exits(0);
    has_no_canary("the scenario that names its manifests", &checkout.read("named.yaml"));
    checkout.run("run named.yaml --sandbox default").exits(0);
}

#[test]
fn an_error_of_helm_or_kustomize_keeps_its_cause_and_loses_the_values() {
    let Some(checkout) = Checkout::with_programs() else { return };
    let says = |ran: Ran, cause: &str| has_no_canary(cause, &ran.says(cause).all());
    checkout.write("k/route.yaml", route("shop"));
    for (generator, cause) in [
        ("literals: [user=ann, 'password:cnry-one']", "expected key=value"),
        ("literals: [token=cnry-one, oops]", "expected key=value"),
        ("literals: [a=cnry-one, a=cnry-two]", "illegally repeats the key"),
    ] {
        checkout.write(
            "k/kustomization.yaml",
            format!("resources: [route.yaml]\nsecretGenerator: [{{name: s, {generator}}}]"),
        );
        says(checkout.run("render k"), cause);
    }
    let release = |values: &str| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: v}}, stringData: {{pw: 'abc,cnry-one', values.yaml: 'a: cnry two'}}}}\n\
             ---\n{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: r}}, spec: {{{values}, \
             chart: {{spec: {{chart: ./chart, sourceRef: {{kind: GitRepository, name: flux-system}}}}}}}}}}"
        )
    };
    checkout.chart("chart", &format!("{}{{{{ fail (printf \"cannot use %s\" (toJson .Values)) }}}}", route("web")));
    for (values, cause) in [
        ("valuesFrom: [{kind: Secret, name: v, valuesKey: pw, targetPath: pw}]", "has no value"),
        ("valuesFrom: [{kind: Secret, name: v}]", "cannot use"),
        ("values: {db: {login: cnry-three}, pin: cnry}", "${db.login}"),
    ] {
        says(checkout.write("release.yaml", release(values)).run("render release.yaml"), cause);
    }
}

#[test]
fn a_value_is_followed_where_another_steers_the_chart_and_into_keys_and_messages() {
    let Some(checkout) = Checkout::with_programs() else { return };
    let open = "{{ if eq .Values.mode \"public\" }}{matches: [{path: {value: /open}}]}, {{ end }}";
    let template = setting("web", "web", "{name: X-A, value: cnry{{ .Values.word | sha1sum }} }");
    checkout.chart("chart", &template.replace("rules: [", &format!("rules: [{open}")));
    checkout.write("chart/values.schema.json", r#"{"properties": {"mode": {"enum": ["public"]}}}"#);
    let source = "sourceRef: {kind: GitRepository, name: flux-system}, targetNamespace: default";
    let flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization";
    let secret = "apiVersion: v1, kind: Secret";
    checkout.write(
        "flux.yaml",
        format!(
            "{{{flux}, metadata: {{name: apps}}, spec: {{path: ./apps, {source}, \
               postBuild: {{substituteFrom: [{{kind: Secret, name: vars}}]}}}}}}
---
{{{secret}, metadata: {{name: vars}}, stringData: {{ZONE: cnry-zone.test, TENANT: cnrylow}}}}"
        ),
    );
    checkout.write(
        "apps/all.yaml",
        format!(
            "{{{secret}, metadata: {{name: v}}, stringData: {{values.yaml: '{{mode: public, word: Cnry9f8e7d}}'}}}}
---
{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: web}},
 spec: {{chart: {{spec: {{chart: ./chart, {source}}}}}, valuesFrom: [{{kind: Secret, name: v}}]}}}}
---
{{{flux}, metadata: {{name: tenant}}, spec: {{path: './tenants/${{TENANT}}', {source}}}}}
{}",
            route("shop").replace("{name: shop}", "{name: shop, annotations: {'${ZONE}/owner': team}}")
        ),
    );
    let ran = checkout.run("render .");
    has_no_canary("render", &ran.exits(0).all());
    ran.says("value: /open").says("name: web").says("${ZONE}/owner").says("./tenants/${TENANT}");
}
