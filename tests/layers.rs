//! The order of the modules, as docs/architecture.md gives it.

use std::fs;

use regex::Regex;
use walkdir::WalkDir;

/// A module may use only those that come after it.
const ORDER: &str = "
    cli commands report project source sandbox
    runtime/browser runtime/relay runtime/provider runtime/stubs runtime/cluster runtime/traffic runtime/child runtime/process runtime/stream
    fetch
    scenario
    analysis/serving analysis/ingress analysis/snapshot analysis/probes analysis/prepare analysis/envoy_gateway analysis/case analysis/routing
    model/terminal model/outcome model/stack model/secrets model/k8s model/message model/yaml model/pki model/backend
    model/mapping model/signing model/credentials model/private model/paths model/shell model/inert model/spelling model/error model/finding
    model/pair model/listing";

/// From here on, no module talks to a cluster, a network or a child process.
const FIRST_PURE: &str = "scenario";

/// The place in `ORDER` of the module that holds a path, such as `model/k8s/field`.
fn rank(path: &str) -> usize {
    let holds = |module: &str| format!("{path}/").starts_with(&format!("{module}/"));
    ORDER.split_whitespace().position(holds).unwrap_or_else(|| panic!("{path} has no place in the order"))
}

/// Each source file's path below `src`, without `.rs`, and its text.
fn sources() -> Vec<(String, String)> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let source = |file: walkdir::DirEntry| {
        let name = file.path().to_str()?.strip_prefix(root)?.strip_suffix(".rs")?;
        Some((name.to_owned(), fs::read_to_string(file.path()).unwrap()))
    };
    WalkDir::new(root).into_iter().flatten().filter_map(source).collect()
}

/// The paths that some code imports from the crate, with `/` between their parts.
fn imports(code: &str) -> Vec<String> {
    let import = Regex::new(r"crate::(?<path>\w+(?:::\w+)*)(?:::\{(?<names>[^}]*)\})?").unwrap();
    let mut paths = Vec::new();
    for found in import.captures_iter(code) {
        let names = found.name("names").map_or("", |names| names.as_str());
        for name in names.trim().trim_end_matches(',').split(',') {
            paths.push(format!("{}::{}", &found["path"], name.trim()).replace("::", "/"));
        }
    }
    paths
}

#[test]
fn imports_point_down_and_judging_needs_no_cluster() {
    let effects = Regex::new(r"kube::|reqwest|tokio::(net|process)|process::Command").unwrap();
    let mut wrong = Vec::new();
    for (name, text) in sources() {
        if ["main", "runtime/mod", "analysis/mod", "model/mod"].contains(&name.as_str()) || name.contains("tests") {
            continue;
        }
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for used in imports(code).into_iter().filter(|used| rank(used) < rank(&name)) {
            wrong.push(format!("{name} uses {used}"));
        }
        if let Some(effect) = effects.find(code)
            && rank(&name) >= rank(FIRST_PURE)
        {
            wrong.push(format!("{name} uses {}", effect.as_str()));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

/// What does not pass `terminal` is neither masked nor made inert.
#[test]
fn only_the_terminal_module_prints() {
    let prints = Regex::new(r"io::std(out|err)\b|\be?print(ln)?!").unwrap();
    // A sandbox's own processes print to their log files.
    let exempt = ["model/terminal", "runtime/provider/local/", "runtime/stubs/"];
    for (name, text) in sources() {
        let may_print = name.ends_with("/tests") || exempt.iter().any(|start| name.starts_with(start));
        assert!(may_print || !prints.is_match(&text), "{name} prints");
    }
}
