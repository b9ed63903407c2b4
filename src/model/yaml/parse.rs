//! Builds nodes from the parser's events: anchors, merge keys and limits.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{self, Event, Marker, Parser, ScalarStyle};

use super::MAX_BYTES;
use super::node::{Content, Node, Problem};

const MAX_DEPTH: usize = 100;
/// Counted with aliases expanded, as is `MAX_BYTES`.
const MAX_NODES: usize = 1_500_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Duplicates {
    LastWins,
    /// As `LastWins`, unless a whole object or its `spec` would be lost.
    KeepObjects,
    Refuse,
}

/// What something amounts to once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// A list or mapping whose end is still to come.
struct Open {
    start: (u32, u32),
    anchor: usize,
    children: Vec<Node>,
    size: Size,
}

struct Builder<'a> {
    duplicates: Duplicates,
    take: &'a mut dyn FnMut(Node),
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Size)>,
    total: Size,
    lines_before: usize,
}

/// Hands over each document that is not empty.
pub fn stream(text: &str, duplicates: Duplicates, take: &mut dyn FnMut(Node)) -> Result<(), Problem> {
    let text = text.trim_start_matches('\u{feff}');
    let mut builder = Builder {
        duplicates,
        take,
        open: Vec::new(),
        anchors: HashMap::new(),
        total: Size::default(),
        lines_before: 0,
    };
    for piece in json_objects(text).unwrap_or_else(|| vec![text]) {
        builder.parse(piece)?;
        builder.lines_before += piece.matches('\n').count();
    }
    Ok(())
}

/// kubectl also takes JSON objects one after another, as `jq` prints them, which is not YAML.
fn json_objects(text: &str) -> Option<Vec<&str>> {
    text.trim_start().strip_prefix('{')?;
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut pieces = Vec::new();
    let mut start = 0;
    while let Some(object) = stream.next() {
        object.ok()?;
        pieces.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    Some(pieces)
}

impl Builder<'_> {
    fn place(&self, marker: &Marker) -> (u32, u32) {
        ((self.lines_before + marker.line()) as u32, marker.col() as u32 + 1)
    }

    fn parse(&mut self, text: &str) -> Result<(), Problem> {
        let options = granit_parser::options! { emit_comments: false, block_scalar_indent_at_least_one: true };
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.map_err(|error| {
                let message = match error.kind() {
                    granit_parser::ErrorKind::RecursionLimitExceeded => too_deep(),
                    kind => format!("not valid YAML: {kind}{}", hint(text, error.marker().line())),
                };
                Problem { place: Some(self.place(error.marker())), message }
            })?;
            let start = self.place(&span.start);
            self.event(event, start).map_err(|problem| Problem { place: problem.place.or(Some(start)), ..problem })?;
        }
        Ok(())
    }

    fn event(&mut self, event: Event<'_>, (line, column): (u32, u32)) -> Result<(), Problem> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let binary = tag.as_ref().is_some_and(|tag| tag.suffix() == "binary");
                let value = if binary { decode(&value)?.into() } else { value };
                let typed = match tag {
                    Some(tag) => matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
                    None => matches!(style, ScalarStyle::Plain { .. }),
                };
                let size = Size { nodes: 1, bytes: value.len(), depth: 0 };
                self.count(size)?;
                let content = if typed { Content::Plain(value.into()) } else { Content::Text(value.into()) };
                self.add(Node { line, column, content }, size, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).cloned();
                let (node, size) =
                    anchored.ok_or_else(|| refuse("an alias refers to the anchor that contains it".into()))?;
                self.count(size)?;
                self.add(Node { line, column, ..node }, size, 0);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let size = Size { nodes: 1, bytes: 0, depth: 1 };
                self.count(size)?;
                self.open.push(Open { start: (line, column), anchor: anchor_id, children: Vec::new(), size });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { start: (line, column), anchor, children, size }) = self.open.pop() else {
                    return Ok(());
                };
                let content = match event {
                    Event::SequenceEnd { .. } => Content::List(children.into()),
                    _ if self.duplicates == Duplicates::KeepObjects => {
                        refuse_joined_objects(&children, self.open.is_empty())?;
                        Content::Map(entries(&children, Duplicates::LastWins)?)
                    }
                    _ => Content::Map(entries(&children, self.duplicates)?),
                };
                self.add(Node { line, column, content }, size, anchor);
            }
            Event::DocumentEnd { .. } => self.anchors = HashMap::new(),
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, size: Size) -> Result<(), Problem> {
        self.total.nodes += size.nodes;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth > MAX_DEPTH {
            Err(refuse(too_deep()))
        } else if self.total.nodes > MAX_NODES {
            Err(refuse(format!("more than the limit of {MAX_NODES} keys and values, with aliases expanded")))
        } else if self.total.bytes > MAX_BYTES {
            Err(refuse(format!("larger than the limit of {} MiB, with aliases expanded", MAX_BYTES >> 20)))
        } else {
            Ok(())
        }
    }

    fn add(&mut self, node: Node, size: Size, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.children.push(node);
                parent.size.nodes += size.nodes;
                parent.size.bytes += size.bytes;
                parent.size.depth = parent.size.depth.max(size.depth + 1);
            }
            None if node.is_null() => {}
            None => (self.take)(node),
        }
    }
}

