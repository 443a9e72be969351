//! Plan, apply, prune, destroy.
