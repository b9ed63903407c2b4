//! The user's own line under a finding or a failed step, and the paths that name it.

use std::path::Path;

use console::measure_text_width;

use super::text::Text;
use crate::model::paths;

/// How many characters of a line are drawn, and how many of them come before the caret in a line that is cut.
const DRAWN: usize = 72;
const LEAD: usize = 24;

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
    let tidy = paths::tidy(Path::new(path));
    // Every absolute path lies inside the root folder, so paths are not made relative to that.
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    let inside = here.and_then(|here| tidy.strip_prefix(here).ok());
    let tidy = inside.unwrap_or(&tidy).display().to_string();
    if tidy.is_empty() { ".".into() } else { tidy }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_stands_under_the_fields_key_however_long_the_line() {
        let drawn = snippet(12, "  - {name: port, port: 80}", Some("spec.rules[0].backendRefs[0].port"));
        assert_eq!(drawn, "12 | - {name: port, port: 80}\n   |                ^^^^");
        let drawn = snippet(3, &format!("{{a: {}, retry: 2}}", "x".repeat(200)), Some("spec.retry"));
        let (line, carets) = drawn.split_once('\n').unwrap();
        assert!(line.len() < 80 && line.find("retry") == carets.find("^^^^^"), "{drawn}");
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
