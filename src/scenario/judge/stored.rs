//! Judges an object as the API server holds it.

use itertools::Itertools;
use serde_json::Value;

use crate::model::k8s::{Object, field};
use crate::model::outcome::Mismatch;
use crate::scenario::matcher::{Matcher, shown};

/// What an object, or a part of one, must look like.
pub enum Shape {
    Equals(Value),
    /// These keys, among any others.
    Fields(Vec<(String, Shape)>),
    /// Exactly as many items, in order.
    Items(Vec<Shape>),
    OneOf(Vec<Shape>),
    /// An item of a list, or part of a text.
    Contains(Box<Shape>),
    Text(Matcher),
    All(Vec<Shape>),
    /// A field further down, by its path as written.
    At(String, Box<Shape>),
}

impl Shape {
    pub(in crate::scenario) fn present() -> Self {
        Self::Text(Matcher::Absent(false))
    }

    /// No kind has a dot in a top-level key, so there a key may be a path such as `spec.rules[0].name`.
    pub(in crate::scenario) fn of_object(expect: &Value) -> Result<Self, String> {
        match Self::new(expect)? {
            Self::Fields(fields) => {
                let paths = fields.into_iter().map(|(path, shape)| Self::At(path, shape.into()));
                Ok(Self::All(std::iter::once(Self::present()).chain(paths).collect()))
            }
            shape if expect.is_object() => Ok(shape),
            _ => Err("expected a mapping of the object's fields".into()),
        }
    }

    fn new(expect: &Value) -> Result<Self, String> {
        match expect {
            Value::Null => Ok(Self::Text(Matcher::Absent(true))),
            Value::Array(items) => Self::each(items).map(Self::Items),
            Value::Object(tests) if !tests.is_empty() && tests.iter().all(|(key, value)| is_matcher(key, value)) => {
                tests.iter().map(|(key, value)| Self::matcher(key, value)).collect::<Result<_, _>>().map(Self::All)
            }
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, value)| Ok((key.clone(), Self::new(value)?)));
                fields.collect::<Result<_, String>>().map(Self::Fields)
            }
            scalar => Ok(Self::Equals(scalar.clone())),
        }
    }

    fn each(items: &[Value]) -> Result<Vec<Self>, String> {
        items.iter().map(Self::new).collect()
    }

    fn matcher(key: &str, value: &Value) -> Result<Self, String> {
        match (key, value) {
            ("oneOf", Value::Array(choices)) if !choices.is_empty() => Self::each(choices).map(Self::OneOf),
            ("oneOf", _) => Err("`oneOf` needs a list of at least one value".into()),
            ("absent", Value::Bool(absent)) => Ok(Self::Text(Matcher::Absent(*absent))),
            ("absent", _) => Err("`absent` takes true or false".into()),
            ("contains", _) => {
                // This refuses an empty string, which every text contains.
                Matcher::contains(text(value))?;
                Ok(Self::Contains(Self::new(value)?.into()))
            }
            _ => Matcher::matches(&text(value)).map(Self::Text),
        }
    }

    pub(in crate::scenario) fn allows_no_object(&self) -> bool {
        self.judge(None).is_empty()
    }

    /// `None` means that the server knows the kind and has no such object. A Secret's values are never shown.
    pub fn judge(&self, object: Option<&Value>) -> Vec<Mismatch> {
        let mut found = Vec::new();
        self.compare("", object, &mut found);
        if object.is_none() && !found.is_empty() {
            return vec![Mismatch::new("object", "present", "absent")];
        }
        for wrong in &mut found {
            if wrong.key.is_empty() {
                *wrong = Mismatch::new("object", &wrong.expected, "present");
            }
            if object.is_some_and(|object| object.kind() == "Secret") {
                *wrong = Mismatch::new(&wrong.key, "as written", "different (a Secret's values are not shown)");
            }
        }
        found
    }

    fn fits(&self, actual: Option<&Value>) -> bool {
        let mut found = Vec::new();
        self.compare("", actual, &mut found);
        found.is_empty()
    }

    fn compare(&self, path: &str, actual: Option<&Value>, found: &mut Vec<Mismatch>) {
        match (self, actual) {
            (Self::All(shapes), _) => {
                for shape in shapes {
                    shape.compare(path, actual, found);
                }
            }
            (Self::At(path, shape), _) => {
                shape.compare(path, actual.and_then(|object| field::get(object, path)), found)
            }
            (Self::Fields(fields), Some(Value::Object(object))) => {
                for (key, shape) in fields {
                    shape.compare(&format!("{path}.{key}"), object.get(key), found);
                }
            }
            (Self::Items(shapes), Some(Value::Array(items))) if shapes.len() == items.len() => {
                for (index, (shape, item)) in shapes.iter().zip(items).enumerate() {
                    shape.compare(&format!("{path}[{index}]"), Some(item), found);
                }
            }
            (Self::Items(_), Some(Value::Array(items))) => {
                found.push(Mismatch::new(path, self.describe(), format!("a list of {}", items.len())));
            }
            _ if self.leaf_holds(actual) => {}
            _ => {
                let actual = actual.map_or("absent".into(), |actual| shown(&text(actual)));
                found.push(Mismatch::new(path, self.describe(), actual));
            }
        }
    }

    /// Judges a shape that `compare` does not descend into. A value of the wrong type never passes.
    fn leaf_holds(&self, actual: Option<&Value>) -> bool {
        match (self, actual) {
            // A condition's status is the text `True`, which YAML reads as a boolean unless it is quoted.
            (Self::Equals(Value::Bool(flag)), Some(Value::String(word))) => {
                word.eq_ignore_ascii_case(&flag.to_string())
            }
            (Self::Equals(wanted), Some(actual)) => text(wanted) == text(actual),
            (Self::OneOf(choices), _) => choices.iter().any(|choice| choice.fits(actual)),
            (Self::Contains(part), Some(Value::Array(items))) => items.iter().any(|item| part.fits(Some(item))),
            (Self::Contains(part), Some(Value::String(whole))) => {
                matches!(&**part, Self::Equals(part) if whole.contains(&text(part)))
            }
            (Self::Text(matcher), _) => matcher.holds(actual.map(text).as_deref()),
            _ => false,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Equals(value) => shown(&text(value)),
            Self::Fields(fields) => {
                let fields = fields.iter().map(|(key, shape)| format!("{key}: {}", shape.describe())).join(", ");
                format!("{{{fields}}}")
            }
            Self::Items(items) => format!("a list of {}", items.len()),
            Self::OneOf(choices) => choices.iter().map(Self::describe).join(" or "),
            Self::Contains(part) => format!("to contain {}", part.describe()),
            Self::Text(matcher) => matcher.to_string(),
            Self::All(all) => all.iter().map(Self::describe).join(" and "),
            Self::At(path, shape) => format!("{path}: {}", shape.describe()),
        }
    }
}

/// `matches` is also a field of a route's rule. It is the matcher only where its value is a string.
fn is_matcher(key: &str, value: &Value) -> bool {
    ["oneOf", "contains", "absent"].contains(&key) || (key == "matches" && value.is_string())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
