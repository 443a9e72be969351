//! One kustomization within a build, and what it may read.

use std::cell::{Cell, RefCell};

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::bases::Bases;
use super::budget::Budget;
use super::config::Merges;
use super::decode::{Mode, decode};
use super::documents::Documents;
use super::error::{Locate, Result, invalid, without_credentials};
use super::fetched::Fetched;
use super::files::{self, Files};
use super::object::{Object, Source};
use super::origin::Route;
use super::recent::Recent;
use super::remote::{self, RemoteBase};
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
    pub fetched: Fetched,
    /// Whether lists of transformers reach the output although `buildMetadata` does not ask for them.
    pub shows_transformers: Cell<bool>,
    pub schemas: RefCell<Schemas>,
    pub bases: Bases,
    pub merges: Merges,
    documents: RefCell<HashMap<String, Arc<Documents>>>,
    /// Patches and settings by their text, which overlays often have in common.
    patches: Recent<Vec<u8>, Rc<Documents>, 32>,
    settings: Recent<Vec<u8>, Node, 32>,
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
        let (fetched, shows_transformers, documents, kustomizations) = Default::default();
        let (bases, merges, patches, settings) = Default::default();
        Self {
            files,
            options,
            budget: Budget::new(options.limits),
            fetched,
            shows_transformers,
            schemas,
            bases,
            merges,
            documents,
            patches,
            settings,
            kustomizations,
        }
    }

    pub fn visit(&self, dir: &str, depth: usize) -> Result<()> {
        self.bases.note_visit(dir, depth);
        self.budget.visit_kustomization(depth)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        let bytes = self.files.read(path)?;
        self.budget.read(bytes.len())?;
        Ok(bytes)
    }

    fn documents(&self, path: &str) -> Result<Arc<Documents>> {
        let limits = self.options.limits.yaml;
        let mut known = self.documents.borrow().get(path).cloned();
        let mut shared = None;
        if let (None, Some(cache)) = (&known, &self.options.cache) {
            let hash = self.files.content_hash(path)?;
            known = cache.get(&(hash, limits));
            shared = Some((cache, hash));
        }
        if let Some(documents) = known {
            self.budget.read(documents.bytes)?;
            return Ok(documents);
        }
        let documents = Arc::new(Documents::parse(&self.read(path)?, self.options.limits)?);
        if let Some((cache, hash)) = shared {
            cache.insert((hash, limits), &documents);
        }
        self.documents.borrow_mut().insert(path.into(), documents.clone());
        Ok(documents)
    }

    /// The first document of `text`, as YAML 1.1.
    pub fn parse_settings(&self, text: &[u8]) -> Result<Value> {
        Ok(self.settings.get_or_make(text, || self.parse_yaml_11(text))?.to_value(Dialect::Yaml11)?)
    }

    fn parse_yaml_11(&self, text: &[u8]) -> Result<Node> {
        Ok(yaml::parse_first(text, Dialect::Yaml11, self.options.limits.yaml)?)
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
        let exists = |name: &&str| self.files.kind(&files::join(dir, name)) == Some(EntryKind::File);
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
        let spec = self
            .parse_yaml_11(&text)
            .and_then(|root| Kustomization::from_value(&root.to_value(Dialect::Yaml11)?))
            .at(|| &shown)?;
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
        let remedy = match self.options.load_restrictor {
            _ if files::is_within(path, dir) => return Ok(()),
            _ if files::is_in_checkout(dir) => "no remote base may do that",
            LoadRestrictor::RootOnly => "`--load-restrictor LoadRestrictionsNone` allows that",
            LoadRestrictor::None => return Ok(()),
        };
        Err(invalid(format!("the file is outside the kustomization's directory; {remedy}")))
    }
}

pub struct Layer<'a> {
    pub session: &'a Session<'a>,
    pub dir: String,
    pub file: Rc<KustomizationFile>,
    pub route: Route,
    /// The top kustomization, whose `buildMetadata` is the only one that counts.
    pub top: Rc<KustomizationFile>,
    parent: Option<&'a Layer<'a>>,
    pub depth: usize,
    /// Whether its parent named it by URL.
    is_remote_base: bool,
}

impl<'a> Layer<'a> {
    pub fn top(session: &'a Session<'a>) -> Result<Self> {
        let dir = session.files.top.clone();
        let file = session.kustomization(&dir)?;
        Ok(Self {
            session,
            dir,
            top: file.clone(),
            file,
            route: Route::default(),
            parent: None,
            depth: 1,
            is_remote_base: false,
        })
    }

