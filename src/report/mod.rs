//! Draws the result tree. `view` decides what a report says, once, and each format only decides how that looks.

mod cards;
mod changes;
mod document;
mod explanation;
mod grid;
mod html;
mod junit;
mod map;
mod markdown;
mod progress;
mod saved;
mod since;
mod source;
mod tables;
mod terminal;
mod text;
mod view;

use crate::error::{Context, Result};
use crate::outcome::Report;
pub use progress::Progress;
pub use saved::{merge, parse};
pub use since::changes_since;
pub use source::quote_sources;
pub use terminal::{Screen, WIDEST, summary};
pub use text::{printable, without_commands};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Junit,
    Markdown,
    Html,
}

impl Format {
    pub fn render(self, report: &Report) -> Result<String> {
        let doing = "cannot draw the report";
        match self {
            Self::Json => Ok(serde_json::to_string_pretty(report).or_environment(doing)? + "\n"),
            Self::Junit => junit::render(report).or_environment(doing),
            Self::Markdown => Ok(markdown::render(report)),
            Self::Html => html::render(report).or_environment(doing),
        }
    }
}
