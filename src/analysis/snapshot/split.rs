//! The one statistical test of a traffic split, for scenarios and for probes.

use std::ops::RangeInclusive;

/// How many of `size` requests a backend with this `share` of the weight may get. A gateway that splits correctly falls
/// outside that range with a probability of at most `false_alarms`.
pub fn expected_counts(size: usize, share: f64, false_alarms: f64) -> RangeInclusive<usize> {
    if share <= 0.0 {
        return 0..=0;
    }
    if share >= 1.0 {
        return size..=size;
    }
    let lowest = unlikely_below(size, share, false_alarms / 2.0);
    let highest = size - unlikely_below(size, 1.0 - share, false_alarms / 2.0);
    lowest..=highest
}

/// The greatest count below which the binomial distribution has no more than `probability`. It is computed exactly,
/// because a small share's count is far from normally distributed.
fn unlikely_below(size: usize, share: f64, probability: f64) -> usize {
    // The first terms are too small for a float, so each is derived from the one before as a logarithm.
    let mut log_term = size as f64 * (1.0 - share).ln();
    let mut total = 0.0;
    for count in 0..size {
        total += log_term.exp();
        if total > probability {
            return count;
        }
        log_term += ((size - count) as f64 / (count + 1) as f64 * share / (1.0 - share)).ln();
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_leaves_out_only_the_unlikely_tails() {
        // Ten tosses of a coin give no head once in 1,024 tries, and at most one head 11 times.
        assert_eq!(expected_counts(10, 0.5, 2.0 / 1000.0), 1..=9);
        assert_eq!(expected_counts(10, 0.5, 22.1 / 1024.0), 2..=8);
        assert_eq!(expected_counts(10, 0.5, 1.0 / 1000.0), 0..=10);
        assert_eq!((expected_counts(10, 0.0, 0.01), expected_counts(10, 1.0, 0.01)), (0..=0, 10..=10));
    }
}
