//! From a file tree to the objects to apply.
