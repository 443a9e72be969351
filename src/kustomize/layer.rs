//! One kustomization within a build, and what it may read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::budget::Budget;
use super::decode::{Mode, decode};
use super::documents::Documents;
use super::error::{Locate, Result, invalid};
use super::files::{self, Files};
use super::object::{Object, Source};
use super::schema::Schemas;
use super::spec::Kustomization;
use super::{KUSTOMIZATION_FILE_NAMES, LoadRestrictor, Options};
use crate::manifest::EntryKind;
use crate::manifest::yaml::{self, Dialect, Node};

/// What the layers of one build share.
pub struct Session<'a> {
    pub files: Files<'a>,
    pub options: &'a Options,
    pub budget: Budget,
    pub schemas: RefCell<Schemas>,
    documents: RefCell<HashMap<String, Arc<Documents>>>,
    kustomizations: RefCell<HashMap<String, Rc<KustomizationFile>>>,
}

pub struct KustomizationFile {
    pub name: &'static str,
    /// For messages.
    pub shown: String,
    pub spec: Kustomization,
    bytes: usize,
}

impl<'a> Session<'a> {
    pub fn new(files: Files<'a>, options: &'a Options) -> Self {
        let schemas = RefCell::new(Schemas::new(options.openapi_extends_builtin));
        let (documents, kustomizations) = Default::default();
        Self { files, options, budget: Budget::new(options.limits), schemas, documents, kustomizations }
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        let bytes = self.files.tree.read(path).map_err(|error| invalid(error.to_string()))?;
        self.budget.read(bytes.len())?;
        Ok(bytes)
    }

    fn documents(&self, path: &str) -> Result<Arc<Documents>> {
        let limits = self.options.limits.yaml;
        let mut known = self.documents.borrow().get(path).cloned();
        let mut shared = None;
        if let (None, Some(cache)) = (&known, &self.options.cache) {
            let hash = self.files.tree.content_hash(path).map_err(|error| invalid(error.to_string()))?;
            known = cache.get(&(hash, limits));
            shared = Some((cache, hash));
        }
        if let Some(documents) = known {
            self.budget.read(documents.bytes)?;
            return Ok(documents);
        }
        let documents = Arc::new(Documents::parse(&self.read(path)?, limits)?);
        if let Some((cache, hash)) = shared {
            cache.insert((hash, limits), &documents);
        }
        self.documents.borrow_mut().insert(path.into(), documents.clone());
        Ok(documents)
    }

    /// The first document of `text`, as YAML 1.1.
    pub fn parse_settings(&self, text: &[u8]) -> Result<Value> {
        Ok(yaml::parse_first(text, Dialect::Yaml11, self.options.limits.yaml)?.to_value(Dialect::Yaml11)?)
    }

    /// Text that starts with `opener` must be JSON.
    pub fn parse_json_or_yaml(&self, text: &[u8], opener: u8) -> Result<Value> {
        if text.first() == Some(&opener) {
            return serde_json::from_slice(text).map_err(|error| invalid(format!("invalid JSON: {error}")));
        }
        self.parse_settings(text)
    }

    fn kustomization(&self, dir: &str) -> Result<Rc<KustomizationFile>> {
        if let Some(file) = self.kustomizations.borrow().get(dir) {
            self.budget.read(file.bytes)?;
            return Ok(file.clone());
        }
        let given = self.options.root_kustomization.as_ref().filter(|_| dir == self.files.top);
        let exists = |name: &&str| self.files.tree.kind(&files::join(dir, name)) == Some(EntryKind::File);
        let names: Vec<_> = KUSTOMIZATION_FILE_NAMES.into_iter().filter(exists).collect();
        let name = match names[..] {
            [name] => name,
            [] if given.is_some() => KUSTOMIZATION_FILE_NAMES[0],
            [] => return Err(invalid(format!("{} has no kustomization.yaml", self.files.show(dir)))),
            _ => return Err(invalid(format!("{} has both {}", self.files.show(dir), names.join(" and ")))),
        };
        let shown = self.files.show(&files::join(dir, name));
        let text = match given {
            Some(text) => text.clone(),
            None => self.locate_file(dir, name).and_then(|path| self.read(&path)).at(|| &shown)?,
        };
        let spec =
            self.parse_settings(&text).and_then(|value| Kustomization::from_value(&value)).at(|| &shown)?;
        let file = Rc::new(KustomizationFile { name, shown, spec, bytes: text.len() });
        self.kustomizations.borrow_mut().insert(dir.into(), file.clone());
        Ok(file)
    }

