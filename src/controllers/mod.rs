//! A folder per kind.
