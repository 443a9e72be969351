//! Whether an object is healthy.
