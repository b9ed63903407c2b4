//! `gatelab schema`: the JSON Schema of scenario files.

use super::exit::Exit;
use crate::error::Result;
use crate::scenario;
use crate::terminal::print_document;

pub async fn run() -> Result<Exit> {
    print_document(format_args!("{:#}", scenario::schema()))?;
    Ok(Exit::Held)
}
