//! Draws the result tree. `view` decides what a report says, once, and each format only decides how that looks.

mod cards;
mod changes;
mod digest;
mod document;
mod explanation;
mod grid;
mod html;
mod junit;
mod map;
mod markdown;
mod masked;
mod progress;
mod quote;
mod saved;
pub mod serving;
mod since;
mod source;
mod tables;
mod terminal;
mod text;
mod view;

use crate::model::error::{Context, Result};
use crate::model::inert;
pub use masked::Masked;
pub use progress::Progress;
pub use quote::quote_sources;
pub use saved::{merge, parse};
pub use since::changes_since;
pub use terminal::{Screen, WIDEST, summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Junit,
    Markdown,
    Html,
}

impl Format {
    pub fn render(self, Masked(report): &Masked) -> Result<String> {
        let doing = "cannot draw the report";
        Ok(match self {
            Self::Json => inert::json(&serde_json::to_string_pretty(report).or_environment(doing)?) + "\n",
            Self::Junit => inert::markup(&junit::render(report).or_environment(doing)?),
            Self::Markdown => markdown::render(report),
            Self::Html => inert::markup(&html::render(report).or_environment(doing)?),
        })
    }
}
