//! `gatelab schema`: the JSON Schema of scenario files.

use super::exit::Exit;
use crate::model::error::Result;
use crate::model::terminal::print_document;
use crate::scenario;

pub async fn run() -> Result<Exit> {
    print_document(format_args!("{:#}", scenario::schema()))?;
    Ok(Exit::Success)
}
