//! Builds two revisions from `edits.yaml`, and holds a report against it.

use serde_json::{Value, json};

use crate::common::{Lab, items};

/// Writes the table's two revisions as `before.yaml` and `after.yaml`.
pub fn write(lab: &Lab) -> Table {
    let table = Table::new();
    lab.write("before.yaml", &table.revisions[0]);
    lab.write("after.yaml", &table.revisions[1]);
    table
}

pub struct Table {
    revisions: [String; 2],
    /// Each entry's name, and what must be said of it.
    expected: Vec<(String, String)>,
}

fn merged(mut value: Value, patch: &Value) -> Value {
    json_patch::merge(&mut value, patch);
    value
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version =
        if kind.ends_with("Policy") { "gateway.envoyproxy.io/v1alpha1" } else { "gateway.networking.k8s.io/v1" };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": {"name": name}}, "spec": spec})
}

impl Table {
    pub fn new() -> Self {
        let table: Value = serde_saphyr::from_str(include_str!("edits.yaml")).unwrap();
        let entries = || {
            let parts = table.as_object().unwrap().iter();
            parts.flat_map(|(part, entries)| {
                entries.as_object().unwrap().iter().map(move |entry| (part.as_str(), entry))
            })
        };
        let revision = |side: usize| {
            let listener = |name: &str, port: usize| json!({"name": name, "port": port, "protocol": "HTTP"});
            let (mut objects, mut listeners) = (Vec::new(), vec![listener("main", 80), listener("other", 81)]);
            for (part, (name, entry)) in entries() {
                let (own, nothing) = (&entry[side], &json!({}));
                let mut target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": name});
                let section = if part == "ClientTrafficPolicy" { name } else { "main" };
                if section != "main" {
                    listeners.push(listener(name, 8000 + listeners.len()));
                    target = merged(target, &json!({"kind": "Gateway", "name": "edge", "sectionName": name}));
                }
                let rule = merged(
                    json!({"backendRefs": [{"name": "a", "port": 80}]}),
                    if part == "rule" { own } else { nothing },
                );
                let parent = json!({"name": "edge", "sectionName": section});
                let route = json!({"parentRefs": [parent], "hostnames": [format!("{name}.test")], "rules": [rule]});
                objects.push(object("HTTPRoute", name, merged(route, if part == "HTTPRoute" { own } else { nothing })));
                if part.ends_with("Policy") && !own.is_null() {
                    objects.push(object(part, name, merged(json!({"targetRefs": [target]}), own)));
                }
            }
            objects.push(object("Gateway", "edge", json!({"gatewayClassName": "eg", "listeners": listeners})));
            let settings = json!({"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyGateway", "extensionApis": {"enableLua": true}, "rateLimit": {"backend": {"type": "Redis", "redis": {"url": "redis.example:6379"}}}});
            objects.iter().chain([&settings]).map(|object| format!("---\n{object:#}\n")).collect()
        };
        let expected = entries().map(|(_, (name, entry))| (name.clone(), entry[2].as_str().unwrap().into())).collect();
        Self { revisions: [revision(0), revision(1)], expected }
    }

    /// `report` is the JSON report of `diff before.yaml after.yaml`.
    pub fn holds(&self, report: &Value) {
        let run = &report["runs"][0];
        let mistakes = self.mistakes(run);
        assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
        // Every policy's trials held in both revisions.
        assert!(!run["facts"].to_string().contains("before the change"), "{}", run["facts"]);
    }

    /// The entries that were missed or that raised a false alarm, and the findings that belong to none.
    fn mistakes(&self, run: &Value) -> Vec<String> {
        let findings = || items(&run["findings"]).iter().filter(|finding| finding["severity"] == "error");
        let name =
            |finding: &Value| finding["object"].as_str().unwrap_or_default().rsplit('/').next().unwrap().to_owned();
        let word =
            |finding: &Value| finding["change"].as_str().or(finding["code"].as_str()).unwrap().replace("-changed", "");
        let missed = self.expected.iter().filter_map(|(entry, expected)| {
            let own: Vec<&Value> = findings().filter(|finding| name(finding) == *entry).collect();
            let holds = if expected == "none" { own.is_empty() } else { own.iter().any(|it| word(it) == *expected) };
            let said: Vec<String> =
                own.iter().map(|finding| format!("{} {}", word(finding), finding["message"])).collect();
            (!holds).then(|| format!("{entry}: expected {expected}, got {said:?}"))
        });
        let is_unexplained = |finding: &Value| finding["message"].as_str().unwrap().contains("no edit");
        let strays = findings().filter(|finding| {
            is_unexplained(finding) || self.expected.iter().all(|(entry, _)| *entry != name(finding))
        });
        missed.chain(strays.map(Value::to_string)).collect()
    }
}
