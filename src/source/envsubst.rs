//! The `${NAME}` syntax of Flux's post-build substitution, which is close to the shell's and not the same.

use regex::Regex;

/// How deep one `${...}` may stand in another.
const MAX_DEPTH: usize = 20;

/// A variable's value. The flag says that the text gives a default, which an empty value selects.
pub type Lookup<'a> = dyn FnMut(&str, bool) -> String + 'a;

/// A `${` that Flux cannot parse, which fails its whole build.
#[derive(Debug, PartialEq)]
pub struct BadSyntax;

/// Fills every variable, and turns `$$` into `$`.
pub fn expand(text: &str, lookup: &mut Lookup<'_>) -> Result<String, BadSyntax> {
    expand_and_show(text, lookup, &mut |_, _| {})
}

/// As `expand`, and shows `seen` each outermost `${...}` as it is written, with what it came to.
pub fn expand_and_show(
    text: &str,
    lookup: &mut Lookup<'_>,
    seen: &mut dyn FnMut(&str, &str),
) -> Result<String, BadSyntax> {
    let mut parser = Parser { rest: text, lookup, depth: 0 };
    let mut expanded = String::new();
    while let Some((before, after)) = parser.rest.split_once('$') {
        expanded += before;
        parser.rest = after;
        if parser.take(&["{"]).is_some() {
            let value = parser.variable()?;
            seen(&format!("${}", &after[..after.len() - parser.rest.len()]), &value);
            expanded += &value;
        } else {
            parser.take(&["$"]);
            expanded.push('$');
        }
    }
    Ok(expanded + parser.rest)
}

/// Fills what is plainly a variable and turns `$${` into `${`, for text that may not be meant for Flux at all. Any
/// other `$` stays, such as that of a back-reference `${1}`.
pub fn expand_leniently(text: &str, lookup: &mut Lookup<'_>) -> String {
    let mut expanded = String::new();
    for mut line in text.split_inclusive('\n') {
        while let Some((before, after)) = line.split_once("${") {
            expanded += before;
            line = after;
            if before.ends_with('$') {
                expanded.push('{');
                continue;
            }
            let mut parser = Parser { rest: after, lookup, depth: 0 };
            let is_name = after.trim_start_matches('#').starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
            match is_name.then(|| parser.variable()) {
                Some(Ok(value)) => {
                    expanded += &value;
                    line = parser.rest;
                }
                // With no brace left to close it, nothing further on can be a variable either.
                _ if parser.rest.is_empty() => {
                    expanded += "${";
                    expanded += after;
                    line = "";
                }
                _ => expanded += "${",
            }
        }
        expanded += line;
    }
    expanded
}

struct Parser<'t, 'l, 'f> {
    rest: &'t str,
    lookup: &'l mut Lookup<'f>,
    depth: usize,
}

