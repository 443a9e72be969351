//! Kubernetes objects and the files that hold them. Touches neither network nor cluster.

mod files;
mod id;
mod object;
pub mod yaml;

pub use files::{ContentHash, EntryKind, FileTree, MemoryTree, check_file_size};
pub use id::{InvalidInventoryId, ObjectId, split_api_version};
pub use object::{IncompleteObject, Object, ShortHash, short_hash};
