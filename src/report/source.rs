//! The user's own line under a finding or a failed step, and the paths that name it.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use console::measure_text_width;
use regex::Regex;

use super::text::Text;
use crate::finding::{Finding, Severity};
use crate::outcome::Run;
use crate::secrets::Secrets;
use crate::yaml;

/// A longer line is a whole object or file, and is not kept.
const LONGEST_KEPT: usize = 400;
/// How many characters of a line are drawn, and how many of them come before the caret in a line that is cut.
const DRAWN: usize = 72;
const LEAD: usize = 24;

/// `${name}` is not YAML inside braces.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{[^{}\n]*\}").expect("a valid pattern"));
static LOOKS_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)(password|token|secret|key|credential|data)["']?\s*[:=]|\b(basic|bearer) |://[^/\s]*@|cookie"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// Gives errors and warnings the text of their lines, unless that could hold a credential.
pub fn quote_sources(runs: &mut [Run]) {
    let mut by_file = HashMap::<String, Vec<&mut Finding>>::new();
    for finding in runs.iter_mut().flat_map(|run| &mut run.findings) {
        let is_secret = finding.object.as_ref().is_some_and(|object| object.starts_with("Secret/"));
        if let Some(file) = finding.file.clone().filter(|_| finding.severity > Severity::Note && !is_secret) {
            by_file.entry(file).or_default().push(finding);
        }
    }
    // A pipe has been read already, and opening it again would wait for ever.
    for (file, findings) in by_file.into_iter().filter(|(file, _)| Path::new(file).is_file()) {
        let Ok(text) = yaml::read(Path::new(&file)) else { continue };
        let Ok(values) = yaml::values(&file, &VARIABLE.replace_all(&text, "variable")) else { continue };
        let (lines, mut secrets) = (Vec::from_iter(text.lines()), Secrets::default());
        secrets.learn(values.into());
        let is_safe = |line: &&&str| {
            line.len() <= LONGEST_KEPT && !LOOKS_SECRET.is_match(line) && secrets.mask_traffic(line) == **line
        };
        for finding in findings {
            let line = finding.line.and_then(|line| lines.get((line as usize).checked_sub(1)?));
            finding.source = line.filter(is_safe).map(|line| line.trim().into());
        }
    }
}

/// Draws a line with carets under the last key of `field`, or else under all of it.
pub fn snippet(number: u32, line: &str, field: Option<&str>) -> String {
    let line = Text::line(line.trim());
    let key = field.and_then(|field| field.rsplit('.').next()).filter(|key| !key.ends_with(']'));
    let is_key = |(at, key): &(usize, &str)| line[at + key.len()..].trim_start_matches(['"', '\'']).starts_with(':');
    let whole = line.trim_start_matches("- ");
    let found = key.and_then(|key| line.match_indices(key).find(is_key));
    let (start, marked) = found.unwrap_or((line.len() - whole.len(), whole));
    let cut = if start + marked.len() > DRAWN { line.floor_char_boundary(start.saturating_sub(LEAD)) } else { 0 };
    let before = format!("{}{}", if cut > 0 { "..." } else { "" }, &line[cut..start]);
    let drawn = Text::gist(&format!("{before}{}", &line[start..]), DRAWN);
    let indent = measure_text_width(&before);
    let carets = measure_text_width(marked).min(measure_text_width(&drawn).saturating_sub(indent));
    let gutter = " ".repeat(number.to_string().len());
    format!("{number} | {drawn}\n{gutter} | {}{}", " ".repeat(indent), "^".repeat(carets))
}

/// A path with no `./` or `folder/..`, relative to the working folder if it lies inside that.
pub fn tidy(path: &str) -> String {
    if !path.starts_with('/') && !path.contains("./") || path.contains("://") {
        return path.into();
    }
    let mut tidy = PathBuf::new();
    for part in Path::new(path).components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir && tidy.file_name().is_some() {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    let inside = std::env::current_dir()
        .ok()
        .filter(|here| here.parent().is_some())
        .and_then(|here| tidy.strip_prefix(here).ok());
    let tidy = inside.unwrap_or(&tidy).display().to_string();
    if tidy.is_empty() { ".".into() } else { tidy }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::{Code, Location};

    #[test]
    fn the_caret_stands_under_the_fields_key_however_long_the_line() {
        let drawn = snippet(12, "  - {name: port, port: 80}", Some("spec.rules[0].backendRefs[0].port"));
        assert_eq!(drawn, "12 | - {name: port, port: 80}\n   |                ^^^^");
        let drawn = snippet(3, &format!("{{a: {}, retry: 2}}", "x".repeat(200)), Some("spec.retry"));
        let (line, carets) = drawn.split_once('\n').unwrap();
        assert!(line.len() < 80 && line.find("retry") == carets.find("^^^^^"), "{drawn}");
    }

    #[test]
    fn a_line_that_could_hold_a_credential_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "kind: Secret\nstringData:\n  pin: open-sesame\n---\nset:\n- name: X-Api-Key\n  value: abc\n\
                    url: http://ann:pw@shop.test\npath: /open-sesame\nport: 80\n";
        std::fs::write(&file, text).unwrap();
        let at = |line| Location { file: file.path().display().to_string(), line };
        let findings = [3, 7, 8, 9, 10].map(|line| Finding::new(Code::NotAccepted, "", "").at(&at(line)));
        let mut runs = [Run { findings: findings.into(), ..Run::default() }];
        quote_sources(&mut runs);
        assert_eq!(Vec::from_iter(runs[0].findings.iter().filter_map(|it| it.source.as_deref())), ["port: 80"]);
    }

    #[test]
    fn paths_lose_their_detours() {
        let inside = std::env::current_dir().unwrap().join("a.yaml").display().to_string();
        assert_eq!(
            ["./a/../b/./c.yaml", "../../a", &inside, "/x/../y"].map(tidy),
            ["b/c.yaml", "../../a", "a.yaml", "/y"]
        );
    }
}