    /// The kustomization in `dir`, which this one calls `reference`.
    pub fn enter(&'a self, reference: &str, dir: String) -> Result<Self> {
        if reference.starts_with('/') {
            return Err(invalid("a directory must be given by a relative path")).at(|| reference);
        }
        // To kustomize each remote base is a clone of its own, which contains none of its referrers.
        let mut chain =
            std::iter::successors(Some(self), |layer| layer.parent.filter(|_| !layer.is_remote_base));
        refuse_cycle(chain.find(|layer| files::is_within(&layer.dir, &dir))).at(|| reference)?;
        self.child(reference, dir, false)
    }

    pub fn enter_remote(&'a self, base: &RemoteBase) -> Result<Self> {
        let locate = || {
            let (dir, EntryKind::Directory) =
                self.session.files.locate(&self.session.check_out(base)?, &base.dir)?
            else {
                return Err(invalid("expected a directory, found a file"));
            };
            let mut chain = std::iter::successors(Some(self), |layer| layer.parent);
            refuse_cycle(chain.find(|layer| layer.dir == dir)).map(|()| dir)
        };
        self.child(&base.spelling, locate().at(|| &base.spelling)?, true)
    }

    fn child(&'a self, reference: &str, dir: String, is_remote_base: bool) -> Result<Self> {
        let (session, depth) = (self.session, self.depth + 1);
        session.visit(&dir, depth)?;
        let (file, route) = (session.kustomization(&dir)?, self.route.join(reference));
        Ok(Self {
            session,
            dir,
            file,
            route,
            top: self.top.clone(),
            parent: Some(self),
            depth,
            is_remote_base,
        })
    }

    /// Whether `dir` holds this kustomization, or one of those that led to it.
    pub fn is_reached_through(&self, dir: &str) -> bool {
        std::iter::successors(Some(self), |layer| layer.parent).any(|layer| files::is_within(&layer.dir, dir))
    }

    pub fn budget(&self) -> &Budget {
        &self.session.budget
    }

    pub fn read(&self, reference: &str) -> Result<Vec<u8>> {
        if remote::is_http(reference) {
            return self.session.download(reference).at(|| reference);
        }
        let path = self.session.locate_file(&self.dir, reference);
        path.and_then(|path| self.session.read(&path)).at(|| reference)
    }

    pub fn read_value(&self, reference: &str) -> Result<Value> {
        self.session.parse_settings(&self.read(reference)?).at(|| reference)
    }

    pub fn read_settings<T: DeserializeOwned>(&self, reference: &str, mode: Mode) -> Result<T> {
        decode(&self.read_value(reference)?, mode).at(|| reference)
    }

    pub fn objects_in_file(&self, reference: &str) -> Result<Vec<Object>> {
        if remote::is_http(reference) {
            let documents =
                Documents::parse(&self.session.download(reference)?, self.session.options.limits)?;
            return self.objects_of(&documents, Some(&without_credentials(reference)));
        }
        self.objects_at(&self.session.locate_file(&self.dir, reference)?)
    }

    /// `path` is a path of the tree.
    pub fn objects_at(&self, path: &str) -> Result<Vec<Object>> {
        self.session.check_restrictor(&self.dir, path)?;
        self.objects_of(&*self.session.documents(path)?, Some(&self.session.files.show(path)))
    }

    pub fn objects_in_text(&self, text: &[u8]) -> Result<Vec<Object>> {
        let parse = || Documents::parse(text, self.session.options.limits).map(Rc::new);
        self.objects_of(&*self.session.patches.get_or_make(text, parse)?, None)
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
            let source = Source { file: file.clone(), line };
            self.session.schemas.borrow_mut().new_object(document.root.clone(), source)
        };
        documents.objects.iter().map(object).collect()
    }

    pub fn generated_object(&self, node: Node) -> Result<Object> {
        self.budget().load_objects(1)?;
        let source = Source { file: self.file.shown.as_str().into(), line: 0 };
        self.session.schemas.borrow_mut().new_object(node, source)
    }
}

fn refuse_cycle(revisited: Option<&Layer<'_>>) -> Result<()> {
    revisited.map_or(Ok(()), |layer| {
        Err(invalid(format!("this is a cycle: the directory contains {}", layer.file.shown)))
    })
}