    fn locate_file(&self, dir: &str, reference: &str) -> Result<String> {
        match self.files.locate(dir, reference)? {
            (path, EntryKind::File) => self.check_restrictor(dir, &path).map(|()| path),
            (_, EntryKind::Directory) => Err(invalid("expected a file, found a directory")),
        }
    }

    fn check_restrictor(&self, dir: &str, path: &str) -> Result<()> {
        if self.options.load_restrictor == LoadRestrictor::RootOnly && !files::is_within(path, dir) {
            return Err(invalid(
                "the file is outside the kustomization's directory; `--load-restrictor LoadRestrictionsNone` allows that",
            ));
        }
        Ok(())
    }
}

pub struct Layer<'a> {
    pub session: &'a Session<'a>,
    pub dir: String,
    pub file: Rc<KustomizationFile>,
    /// The way here from the top, as the kustomizations spell it.
    pub route: String,
    /// The top kustomization, whose `buildMetadata` is the only one that counts.
    pub top: Rc<KustomizationFile>,
    parent: Option<&'a Layer<'a>>,
    depth: usize,
}

impl<'a> Layer<'a> {
    pub fn top(session: &'a Session<'a>) -> Result<Self> {
        let dir = session.files.top.clone();
        let file = session.kustomization(&dir)?;
        Ok(Self { session, dir, top: file.clone(), file, route: String::new(), parent: None, depth: 1 })
    }

    /// The kustomization in `dir`, which this one calls `reference`.
    pub fn enter(&'a self, reference: &str, dir: String) -> Result<Self> {
        if reference.starts_with('/') {
            return Err(invalid("a directory must be given by a relative path")).at(|| reference);
        }
        let mut chain = std::iter::successors(Some(self), |layer| layer.parent);
        if let Some(layer) = chain.find(|layer| files::is_within(&layer.dir, &dir)) {
            return Err(invalid(format!("this is a cycle: the directory contains {}", layer.file.shown)))
                .at(|| reference);
        }
        let (session, depth) = (self.session, self.depth + 1);
        session.budget.visit_kustomization(depth)?;
        let (file, route) = (session.kustomization(&dir)?, files::join(&self.route, reference));
        Ok(Self { session, dir, file, route, top: self.top.clone(), parent: Some(self), depth })
    }

    pub fn budget(&self) -> &Budget {
        &self.session.budget
    }

    pub fn read(&self, reference: &str) -> Result<Vec<u8>> {
        let path = self.session.locate_file(&self.dir, reference);
        path.and_then(|path| self.session.read(&path)).at(|| files::describe(reference))
    }

    pub fn read_value(&self, reference: &str) -> Result<Value> {
        self.session.parse_settings(&self.read(reference)?).at(|| reference)
    }

    pub fn read_settings<T: DeserializeOwned>(&self, reference: &str, mode: Mode) -> Result<T> {
        decode(&self.read_value(reference)?, mode).at(|| reference)
    }

    pub fn objects_in_file(&self, reference: &str) -> Result<Vec<Object>> {
        self.objects_at(&self.session.locate_file(&self.dir, reference)?)
    }

    /// `path` is a path of the tree.
    pub fn objects_at(&self, path: &str) -> Result<Vec<Object>> {
        self.session.check_restrictor(&self.dir, path)?;
        self.objects_of(&*self.session.documents(path)?, Some(&self.session.files.show(path)))
    }

    pub fn objects_in_text(&self, text: &[u8]) -> Result<Vec<Object>> {
        self.objects_of(&Documents::parse(text, self.session.options.limits.yaml)?, None)
    }

    /// For an entry that is either YAML or a path; `None` if it is a path.
    pub fn inline_objects(&self, entry: &str) -> Result<Option<Vec<Object>>> {
        match self.objects_in_text(entry.as_bytes()) {
            Err(error) if entry.contains('\n') => Err(error),
            objects => Ok(objects.ok()),
        }
    }

    fn objects_of(&self, documents: &Documents, path: Option<&str>) -> Result<Vec<Object>> {
        let file = yaml::Text::from(path.unwrap_or(&self.file.shown));
        let object = |document: &yaml::Document| {
            let line = path.map_or(0, |_| document.line);
            let source =
                Source { file: file.clone(), line, has_schema_comment: documents.has_schema_comment };
            self.session.schemas.borrow_mut().new_object(document.root.clone(), source)
        };
        documents.objects.iter().map(object).collect()
    }

    pub fn generated_object(&self, node: Node) -> Result<Object> {
        self.budget().load_objects(1)?;
        let source = Source { file: self.file.shown.as_str().into(), ..Source::default() };
        self.session.schemas.borrow_mut().new_object(node, source)
    }
}
