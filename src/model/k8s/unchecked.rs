//! The parts of an input that go into no sandbox. `diff` cannot test an edit to one, so it has to notice the edit.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::finding::{Location, ObjectName};
use crate::model::yaml;

#[derive(Clone, Debug)]
pub struct Unchecked {
    /// Such as `the chart web 1.2.0`, a folder or an object.
    pub subject: String,
    pub object: Option<ObjectName>,
    pub at: Location,
    pub why: Why,
    pub cause: String,
    pub remedy: String,
    /// Of all that it is made of. Without one, the file of `at` stands for it.
    pub digest: Option<u64>,
    /// It holds a policy that may be access control, or data that one reads.
    pub is_access_control: bool,
    /// It is known to hold a route or a policy.
    pub has_contents: bool,
    /// Words from which the names of its objects may be made.
    pub names: Vec<String>,
    /// The message of the `not-rendered` warning that names it, among others.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    /// gatelab cannot read it, although whatever deploys it may well.
    Unread,
    /// A chart that does not render with its defaults, and was given no values.
    LacksValues,
    /// It does not build, here or anywhere.
    Broken,
    /// A manifest that is not valid YAML.
    Unparsed,
    /// An object that has an error of its own.
    Refused,
    /// It was read, and is of a kind that a sandbox does not run.
    Skipped,
}

impl Unchecked {
    pub fn skipped(subject: impl ToString, at: Location, cause: impl ToString, content: impl Hash) -> Self {
        let subject = subject.to_string();
        Self {
            digest: Some(digest((&subject, content))),
            subject,
            object: None,
            at,
            why: Why::Skipped,
            cause: cause.to_string(),
            remedy: String::new(),
            is_access_control: false,
            has_contents: false,
            names: Vec::new(),
            warning: None,
        }
    }

    /// It can follow "not tested:".
    pub fn reason(&self) -> String {
        match self.why {
            Why::Skipped | Why::Refused => self.cause.clone(),
            _ => format!("it was not read: {}", self.cause),
        }
    }
}

/// It is only ever compared with another of the same process.
pub fn digest(content: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    hasher.finish()
}

/// The digest of a file's text, without what depends on how it was saved and, if it is YAML, without its comments.
pub fn digest_of_text(text: &str) -> u64 {
    match yaml::values("", text) {
        // A template's directives can read as YAML's comments or mappings.
        Ok(documents) if !text.contains("{{") => digest(documents),
        _ => digest(text.replace('\r', "")),
    }
}
