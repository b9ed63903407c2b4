//! A long list of names in a finding's message.

use std::fmt::Display;

use itertools::Itertools;

/// Names at most `limit`, and counts the rest: `web, api and 4 more`.
pub fn first_few(names: impl IntoIterator<Item = impl Display>, limit: usize) -> String {
    let mut names = names.into_iter().fuse();
    let named = names.by_ref().take(limit).join(", ");
    match names.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_past_the_limit_are_counted() {
        assert_eq!(first_few(["web"], 2), "web");
        assert_eq!(first_few(["web", "api"], 2), "web, api");
        assert_eq!(first_few(["web", "api", "docs"], 2), "web, api and 1 more");
    }
}