/// Causes that are hard to see. The parser often notices them only on the next line.
fn hint(text: &str, line: usize) -> &'static str {
    let near = |sign: &str| text.lines().take(line).skip(line.saturating_sub(2)).any(|line| line.contains(sign));
    let hints = [
        ("\u{a0}", "; there is a no-break space on this line or the one above"),
        ("{{", "; is this a template, not yet rendered?"),
        ("```", "; remove the Markdown fence"),
    ];
    hints.into_iter().find(|(sign, _)| near(sign)).map_or("", |(_, hint)| hint)
}

fn decode(text: &str) -> Result<String, Problem> {
    let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).map_err(|_| refuse("!!binary is not base64".into()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn refuse(message: String) -> Problem {
    Problem { place: None, message }
}

fn too_deep() -> String {
    format!("nested deeper than the limit of {MAX_DEPTH} levels")
}

/// Two objects with no `---` or `-` between them read as one, and kubectl silently drops the first.
fn refuse_joined_objects(children: &[Node], is_document: bool) -> Result<(), Problem> {
    let keys = |name: &'static str| children.iter().step_by(2).filter(move |key| key.text() == Some(name));
    let repeated = |name| Some((name, keys(name).next()?, keys(name).nth(1)?));
    let mut found = repeated("metadata").and(repeated("kind"));
    if found.is_none() && is_document && keys("kind").next().is_some() {
        found = repeated("spec");
    }
    let Some((name, first, second)) = found else { return Ok(()) };
    let separator = if is_document { "---" } else { "-" };
    Err(second.problem(format_args!(
        "the key `{name}` repeats that of line {}, so the earlier value would be lost; is a `{separator}` missing?",
        first.line,
    )))
}

struct Entry<'n> {
    key: &'n Node,
    value: &'n Node,
    /// It came from a `<<` merge key, and was not written in the mapping itself.
    is_merged: bool,
}

/// Pairs keys with values, and expands `<<`.
fn entries(children: &[Node], duplicates: Duplicates) -> Result<Arc<[(Node, Node)]>, Problem> {
    let mut entries: IndexMap<&str, Entry<'_>> = IndexMap::with_capacity(children.len() / 2);
    for [key, value] in children.as_chunks().0 {
        let name =
            key.text().ok_or_else(|| key.problem("a key must be text; is this a template, not yet rendered?"))?;
        if name == "<<" && matches!(key.content, Content::Plain(_)) {
            for (key, value) in merged(value)? {
                let name = key.text().unwrap_or_default();
                // kubectl lets a merge replace the keys above it, although YAML says otherwise.
                if duplicates == Duplicates::LastWins || entries.get(name).is_none_or(|entry| entry.is_merged) {
                    entries.insert(name, Entry { key, value, is_merged: true });
                }
            }
        } else if let Some(first) = entries.insert(name, Entry { key, value, is_merged: false })
            && !first.is_merged
            && duplicates == Duplicates::Refuse
        {
            return Err(key.problem(format_args!("duplicate key `{name}`, first set on line {}", first.key.line)));
        }
    }
    Ok(entries.into_values().map(|entry| (entry.key.clone(), entry.value.clone())).collect())
}

/// The entries that `<<` brings in, the weakest first.
fn merged(value: &Node) -> Result<Vec<&(Node, Node)>, Problem> {
    let sources = match &value.content {
        Content::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    let mut all = Vec::new();
    for source in sources.iter().rev() {
        let Content::Map(entries) = &source.content else {
            return Err(source.problem("`<<` takes a mapping or a list of mappings"));
        };
        all.extend(entries.iter());
    }
    Ok(all)
}
