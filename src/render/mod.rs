//! From a file tree to the objects to apply.
//!
//! A render settles the root kustomization, builds it, then decrypts, substitutes, labels and
//! normalises each object.
//! [`Renderer`] skips all of that when the files that the last render looked at are unchanged.

mod as_written;
mod builtin_types;
mod decrypt;
mod error;
mod inputs;
mod lenient;
mod normalise;
mod objects;
mod pipeline;
mod renderer;
mod request;
mod root;
mod secrets;
mod substitute;
#[cfg(test)]
mod tests;

pub use as_written::Origins;
pub use builtin_types::is_built_in;
pub use error::{Error, Problem};
pub use pipeline::Rendered;
pub use renderer::Renderer;
pub use request::Request;
pub use root::resolve;
pub use substitute::Variables;
