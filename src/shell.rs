//! Commands that gatelab prints for people to paste.

/// The words as one line, each quoted so that a shell takes it as text.
pub fn line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: Vec<_> = words.into_iter().collect();
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}
