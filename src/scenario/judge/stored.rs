//! Judges an object as the API server holds it.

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
        let each = |items: &[Value]| items.iter().map(Self::new).collect::<Result<Vec<_>, _>>();
        // A route's rule has a field called `matches`, which holds a list, or a matcher for that list.
        let is_test = |(key, value): (&String, &Value)| {
            ["oneOf", "contains", "absent"].contains(&key.as_str()) || (key == "matches" && value.is_string())
        };
        match expect {
            Value::Null => Ok(Self::Text(Matcher::Absent(true))),
            Value::Array(items) => each(items).map(Self::Items),
            Value::Object(tests) if !tests.is_empty() && tests.iter().all(is_test) => {
                let test = |(key, value): (&String, &Value)| match (key.as_str(), value) {
                    ("oneOf", Value::Array(choices)) if !choices.is_empty() => each(choices).map(Self::OneOf),
                    ("oneOf", _) => Err("`oneOf` needs a list of at least one value".into()),
                    ("absent", Value::Bool(absent)) => Ok(Self::Text(Matcher::Absent(*absent))),
                    ("absent", _) => Err("`absent` takes true or false".into()),
                    ("contains", _) => {
                        Matcher::contains(text(value)).and(Self::new(value)).map(|part| Self::Contains(part.into()))
                    }
                    _ => Matcher::matches(&text(value)).map(Self::Text),
                };
                tests.iter().map(test).collect::<Result<_, _>>().map(Self::All)
            }
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, value)| Ok((key.clone(), Self::new(value)?)));
                fields.collect::<Result<_, String>>().map(Self::Fields)
            }
            scalar => Ok(Self::Equals(scalar.clone())),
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
        let holds = match (self, actual) {
            (Self::All(all), _) => return all.iter().for_each(|shape| shape.compare(path, actual, found)),
            (Self::At(path, shape), _) => {
                return shape.compare(path, actual.and_then(|object| field::get(object, path)), found);
            }
            (Self::Fields(fields), Some(Value::Object(object))) => {
                return fields
                    .iter()
                    .for_each(|(key, shape)| shape.compare(&format!("{path}.{key}"), object.get(key), found));
            }
            (Self::Items(shapes), Some(Value::Array(items))) if shapes.len() == items.len() => {
                let pairs = shapes.iter().zip(items).enumerate();
                return pairs
                    .for_each(|(index, (shape, item))| shape.compare(&format!("{path}[{index}]"), Some(item), found));
            }
            (Self::Items(_), Some(Value::Array(items))) => {
                return found.push(Mismatch::new(path, self.describe(), format!("a list of {}", items.len())));
            }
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
        };
        if !holds {
            found.push(Mismatch::new(
                path,
                self.describe(),
                actual.map_or("absent".into(), |actual| shown(&text(actual))),
            ));
        }
    }

    fn describe(&self) -> String {
        let list = |all: &[Self], word| all.iter().map(Self::describe).collect::<Vec<_>>().join(word);
        match self {
            Self::Equals(value) => shown(&text(value)),
            Self::Fields(fields) => {
                let fields: Vec<String> =
                    fields.iter().map(|(key, shape)| format!("{key}: {}", shape.describe())).collect();
                format!("{{{}}}", fields.join(", "))
            }
            Self::Items(items) => format!("a list of {}", items.len()),
            Self::OneOf(choices) => list(choices, " or "),
            Self::Contains(part) => format!("to contain {}", part.describe()),
            Self::Text(matcher) => matcher.to_string(),
            Self::All(all) => list(all, " and "),
            Self::At(path, shape) => format!("{path}: {}", shape.describe()),
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
