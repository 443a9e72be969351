//! A base that many overlays share is run twice, and its second result is then copied.
//!
//! Keeping a first result would make the edits of a base's only overlay copy what they change.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::accumulate::Gathered;
use super::budget::Loaded;
use super::error::{Locate, Result};
use super::layer::Layer;
use super::origin;

/// The directory of a kustomization, and how deeply it is nested.
type Visit = (String, usize);

#[derive(Default)]
pub struct Bases {
    /// By directory. `None` after the first run.
    results: RefCell<HashMap<String, Option<Rc<Kept>>>>,
    /// The kustomizations below the base whose result is to be kept, while that runs. Theirs are
    /// not kept meanwhile, so no object is held twice.
    visits: RefCell<Option<Vec<Visit>>>,
}

struct Kept {
    gathered: Gathered,
    /// Whether a schema had been chosen when the run began.
    had_schema: bool,
    loaded: Loaded,
    depth: usize,
    visits: Vec<Visit>,
}

impl Bases {
    pub fn note_visit(&self, dir: &str, depth: usize) {
        if let Some(visits) = self.visits.borrow_mut().as_mut() {
            visits.push((dir.into(), depth));
        }
    }

    /// What `run` gives for `base`. A copy counts towards the limits as a run does.
    pub fn gather(
        &self,
        base: &Layer<'_>,
        run: impl FnOnce() -> Result<Box<Gathered>>,
    ) -> Result<Box<Gathered>> {
        // Origins tell the way by which a base was reached.
        if origin::is_tracked(base) {
            return run();
        }
        let known = self.results.borrow().get(&base.dir).cloned();
        match known {
            Some(Some(kept)) if kept.holds_for(base) => self.copy(&kept, base).at(|| &base.file.shown),
            Some(_) if self.visits.borrow().is_none() => self.run_and_keep(base, run),
            Some(_) => run(),
            None => {
                self.results.borrow_mut().insert(base.dir.clone(), None);
                run()
            }
        }
    }

    fn run_and_keep(
        &self,
        base: &Layer<'_>,
        run: impl FnOnce() -> Result<Box<Gathered>>,
    ) -> Result<Box<Gathered>> {
        let (had_schema, before) = (base.session.schemas.borrow().is_chosen(), base.budget().loaded());
        self.visits.replace(Some(Vec::new()));
        let gathered = run();
        let visits = self.visits.take().unwrap_or_default();
        gathered.inspect(|gathered| {
            let (gathered, loaded) = (Gathered::clone(gathered), base.budget().loaded_since(before));
            let kept = Kept { gathered, had_schema, loaded, depth: base.depth, visits };
            self.results.borrow_mut().insert(base.dir.clone(), Some(Rc::new(kept)));
        })
    }

    fn copy(&self, kept: &Kept, base: &Layer<'_>) -> Result<Box<Gathered>> {
        for (dir, depth) in &kept.visits {
            base.session.visit(dir, base.depth + depth - kept.depth)?;
        }
        base.budget().load_again(kept.loaded)?;
        Ok(Box::new(kept.gathered.clone()))
    }
}

impl Kept {
    /// A schema changes what patches do, and whether a directory closes a cycle depends on the way to it.
    fn holds_for(&self, base: &Layer<'_>) -> bool {
        self.had_schema == base.session.schemas.borrow().is_chosen()
            && !self.visits.iter().any(|(dir, _)| base.is_reached_through(dir))
    }
}
