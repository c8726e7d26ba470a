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
    use proptest::prelude::*;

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

    fn amount() -> impl Strategy<Value = Amount> {
        prop_oneof![(1..400u32).prop_map(Amount::Count), (1..=100u32).prop_map(|it| Amount::Percent(format!("{it}%")))]
    }

    proptest! {
        #![proptest_config(crate::model::seeded(3000))]

        #[test]
        fn any_strategy_rises_to_all_replicas(
            replicas in 1..300u32,
            count in -1..40,
            use_beta: bool,
            batches in prop::collection::vec(amount(), 0..4),
        ) {
            let targets = batch_ends(&OperationStrategy { batches, ..even(count, use_beta) }, replicas);
            prop_assert!(targets[0] >= 1 && targets.is_sorted_by(|a, b| a < b), "{targets:?}");
            prop_assert_eq!(targets.last(), Some(&replicas));
            prop_assert!(!use_beta || targets[0] == 1);
        }

        #[test]
        fn counted_batches_are_of_even_size(replicas in 1..300u32, count in -1..40) {
            let targets = batch_ends(&even(count, false), replicas);
            let sizes: Vec<u32> = [0].iter().chain(&targets).zip(&targets).map(|(a, b)| b - a).collect();
            prop_assert_eq!(sizes.len(), count.max(1).min(replicas as i32) as usize);
            prop_assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1, "{sizes:?}");
        }
    }
}