impl Parser<'_, '_, '_> {
    /// Consumes the first of `tokens` that comes next.
    fn take(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        let token = tokens.iter().find(|token| self.rest.starts_with(**token))?;
        self.rest = &self.rest[token.len()..];
        Some(token)
    }

    /// Consumes one or more of a separator.
    fn separator(&mut self, separator: char) -> Result<(), BadSyntax> {
        self.rest = self.rest.strip_prefix(separator).ok_or(BadSyntax)?.trim_start_matches(separator);
        Ok(())
    }

    /// Evaluates from after `${` to the closing brace.
    fn variable(&mut self) -> Result<String, BadSyntax> {
        self.depth += 1;
        let is_length = self.take(&["#"]).is_some();
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let (name, rest) = self.rest.split_at(end);
        self.rest = rest;
        if name.is_empty() || self.depth > MAX_DEPTH {
            return Err(BadSyntax);
        }
        let value = if is_length { (self.lookup)(name, false).len().to_string() } else { self.function(name)? };
        self.take(&["}"]).ok_or(BadSyntax)?;
        self.depth -= 1;
        Ok(value)
    }

    fn function(&mut self, name: &str) -> Result<String, BadSyntax> {
        // Unlike in a shell, `:+` and `:?` give a default too, and a bare `-` is no operator.
        if self.take(&[":=", ":-", ":+", ":?", "="]).is_some() {
            let mut default = String::new();
            while !self.rest.starts_with('}') {
                default += &self.argument(&['}'], false)?;
            }
            let value = (self.lookup)(name, true);
            return Ok(if value.is_empty() { default } else { value });
        }
        let operators = ["^^", ",,", "^,", ",^", "^", ",", "//", "/#", "/%", "/", "##", "#", "%%", "%", ":"];
        let operator = match self.take(&operators) {
            Some(operator) => operator,
            None if self.rest.starts_with('}') => "",
            None => return Err(BadSyntax),
        };
        let value = (self.lookup)(name, false);
        let (first, rest) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
        Ok(match operator {
            "^^" => value.to_uppercase(),
            ",," => value.to_lowercase(),
            "^" => first.to_uppercase() + rest,
            "," => first.to_lowercase() + rest,
            "#" | "##" | "%" | "%%" => trim(&value, operator, &self.argument(&['}'], false)?).into(),
            "/" | "//" | "/#" | "/%" => self.replace(value, operator)?,
            ":" => self.substring(value)?,
            _ => value,
        })
    }

    /// Either one variable or some text, never both.
    fn argument(&mut self, ends: &[char], has_escapes: bool) -> Result<String, BadSyntax> {
        if self.take(&["${"]).is_some() {
            return self.variable();
        }
        let mut text = String::new();
        while let Some(next) = self.rest.chars().next().filter(|next| !ends.contains(next)) {
            if self.rest.starts_with("${") {
                break;
            }
            if has_escapes && let Some(escape) = self.take(&["$$", r"\/", r"\\"]) {
                text += &escape[1..];
            } else {
                text.push(next);
                self.rest = &self.rest[next.len_utf8()..];
            }
        }
        if text.is_empty() { Err(BadSyntax) } else { Ok(text) }
    }

    fn replace(&mut self, value: String, operator: &str) -> Result<String, BadSyntax> {
        let from = self.argument(&['/'], true)?;
        self.separator('/')?;
        let to = if self.rest.starts_with('}') { None } else { Some(self.argument(&['}'], true)?) };
        Ok(match (operator, to) {
            ("/", to) => value.replacen(&from, &to.unwrap_or_default(), 1),
            ("//", to) => value.replace(&from, &to.unwrap_or_default()),
            ("/#", Some(to)) => value.strip_prefix(&from).map_or(value.clone(), |rest| to + rest),
            ("/%", Some(to)) => value.strip_suffix(&from).map_or(value.clone(), |rest| format!("{rest}{to}")),
            _ => value,
        })
    }

    /// Positions count bytes, and one that is not a number leaves the value whole.
    fn substring(&mut self, value: String) -> Result<String, BadSyntax> {
        let start = self.argument(&[':', '}'], false)?.parse::<isize>();
        let length = match self.separator(':') {
            Ok(()) => self.argument(&['}'], false)?.parse::<isize>(),
            Err(BadSyntax) => Ok(isize::MAX),
        };
        let (Ok(start), Ok(length)) = (start, length) else { return Ok(value) };
        let start = usize::try_from(start).unwrap_or_else(|_| value.len().saturating_add_signed(start));
        let bytes: Vec<u8> = value.bytes().skip(start).take(length.try_into().or(Err(BadSyntax))?).collect();
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Removes the shortest or longest prefix or suffix that fits a pattern and is not empty.
fn trim<'a>(value: &'a str, operator: &str, pattern: &str) -> &'a str {
    let wildcards = [(r"\*", ".*"), (r"\?", "."), (r"\[\^", "[^"), (r"\[", "["), (r"\]", "]"), (r"\-", "-")];
    let pattern = wildcards.iter().fold(regex::escape(pattern), |text, (from, to)| text.replace(from, to));
    let Ok(pattern) = Regex::new(&format!("(?s)^{pattern}$")) else { return value };
    let cuts = (0..=value.len()).filter(|&at| value.is_char_boundary(at)).map(|at| value.split_at(at));
    let cuts = cuts.map(|(before, after)| if operator.starts_with('#') { (before, after) } else { (after, before) });
    let kept = cuts.filter(|(cut, _)| !cut.is_empty() && pattern.is_match(cut)).map(|(_, kept)| kept);
    let is_longest = operator.len() == 2;
    kept.reduce(|a, b| if (b.len() < a.len()) == is_longest { b } else { a }).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: &str, _: bool) -> String {
        if name == "Z" { "a.lab.test".into() } else { String::new() }
    }

    #[test]
    fn functions_and_escapes_work_as_in_flux() {
        for (text, expected) in [
            ("x.${Z}", "x.a.lab.test"),
            (r"${Z/./-} ${Z//./-} ${Z//./} ${Z/./\/}", "a-lab.test a-lab-test alabtest a/lab.test"),
            ("${Z/#a/b} ${Z/%test/dev} ${Z/#a/}", "b.lab.test a.lab.dev a.lab.test"),
            ("${Z#*.} ${Z##*.} ${Z%.*} ${Z%%.*} ${Z#[a-c].} ${Z#*}", "lab.test test a.lab a lab.test .lab.test"),
            ("${Z^} ${Z^^} ${Z:2:3} ${Z:6} ${Z: -4} ${#Z}", "A.lab.test A.LAB.TEST lab test a.lab.test 10"),
            ("${PORT:=80} ${E:-none} ${Z:=other} ${HOST=www.${Z}}", "80 none a.lab.test www.a.lab.test"),
            ("${E:+b} ${Z:+b} ${E:?b}", "b a.lab.test b"),
            ("$${Z} $Z ^/a$$ $$${Z} /${1}/ $", "${Z} $Z ^/a$ $a.lab.test // $"),
        ] {
            assert_eq!(expand(text, &mut lookup).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_flux_cannot_parse_is_refused() {
        let deep = format!("{}{}", "${A:=".repeat(100_000), "}".repeat(100_000));
        for text in ["${A-b}", "${a.b}", "${", "${}", "${Z", "${Z#}", "${Z/x}", "${Z:=x", "${Z#a${Z}}", "${ Z }", &deep]
        {
            assert_eq!(expand(text, &mut lookup), Err(BadSyntax), "{text:.20}");
        }
    }

    #[test]
    fn lenient_expansion_leaves_what_is_not_plainly_a_variable() {
        let text = "$${Z} $$${Z} a$$ ${1} ${a.b} ${P:=80} ${Z:=x\n${Z} ${";
        assert_eq!(expand_leniently(text, &mut lookup), "${Z} $${Z} a$$ ${1} ${a.b} 80 ${Z:=x\na.lab.test ${");
    }
}
