//! Ranges of versions as Helm, Flux and Argo CD write them, such as `1.8.x`, `>= 1.8 < 2` and `^1 || ^2`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use semver::{Version, VersionReq};

/// A whole version, with or without its `v`.
pub fn version(text: &str) -> Option<Version> {
    text.trim().trim_start_matches('v').parse().ok()
}

/// The highest of `candidates` that is in the range.
pub fn highest<'a>(range: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let alternatives: Vec<VersionReq> = range.split("||").filter_map(requirement).collect();
    let versions = candidates.into_iter().filter_map(|text| Some((version(text)?, text)));
    versions.filter(|(version, _)| alternatives.iter().any(|range| range.matches(version))).max().map(|(_, text)| text)
}

/// Translates a range into Cargo's dialect, which separates comparisons by commas, has no `A - B`, and reads a bare
/// version as `^`.
fn requirement(range: &str) -> Option<VersionReq> {
    let range = range.split_once(" - ").map_or(range.into(), |(from, to)| format!(">={from} <={to}"));
    static COMPARISON: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([<>=~^]*) *v?([0-9A-Za-z.*+-]+)").expect("it is valid"));
    let comparisons = COMPARISON
        .captures_iter(&range)
        .filter(|found| !["*", "x"].contains(&&found[2]))
        .map(|found| format!("{}{}", if found[1].is_empty() { "=" } else { &found[1] }, &found[2]))
        .join(", ");
    if comparisons.is_empty() { Some(VersionReq::STAR) } else { comparisons.parse().ok() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_highest_version_in_a_range_is_taken() {
        let tags = ["v1.7.1", "v1.8.0", "v1.8.3", "v1.9.0", "v2.0.0-rc.1", "latest"];
        for (range, expected) in [
            ("1.8.x", Some("v1.8.3")),
            ("1.8.0", Some("v1.8.0")),
            (">= 1.8.0-rc.0", Some("v1.9.0")),
            (">=1.7 <v1.8.3", Some("v1.8.0")),
            ("~1.7 || 0.1", Some("v1.7.1")),
            ("1.7.0 - 1.8.1", Some("v1.8.0")),
            ("*", Some("v1.9.0")),
            ("3.x", None),
        ] {
            assert_eq!(super::highest(range, tags), expected, "{range}");
        }
    }
}
