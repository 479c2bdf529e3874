//! Draws from the thread's generator, which the schedule seeds and the services share.

use std::time::Duration;

pub(crate) fn chance(probability: f64) -> bool {
    fastrand::f64() < probability
}

pub(crate) fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub(crate) fn millis(least: u64, most: u64) -> Duration {
    Duration::from_millis(fastrand::u64(least..=most))
}

pub(crate) fn seconds(least: u64, most: u64) -> Duration {
    millis(least * 1000, most * 1000)
}

/// About half of them, and at least one. What is always mixed with everything else seldom gets
/// to happen often, or undisturbed.
pub(crate) fn some_of<T: Copy>(all: &[T]) -> Vec<T> {
    let mut some = Vec::from_iter(all.iter().copied().filter(|_| fastrand::bool()));
    if some.is_empty() {
        some.push(one_of(all));
    }
    some
}
