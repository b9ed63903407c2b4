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
    Page { document: view::document(report, Detail::Full, true) }.render()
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
