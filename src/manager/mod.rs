//! The controller harness.
