//! Tells a misspelt name from a name that is only similar.

use itertools::Itertools;

/// Whether `typed` is `meant` with one typo. Pairs such as `api-v1` and `api-v2`, `gw-a` and `gw-b`, or `internal` and
/// `external` differ on purpose.
pub fn is_misspelling(typed: &str, meant: &str) -> bool {
    let words = |name: &str| -> Vec<String> { name.to_lowercase().split(['-', '_', '.']).map(Into::into).collect() };
    let digits = |name: &str| -> String { name.chars().filter(char::is_ascii_digit).collect() };
    let ours = words(typed);
    let theirs = words(meant);
    if typed == meant || digits(typed) != digits(meant) {
        return false;
    }
    if ours.concat() == theirs.concat() {
        return true;
    }
    if ours.len() != theirs.len() {
        return false;
    }
    let Ok((a, b)) = ours.iter().zip(&theirs).filter(|(a, b)| a != b).exactly_one() else { return false };
    let has_same_letters = a.chars().sorted().eq(b.chars().sorted());
    match strsim::osa_distance(a, b) {
        1 => a.len().max(b.len()) >= 4 || (a.len() == 3 && has_same_letters),
        2 => a.len() >= 5 && has_same_letters,
        _ => false,
    }
}

/// Whether a near miss may as well be a name of its own, as `authz` is beside `authn`. Such names differ at the start or
/// the end of a word, and not by a doubled or swapped letter.
pub fn may_be_sibling(typed: &str, meant: &str) -> bool {
    let letters = |word: &str| word.chars().dedup().sorted().collect::<String>();
    let ends = |word: &str| (word.chars().next(), word.chars().last());
    let [ours, theirs] = [typed, meant].map(|name| name.split(['-', '_', '.']).collect::<Vec<_>>());
    ours.len() == theirs.len() && ours.iter().zip(theirs).any(|(a, b)| ends(a) != ends(b) && letters(a) != letters(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_start_or_end_may_be_meant() {
        let siblings = [("authz", "authn"), ("oauth-svc", "auth-svc"), ("shop-card", "shop-cart")];
        let slips = [("admni", "admin"), ("shop-apii", "shop-api"), ("paymnts", "payments"), ("myapp", "my-app")];
        assert_eq!(siblings.map(|(typed, meant)| may_be_sibling(typed, meant)), [true; 3]);
        assert_eq!(slips.map(|(typed, meant)| may_be_sibling(typed, meant)), [false; 4]);
    }

    #[test]
    fn a_slip_is_a_misspelling_and_a_sibling_is_not() {
        let slips =
            [("egde", "edge"), ("admni", "admin"), ("shop-apii", "shop-api"), ("myapp", "my-app"), ("wbe", "web")];
        let siblings =
            [("api-v1", "api-v2"), ("gw-a", "gw-b"), ("internal", "external"), ("app", "api"), ("edge", "edge")];
        assert_eq!(slips.map(|(typed, meant)| is_misspelling(typed, meant)), [true; 5]);
        assert_eq!(siblings.map(|(typed, meant)| is_misspelling(typed, meant)), [false; 5]);
    }
}
