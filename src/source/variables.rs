//! Flux's `${NAME}` variables, with the string functions that it takes from the shell.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, NoExpand, Regex};

pub type Variables = BTreeMap<String, String>;

/// What is left where a variable has no value. It is a plain YAML scalar anywhere, so that the file still parses and
/// only the objects that are kept need their variables: a Deployment's shell script does not.
static UNSET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"gatelabUnset_(\w+?)_gatelabEnd").expect("it is valid"));

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$\{|\$\{(#?)([A-Za-z_][A-Za-z0-9_]*)((?:[^{}\n]|\$\{[^{}\n]*\})*)\}").expect("it is valid")
});

pub fn substitute(text: &str, variables: &Variables) -> String {
    let replaced = VARIABLE.replace_all(text, |found: &Captures<'_>| {
        let Some(name) = found.get(2).map(|name| name.as_str()) else { return "${".into() };
        let function = substitute(&found[3], variables);
        let default = [":=", ":-", "=", "-"].iter().find_map(|operator| function.strip_prefix(operator));
        let value = variables.get(name);
        match (value, default) {
            (Some(value), Some(default)) if value.is_empty() => Some(default.into()),
            (Some(value), Some(_)) => Some(value.clone()),
            (None, Some(default)) => Some(default.into()),
            (Some(value), None) if !found[1].is_empty() => Some(value.chars().count().to_string()),
            (Some(value), None) => apply(value, &function),
            (None, None) => apply("", &function).map(|_| format!("gatelabUnset_{name}_gatelabEnd")),
        }
        .unwrap_or_else(|| found[0].into())
    });
    replaced.into_owned()
}

/// The variables that `substitute` had no value for.
pub fn unset(text: &str) -> impl Iterator<Item = &str> {
    UNSET.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// `None` for what is no function, as in `${a.b}`, which is then not a variable at all.
fn apply(value: &str, function: &str) -> Option<String> {
    let operators = ["^^", "^", ",,", ",", "//", "/#", "/%", "/", "##", "#", "%%", "%", ":"];
    let Some(operator) = operators.into_iter().find(|operator| function.starts_with(operator)) else {
        return function.is_empty().then(|| value.into());
    };
    let argument = &function[operator.len()..];
    let (first, rest) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let (from, to) = argument.split_once('/').unwrap_or((argument, ""));
    let trim = |pattern: String| Some(Regex::new(&pattern).ok()?.replace(value, "$kept").into_owned());
    let glob = |any: &str| regex::escape(argument).replace(r"\?", ".").replace(r"\*", any);
    let replace = |pattern: String| Some(Regex::new(&pattern).ok()?.replace(value, NoExpand(to)).into_owned());
    match operator {
        "^^" => Some(value.to_uppercase()),
        ",," => Some(value.to_lowercase()),
        "^" => Some(first.to_uppercase() + rest),
        "," => Some(first.to_lowercase() + rest),
        "//" => Some(value.replace(from, to)),
        "/" => Some(value.replacen(from, to, 1)),
        "/#" => replace(format!("^{}", regex::escape(from))),
        "/%" => replace(format!("{}$", regex::escape(from))),
        "#" => trim(format!("^{}(?<kept>.*)$", glob(".*?"))),
        "##" => trim(format!("^{}(?<kept>.*)$", glob(".*"))),
        "%" => trim(format!("^(?<kept>.*){}$", glob(".*"))),
        "%%" => trim(format!("^(?<kept>.*?){}$", glob(".*"))),
        _ => {
            let (start, length) = argument.split_once(':').map_or((argument, None), |(start, n)| (start, Some(n)));
            let length = length.map_or(Ok(usize::MAX), str::parse).ok()?;
            Some(value.chars().skip(start.parse().ok()?).take(length).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_work_as_in_the_shell() {
        let variables = Variables::from([("Z".into(), "a.lab.test".into()), ("EMPTY".into(), String::new())]);
        for (text, expected) in [
            ("x.${Z}", "x.a.lab.test"),
            ("${Z/./-} ${Z//./-}", "a-lab.test a-lab-test"),
            ("${Z/#a/b} ${Z/%test/dev}", "b.lab.test a.lab.dev"),
            ("${Z#*.} ${Z##*.} ${Z%.*} ${Z%%.*}", "lab.test test a.lab a"),
            ("${Z^} ${Z^^} ${Z:2:3} ${Z:6} ${#Z}", "A.lab.test A.LAB.TEST lab test 10"),
            ("${PORT:=80} ${EMPTY:-none} ${Z:=other} ${HOST:=www.${Z}}", "80 none a.lab.test www.a.lab.test"),
            ("$${Z} $Z ${1} ${a.b} ${", "${Z} $Z ${1} ${a.b} ${"),
        ] {
            assert_eq!(substitute(text, &variables), expected);
        }
    }

    #[test]
    fn unset_variables_can_be_named_afterwards() {
        let text = substitute("${A_B}${C/./-} ${D:=1}", &Variables::new());
        assert_eq!(unset(&text).collect::<Vec<_>>(), ["A_B", "C"]);
    }
}
