//! `status.history`: the last few distinct outcomes.

use crate::api::kustomization::Snapshot;

const LENGTH: usize = 5;

/// A run with the build and outcome of an earlier one is counted there, and moves it to the front.
pub fn record(history: &mut Vec<Snapshot>, mut run: Snapshot) {
    let is_repeat =
        |old: &Snapshot| old.digest == run.digest && old.last_reconciled_status == run.last_reconciled_status;
    if let Some(earlier) = history.iter().position(is_repeat).map(|index| history.remove(index)) {
        run.first_reconciled = earlier.first_reconciled;
        run.total_reconciliations = earlier.total_reconciliations.saturating_add(1);
    }
    history.insert(0, run);
    history.truncate(LENGTH);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_five_distinct_outcomes_newest_first() {
        let mut history = Vec::new();
        for digest in ["a", "b", "c", "d", "e", "f", "c"] {
            record(
                &mut history,
                Snapshot { digest: digest.into(), total_reconciliations: 1, ..Snapshot::default() },
            );
        }
        let kept: Vec<_> = history.iter().map(|run| (&*run.digest, run.total_reconciliations)).collect();
        assert_eq!(kept, [("c", 2), ("f", 1), ("e", 1), ("d", 1), ("b", 1)]);
    }
}
