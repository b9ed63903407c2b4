//! A parsed document with its positions. An alias shares its anchor's nodes, so a clone is cheap.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::Value;

use super::scalar;

#[derive(Clone)]
pub struct Node {
    pub line: u32,
    pub column: u32,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    /// An unquoted scalar, whose type depends on how it is spelt.
    Plain(Arc<str>),
    Text(Arc<str>),
    List(Arc<[Node]>),
    /// The keys are distinct scalars.
    Map(Arc<[(Node, Node)]>),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// The line and column, from 1.
    pub place: Option<(u32, u32)>,
    pub message: String,
}

impl Node {
    pub fn empty() -> Self {
        Self { line: 1, column: 1, content: Content::Plain("".into()) }
    }

    pub fn problem(&self, message: impl Display) -> Problem {
        Problem { place: Some((self.line, self.column)), message: message.to_string() }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) | Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Plain(text) if scalar::is_null(text))
    }

    pub fn to_value(&self) -> Value {
        let key = |node: &Node| match node.to_value() {
            Value::String(text) => text,
            other => other.to_string(),
        };
        match &self.content {
            Content::Plain(text) => scalar::resolve(text).unwrap_or_else(|| Value::from(&**text)),
            Content::Text(text) => Value::from(&**text),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(entries) => entries.iter().map(|(name, value)| (key(name), value.to_value())).collect(),
        }
    }

    /// Follows a path. Returns the last key or list item that it reached, and its value if the whole path exists.
    pub fn find(&self, path: &str) -> (&Self, Option<&Self>) {
        let mut mark = self;
        let mut node = self;
        let mut rest = path;
        while !rest.is_empty() {
            let Some(next) = node.step(rest.strip_prefix('.').unwrap_or(rest)) else { return (mark, None) };
            (mark, node, rest) = next;
        }
        (mark, Some(node))
    }

    fn step<'p>(&self, path: &'p str) -> Option<(&Self, &Self, &'p str)> {
        match &self.content {
            Content::List(items) => {
                let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
                let item = items.get(index.parse::<usize>().ok()?)?;
                Some((item, item, rest))
            }
            // A key may hold dots, as an annotation's does, so the longest that fits is taken.
            Content::Map(entries) => entries
                .iter()
                .filter_map(|(key, value)| Some((key, value, path.strip_prefix(key.text()?)?)))
                .filter(|(_, _, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, _, rest)| rest.len()),
            _ => None,
        }
    }
}
