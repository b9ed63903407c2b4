//! One page that needs no other file.

use askama::Template;

use super::document::{Block, Detail, Document, Tone};
use super::map::{self, Map};
use super::text::Text;
use super::view;
use crate::model::outcome::{Access, Report};

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'r> {
    document: Document,
    maps: Vec<Map<'r>>,
    script: &'static str,
    script_hash: String,
}

pub fn render(report: &Report) -> askama::Result<String> {
    let document = view::document(report, Detail::Full, true);
    Page { document, maps: map::maps(report), script: map::SCRIPT, script_hash: map::script_hash() }.render()
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Neutral => "neutral",
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Caution => "caution",
            Self::Broken => "broken",
        }
    }
}
