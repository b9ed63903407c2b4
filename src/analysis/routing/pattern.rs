//! Regular expressions as Envoy reads them, and strings that match them.

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

/// What a class is sampled from, the plainest first. All are safe in a path and a header.
const CHARACTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyz1234567890ABCDEFGHIJKLMNOPQRSTUVWXYZ-_./~:@,;=+!$'()*&";

const VARIANTS: usize = 6;

/// A value to match: the whole of it must fit.
#[derive(Clone)]
pub enum Pattern {
    Exact(String),
    /// It has no `Regex` if it does not compile.
    Regex(String, Option<Regex>),
}

impl Pattern {
    pub fn new(kind: &str, value: &str) -> Self {
        if kind != "RegularExpression" {
            return Self::Exact(value.into());
        }
        Self::Regex(value.into(), RegexBuilder::new(&format!("^(?:{value})$")).unicode(false).build().ok())
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Regex(text, _) => text,
        }
    }

    /// A regular expression for the same strings.
    pub fn expression(&self) -> String {
        if self.is_exact() { regex::escape(self.text()) } else { self.text().into() }
    }

    /// A few strings that fit, and that can be the value of a header or a parameter.
    pub fn values(&self) -> Vec<String> {
        self.samples(|value| if !value.is_empty() && value.trim() == value { vec![value] } else { Vec::new() })
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Exact(_))
    }

    pub fn fits(&self, value: &str) -> bool {
        match self {
            Self::Exact(text) => text == value,
            Self::Regex(_, regex) => regex.as_ref().is_some_and(|regex| regex.is_match(value.as_bytes())),
        }
    }

    /// A few strings that fit, always the same ones. `shape` gives the forms of a raw sample that are worth trying.
    pub fn samples(&self, shape: impl Fn(String) -> Vec<String>) -> Vec<String> {
        let Self::Regex(text, Some(_)) = self else {
            return if self.is_exact() { vec![self.text().into()] } else { Vec::new() };
        };
        let Ok(hir) = ParserBuilder::new().unicode(false).utf8(false).build().parse(text) else { return Vec::new() };
        let raw = (0..VARIANTS).filter_map(|variant| String::from_utf8(sample(&hir, variant)?).ok());
        let fitting: indexmap::IndexSet<String> = raw.flat_map(shape).filter(|sample| self.fits(sample)).collect();
        fitting.into_iter().collect()
    }
}

fn sample(hir: &Hir, variant: usize) -> Option<Vec<u8>> {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Some(Vec::new()),
        HirKind::Literal(literal) => Some(literal.0.to_vec()),
        HirKind::Class(class) => {
            let holds = |byte: &u8| match class {
                Class::Bytes(class) => class.iter().any(|range| (range.start()..=range.end()).contains(byte)),
                Class::Unicode(class) => {
                    class.iter().any(|range| (range.start()..=range.end()).contains(&char::from(*byte)))
                }
            };
            let allowed: Vec<u8> = CHARACTERS.iter().copied().filter(holds).collect();
            // Only a header can hold a space, so it is the last resort.
            Some(vec![allowed.get(variant % allowed.len().max(1)).copied().unwrap_or(b' ')])
        }
        HirKind::Repetition(repetition) => {
            let wanted = [1, 2, 0][variant % 3];
            let count = repetition.min.max(wanted.min(repetition.max.unwrap_or(wanted))) as usize;
            let once = if count == 0 { Vec::new() } else { sample(&repetition.sub, variant)? };
            (once.len() * count <= 4096).then(|| once.repeat(count))
        }
        HirKind::Capture(capture) => sample(&capture.sub, variant),
        HirKind::Concat(parts) => {
            Some(parts.iter().map(|part| sample(part, variant)).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Alternation(choices) => sample(&choices[variant % choices.len()], variant),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_fit_their_expression() {
        for (expression, first) in [
            ("/v[0-9]+/items/[a-f0-9]{4}", "/v1/items/aaaa"),
            (r"^/(red|green)/\d{2,}\.json$", "/red/11.json"),
            (r"(?i)Bearer\s\S+", "bearer a"),
            ("/files/[^/]+/?", "/files/a/"),
        ] {
            assert_eq!(Pattern::new("RegularExpression", expression).samples(|sample| vec![sample])[0], first);
        }
    }

    #[test]
    fn an_expression_that_nothing_fits_has_no_sample() {
        for expression in ["/(unclosed", "/a^b", "(?!lookahead)", "((a{900}){900}){900}"] {
            assert!(Pattern::new("RegularExpression", expression).samples(|sample| vec![sample]).is_empty());
        }
    }
}
