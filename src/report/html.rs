//! One page that needs no script and no other file.

use askama::Template;

use super::document::{Block, Detail, Document, Tone};
use super::view;
use crate::outcome::Report;

#[derive(Template)]
#[template(path = "report.html")]
struct Page {
    document: Document,
}

pub fn render(report: &Report) -> askama::Result<String> {
    let mut document = view::document(report, Detail::Full);
    // A page is read from the top, so what failed comes before the long tables.
    for section in &mut document.sections {
        section.blocks.sort_by_key(|block| !block.is_grave());
    }
    Page { document }.render()
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Neutral => "neutral",
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Caution => "caution",
            Self::Broken => "broken",
        }
    }
}
