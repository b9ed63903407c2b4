//! The modules' order, as docs/architecture.md gives it.

use std::fs;

use regex::Regex;
use walkdir::WalkDir;

/// A module may use only those that come after it.
const ORDER: &str = "cli commands report project source sandbox provider stubs cluster fetch traffic child process \
                     terminal snapshot scenario probes prepare envoy_gateway case routing outcome stack secrets k8s \
                     message yaml pki backend credentials private paths shell inert spelling stream error finding";

/// From here on, no module talks to a cluster, a network or a child process.
const FIRST_PURE: &str = "snapshot";

#[test]
fn imports_point_down_and_judging_needs_no_cluster() {
    let order: Vec<&str> = ORDER.split_whitespace().collect();
    let rank = |module: &str| {
        order.iter().position(|known| *known == module).unwrap_or_else(|| panic!("{module} has no place"))
    };
    let imports = Regex::new(r"crate::(?:\{([^}]*)\}|(\w+))").unwrap();
    let effects = Regex::new(r"kube::|reqwest|tokio::(net|process)|process::Command").unwrap();
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let mut wrong = Vec::new();
    for file in
        WalkDir::new(root).into_iter().flatten().filter(|entry| entry.path().extension().is_some_and(|it| it == "rs"))
    {
        let name = file.path().strip_prefix(root).unwrap().to_str().unwrap();
        if name == "main.rs" || name.contains("tests") {
            continue;
        }
        let (own, text) = (rank(name.split(['/', '.']).next().unwrap()), fs::read_to_string(file.path()).unwrap());
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for found in imports.captures_iter(code) {
            let used = found
                .get(1)
                .or(found.get(2))
                .unwrap()
                .as_str()
                .split(',')
                .map(|path| path.trim().split(':').next().unwrap());
            wrong.extend(used.filter(|used| rank(used) < own).map(|used| format!("{name} uses {used}")));
        }
        wrong.extend(
            effects
                .find(code)
                .filter(|_| own >= rank(FIRST_PURE))
                .map(|found| format!("{name} uses {}", found.as_str())),
        );
    }
    assert_eq!(wrong, [""; 0]);
}

/// What does not pass `terminal` is neither masked nor made inert.
#[test]
fn only_the_terminal_module_prints() {
    let prints = Regex::new(r"io::std(out|err)\b|\be?print(ln)?!").unwrap();
    // A sandbox's own processes print to their log files.
    let is_exempt = |name: &str| ["terminal.rs", "provider/local/", "stubs/"].iter().any(|it| name.starts_with(it));
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    for file in WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let name = file.path().strip_prefix(root).unwrap().to_str().unwrap();
        assert!(is_exempt(name) || !prints.is_match(&fs::read_to_string(file.path()).unwrap()), "{name} prints");
    }
}
