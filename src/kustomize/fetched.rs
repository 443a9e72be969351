//! What one build has fetched. Each URL, and each ref of a repository, is fetched once.

use std::cell::RefCell;
use std::collections::HashMap;

use super::error::{Cause, Result, invalid, unsupported, without_credentials};
use super::layer::Session;
use super::remote::{self, RemoteBase, RemoteLoader};

#[derive(Default)]
pub struct Fetched {
    files: RefCell<HashMap<String, Result<Vec<u8>, String>>>,
    /// The path of each checkout's root, by URL and ref.
    roots: RefCell<HashMap<(String, String), String>>,
}

impl Session<'_> {
    fn loader(&self) -> Result<&dyn RemoteLoader> {
        self.budget.fetch()?;
        let loader = self.options.remote.as_deref();
        loader.ok_or_else(|| invalid("remote bases and URLs are turned off by `--no-remote-bases`"))
    }

    pub fn download(&self, url: &str) -> Result<Vec<u8>> {
        let mut files = self.fetched.files.borrow_mut();
        if !files.contains_key(url) {
            files.insert(url.into(), self.loader()?.file(url, self.options.limits.bytes_read));
        }
        let bytes = files[url].clone().map_err(Cause::Fetch)?;
        self.budget.read(bytes.len())?;
        Ok(bytes)
    }

    /// Returns the path of the repository's root.
    pub fn check_out(&self, base: &RemoteBase) -> Result<String> {
        if !remote::is_http(&base.url) {
            let scheme = if base.url.starts_with("file://") { "`file://`" } else { "SSH" };
            return Err(unsupported(format!("remote bases over {scheme}; use an `https://` URL")));
        }
        let key = (base.url.clone(), base.git_ref.clone());
        if let Some(root) = self.fetched.roots.borrow().get(&key) {
            return Ok(root.clone());
        }
        let checkout = self.loader()?.repository(base).map_err(Cause::Fetch)?;
        let root = self.files.add_checkout(without_credentials(&base.url), checkout);
        self.fetched.roots.borrow_mut().insert(key, root.clone());
        Ok(root)
    }
}
