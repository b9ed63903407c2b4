//! Reads YAML and JSON as kubectl does, within stated limits.
//!
//! Errors give a place and a cause, and never a piece of the source, since that could be a Secret's data.

mod node;
mod parse;
mod scalar;
#[cfg(test)]
mod tests;
mod typed;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::error::{Context, Error, Result};
use crate::model::finding::Location;
use crate::model::{inert, paths};
use node::{Node, Problem};
use parse::Duplicates;

const MAX_BYTES: usize = 16 << 20;

/// How a file begins that git-crypt has locked.
pub const GIT_CRYPT: &str = "\0GITCRYPT\0";

/// One document of a file, and where its parts stand.
#[derive(Clone)]
pub struct Document {
    pub value: Value,
    pub location: Location,
    node: Node,
}

impl Document {
    fn new(file: &str, node: Node) -> Self {
        Self { value: node.to_value(), location: Location::new(file, node.line), node }
    }

    /// The line of a field such as `spec.rules[0].retry`, or of the nearest part of that path that exists.
    pub fn locate(&self, path: &str) -> Location {
        Location::new(self.location.file.clone(), self.node.find(path).0.line)
    }

    /// A part of the document, such as `items[3]`, as a document of its own.
    pub fn part(&self, path: &str) -> Option<Self> {
        self.node.find(path).1.map(|node| Self::new(&self.location.file, node.clone()))
    }

    /// An input error that points at a field.
    pub fn error(&self, path: &str, message: impl std::fmt::Display) -> Error {
        self.node.find(path).0.problem(message).in_file(&self.location.file)
    }

    /// Scalars reach `String` fields as they were typed, so that the version `1.30` keeps its zero.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        typed::deserialize(&self.node).map_err(|problem| problem.in_file(&self.location.file))
    }
}

/// A document may be a Secret, so only its place is shown.
impl std::fmt::Debug for Document {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Document({})", self.location)
    }
}

/// Whether it ends as a YAML or JSON file's does.
pub fn is_file_name(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
}

/// Reads a file, unless a link in a repository leads its path outside.
pub fn read(path: &Path) -> Result<String> {
    paths::refuse_outward_links(path)?;
    read_trusted(path)
}

/// Reads a file whose place no repository chose, wherever its links lead.
pub fn read_trusted(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    read_from(&name, File::open(path).or_input(format_args!("cannot read {name}"))?)
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn read_from(name: &str, source: impl Read) -> Result<String> {
    read_up_to(name, source, MAX_BYTES)
}

/// As `read_from`, for a text that may be larger than a file of YAML.
pub fn read_up_to(name: &str, source: impl Read, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).or_input(format_args!("cannot read {name}"))?;
    check_size(name, bytes.len(), limit)?;
    if bytes.starts_with(GIT_CRYPT.as_bytes()) {
        return Err(Error::input(format!("{name} is encrypted by git-crypt")).help("run `git-crypt unlock`"));
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count() + 1;
        return Err(Error::input(format!("{name}:{line}: not valid {}", encoding.name())).help("save it as UTF-8"));
    }
    if text.contains('\0') {
        let error = Error::input(format!("{name} holds NUL bytes, as UTF-16 does, and has no byte order mark"));
        return Err(error.help("save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// What can be made out of a file that may be too large, or no text. It shows what the file may hold and whether it has
/// changed, and must never be taken for its content. The caller has checked where the path leads.
pub fn glimpse(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = File::open(path.is_file().then_some(path)?).ok()?;
    file.take(4 * MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
    // Every byte is a character of this encoding, so none is lost.
    Some(encoding_rs::WINDOWS_1252.decode(&bytes).0.into_owned())
}

fn check_size(name: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::input(format!("{name} is larger than the limit of {} MiB", limit >> 20)));
    }
    Ok(())
}

fn each_node(file: &str, text: &str, duplicates: Duplicates, mut take: impl FnMut(Node)) -> Result<()> {
    check_size(file, text.len(), MAX_BYTES)?;
    parse::stream(text, duplicates, &mut take).map_err(|problem| problem.in_file(file))
}

/// The documents of a file in one of gatelab's own formats, where a repeated key is an error.
pub fn strict_documents(file: &str, text: &str) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    each_node(file, text, Duplicates::Refuse, |node| documents.push(Document::new(file, node)))?;
    Ok(documents)
}

/// The first key that a mapping has twice, with the line of its second use.
pub fn first_repeated_key(text: &str) -> Option<(String, u32)> {
    let message = each_node("", text, Duplicates::Refuse, drop).err()?.message;
    let key = message.split_once("duplicate key `")?.1.rsplit_once('`')?.0;
    Some((key.into(), message.split(':').nth(1)?.parse().ok()?))
}

/// One typed document. An empty file reads as an empty mapping.
pub fn from_str<T: DeserializeOwned>(file: &str, text: &str) -> Result<T> {
    match strict_documents(file, text)?.as_slice() {
        [] => Document::new(file, Node::empty()).parse(),
        [document] => document.parse(),
        [_, second, ..] => Err(second.error("", "expected one document, but here is a second")),
    }
}

/// The documents of a manifest that are not empty.
pub fn documents(file: &str, text: &str) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    each_node(file, text, Duplicates::KeepObjects, |node| documents.push(Document::new(file, node)))?;
    Ok(documents)
}

/// As `documents`, without the memory that positions take.
pub fn values(file: &str, text: &str) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    each_node(file, text, Duplicates::LastWins, |node| values.push(node.to_value()))?;
    Ok(values)
}

pub fn to_string(value: &impl Serialize) -> String {
    serde_saphyr::to_string(value).expect("gatelab's data has only string keys")
}

/// A document that reads back as `value`, and that a terminal or a CI system can be shown as it is. One that needs
/// escapes for that is written as JSON, which is YAML too.
pub fn to_inert_string(value: &Value) -> String {
    let text = to_string(value);
    if inert::is_inert(&text) { text } else { inert::json(&format!("{value:#}\n")) }
}

/// Says which of `known` was probably meant, or lists them all.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let likeness = |name: &&str| strsim::jaro_winkler(&typed, &name.to_lowercase());
    match known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".into(),
        Some(nearest) if likeness(&nearest) >= 0.8 => format!("did you mean `{nearest}`?"),
        Some(nearest) if known.len() > 24 => format!("the nearest is `{nearest}`"),
        Some(_) => format!("expected one of {}", known.join(", ")),
    }
}

impl Problem {
    fn in_file(self, file: &str) -> Error {
        let (line, column) = self.place.unwrap_or((1, 1));
        Error::input(format!("{file}:{line}:{column}: {}", self.message).replace('\n', r"\n"))
    }
}
