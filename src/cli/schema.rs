//! `gatelab schema`: the JSON Schema of scenario files.

use super::exit::Exit;
use super::output::print;
use crate::error::Result;
use crate::scenario;

pub async fn run() -> Result<Exit> {
    print(format_args!("{:#}", scenario::schema()))?;
    Ok(Exit::Held)
}
