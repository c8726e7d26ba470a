//! How many members are updated after each batch.

use crate::api::OperationStrategy;

/// Rises strictly, and ends at `replicas`. With no replicas there is one batch, of none.
pub fn batch_ends(strategy: &OperationStrategy, replicas: u32) -> Vec<u32> {
    let beta = u32::from(strategy.use_beta && replicas > 1);
    let mut targets: Vec<u32> = (1..=beta).collect();
    if strategy.batches.is_empty() {
        let rest = u64::from(replicas - beta);
        let count = u64::from(strategy.batch_count.max(1).unsigned_abs()).min(rest).min(MAX_BATCHES);
        targets.extend((1..=count).filter_map(|k| u32::try_from((k * rest).div_ceil(count)).ok()).map(|n| n + beta));
    } else {
        for target in strategy.batches.iter().filter_map(|amount| amount.of(replicas)).map(|it| it.min(replicas)) {
            if target > targets.last().copied().unwrap_or(0) {
                targets.push(target);
            }
        }
    }
    if targets.last() != Some(&replicas) {
        targets.push(replicas);
    }
    targets
}

pub const MAX_BATCHES: u64 = 1000;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Amount;

    fn even(batch_count: i32, use_beta: bool) -> OperationStrategy {
        OperationStrategy { batch_count, use_beta, ..OperationStrategy::default() }
    }

    #[test]
    fn known_splits() {
        assert_eq!(batch_ends(&even(3, false), 10), [4, 7, 10]);
        assert_eq!(batch_ends(&even(2, true), 5), [1, 3, 5]);
        assert_eq!(batch_ends(&even(5, false), 2), [1, 2]);
        assert_eq!(batch_ends(&even(4, false), 5), [2, 3, 4, 5]);
        assert_eq!(batch_ends(&even(0, true), 1), [1]);
        assert_eq!(batch_ends(&even(3, true), 0), [0]);
        let batches = vec![Amount::Count(1), Amount::Percent("25%".into()), Amount::Percent("100%".into())];
        assert_eq!(batch_ends(&OperationStrategy { batches, ..even(0, false) }, 10), [1, 3, 10]);
    }

    #[test]
    fn any_strategy_rises_to_all_replicas() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (replicas, mut strategy) = (random.u32(1..300), even(random.i32(-1..40), random.bool()));
            for _ in 0..random.u32(0..2) * random.u32(1..6) {
                let percent = Amount::Percent(format!("{}%", random.u32(1..=100)));
                strategy.batches.push(if random.bool() { percent } else { Amount::Count(random.u32(1..400)) });
            }
            let targets = batch_ends(&strategy, replicas);
            assert!(targets[0] >= 1 && targets.is_sorted_by(|a, b| a < b), "{strategy:?} {targets:?}");
            assert_eq!(targets.last(), Some(&replicas));
            assert!(!strategy.use_beta || targets[0] == 1);
            if strategy.batches.is_empty() && !strategy.use_beta {
                let sizes: Vec<u32> = [0].iter().chain(&targets).zip(&targets).map(|(a, b)| b - a).collect();
                assert_eq!(sizes.len(), strategy.batch_count.max(1).min(replicas as i32) as usize);
                assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1, "{sizes:?}");
            }
        }
    }
}
