//! Standard output and standard error. All that gatelab prints passes through here, where Secrets' values are masked
//! and users' text is made inert.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;

use crate::model::error::{Context, Result};
use crate::model::{inert, secrets};

/// The live lines on standard error, such as spinners and the progress of downloads.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}

/// Writes text for people to standard output.
pub fn print(text: impl Display) -> Result<()> {
    print_document(plain(text))
}

/// As `print`, for output without an end, which has to stop when its pipe is closed.
pub fn print_or_fail(text: impl Display) -> io::Result<()> {
    write_document(&plain(text))
}

/// Writes a file's content to standard output as it is, ending with a line break. Masking or escaping it here could
/// break its syntax, so it has to come from `secrets::mask_document` and `inert`, or hold nothing of the user's.
/// A closed pipe, as after `head`, is not an error.
pub fn print_document(text: impl Display) -> Result<()> {
    let mut text = text.to_string();
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    match write_document(&text) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.or_environment("cannot write to standard output"),
    }
}

/// As `print_document`, for a caller that has to know whether all of it arrived.
pub fn write_document(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

/// Writes a line for people to standard error, if that is still open.
pub fn tell(text: impl Display) {
    tell_drawn(&format!("{}\n", plain(text)));
}

/// Writes to standard error what `report` has drawn. Its colors stay, as its control characters are gatelab's own.
pub fn tell_drawn(text: &str) {
    // With standard error closed, there is nobody left to tell.
    bars().suspend(|| drop(io::stderr().write_all(drawn(text).as_bytes())));
}

/// As `tell_drawn`, for standard output.
pub fn print_drawn(text: &str) -> io::Result<()> {
    write_document(&drawn(text))
}

fn plain(text: impl Display) -> String {
    inert::without_commands(&inert::printable(&secrets::mask(&text.to_string())))
}

/// The result tree was masked before it was drawn, so short values that are left are part of a file's name.
fn drawn(text: &str) -> String {
    inert::without_commands(&secrets::mask_long(text))
}

/// Where the lines of `-v` go. Each write is one whole event.
pub struct Log;

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        tell_drawn(&secrets::mask(&String::from_utf8_lossy(event)));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
