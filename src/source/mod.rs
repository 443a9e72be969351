//! Artifacts and Git.
