//! Gathers a kustomization's objects from its bases, generators and components.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::config::{Config, ConfigFile};
use super::decode::Mode;
use super::error::{Cause, Locate, Result, invalid};
use super::generate::{self, Kind};
use super::layer::Layer;
use super::object::Object;
use super::object_set::ObjectSet;
use super::origin::Origin;
use super::remote::{self, RemoteBase};
use super::transform::{self, vars};
use super::{crds, plugins};
use crate::manifest::EntryKind;

#[derive(Clone, Default)]
pub struct Gathered {
    pub objects: ObjectSet,
    config: Option<Arc<Config>>,
    /// The field path of each var, by its name.
    pub vars: BTreeMap<String, String>,
}

impl Gathered {
    pub fn config(&self) -> Arc<Config> {
        self.config.clone().unwrap_or_else(Config::builtin)
    }

    fn add_config(&mut self, layer: &Layer<'_>, config: &Arc<Config>) -> Result<()> {
        self.config = Some(layer.session.merges.configs(self.config.take(), config)?);
        Ok(())
    }

    fn add_var(&mut self, name: String, field_path: String) -> Result<()> {
        match self.vars.insert(name.clone(), field_path) {
            Some(_) => Err(invalid(format!("the var `{name}` is declared twice"))),
            None => Ok(()),
        }
    }

    fn append(&mut self, layer: &Layer<'_>, other: Box<Self>) -> Result<()> {
        let config = other.config();
        self.objects.append(other.objects)?;
        self.add_config(layer, &config)?;
        other.vars.into_iter().try_for_each(|(name, field_path)| self.add_var(name, field_path))
    }

    fn add_loaded(&mut self, layer: &Layer<'_>, objects: Vec<Object>, reference: &str) -> Result<()> {
        layer.budget().load_objects(objects.len())?;
        let origin = Origin::of_file(layer, reference);
        for mut object in objects {
            if let Some(origin) = &origin {
                object.edit(|object| origin.mark(object))?;
            }
            self.objects.push(object)?;
        }
        Ok(())
    }
}

/// Runs one kustomization. A component starts from what its parent has gathered, a base from nothing.
pub fn run(layer: &Layer<'_>, gathered: &mut Gathered) -> Result<()> {
    let mut steps = || {
        let spec = &layer.file.spec;
        choose_schema(layer).at(|| "openapi")?;
        for reference in &spec.resources {
            add_resource(layer, reference, gathered)?;
        }
        add_configurations(layer, gathered)?;
        add_generated(layer, &mut gathered.objects)?;
        for reference in &spec.components {
            add_component(layer, reference, gathered)?;
        }
        transform_and_declare_vars(layer, gathered)
    };
    steps().at(|| &layer.file.shown)
}

fn choose_schema(layer: &Layer<'_>) -> Result<()> {
    let openapi = &layer.file.spec.openapi;
    let custom = match openapi.get("path") {
        Some(path) => Some(layer.session.parse_json_or_yaml(&layer.read(path)?, b'{').at(|| path)?),
        None => None,
    };
    layer.session.schemas.borrow_mut().choose(openapi.get("version").map(String::as_str), custom)
}

enum Found<'a> {
    Objects(Vec<Object>),
    Base(Layer<'a>),
}

/// A URL may be a file or a repository, and only asking for the file tells which.
fn find_resource<'a>(layer: &'a Layer<'a>, reference: &str) -> Result<Found<'a>> {
    let remote_base = RemoteBase::parse(reference);
    if !remote::is_http(reference) {
        return match (layer.session.files.locate(&layer.dir, reference), remote_base) {
            (Ok((path, EntryKind::File)), _) => layer.objects_at(&path).map(Found::Objects).at(|| reference),
            (_, Some(base)) => layer.enter_remote(&base).map(Found::Base),
            (located, None) => layer.enter(reference, located.at(|| reference)?.0).map(Found::Base),
        };
    }
    match (layer.objects_in_file(reference), remote_base) {
        (Err(as_file), Some(base)) if !matches!(as_file.cause(), Cause::Limit { .. }) => {
            let is_named_like_file = [".yaml", ".yml", ".json"].iter().any(|end| base.dir.ends_with(end));
            match layer.enter_remote(&base) {
                Err(_) if is_named_like_file => Err(as_file).at(|| reference),
                base => base.map(Found::Base),
            }
        }
        (objects, _) => objects.map(Found::Objects).at(|| reference),
    }
}

fn add_resource(layer: &Layer<'_>, reference: &str, gathered: &mut Gathered) -> Result<()> {
    let place = || reference;
    let base = match find_resource(layer, reference)? {
        Found::Objects(objects) => return gathered.add_loaded(layer, objects, reference).at(place),
        Found::Base(base) => base,
    };
    if base.file.spec.is_component() {
        return Err(invalid("a Component belongs under `components`")).at(place);
    }
    let own = layer.session.bases.gather(&base, || {
        let mut own = Box::<Gathered>::default();
        run(&base, &mut own).map(|()| own)
    })?;
    gathered.append(layer, own).at(place)
}

fn add_component(layer: &Layer<'_>, reference: &str, gathered: &mut Gathered) -> Result<()> {
    let place = || reference;
    let component = match RemoteBase::parse(reference) {
        Some(base) => layer.enter_remote(&base)?,
        None => match layer.session.files.locate(&layer.dir, reference).at(place)? {
            (path, EntryKind::Directory) => layer.enter(reference, path)?,
            (_, EntryKind::File) => return Err(invalid("a component must be a directory")).at(place),
        },
    };
    if !component.file.spec.is_component() {
        return Err(invalid("what is listed under `components` needs `kind: Component`")).at(place);
    }
    run(&component, gathered)?;
    gathered.objects.check_unique().at(place)?;
    gathered.config.take().map_or(Ok(()), |config| gathered.add_config(layer, &config))
}

fn add_configurations(layer: &Layer<'_>, gathered: &mut Gathered) -> Result<()> {
    let spec = &layer.file.spec;
    let mut config = Config::builtin();
    if !spec.configurations.is_empty() {
        let mut custom = Config::default();
        for path in &spec.configurations {
            custom = custom
                .merged(&layer.read_settings::<ConfigFile>(path, Mode::KnownKeys)?.into())
                .at(|| path)?;
        }
        config = layer.session.merges.configs(Some(config), &Arc::new(custom)).at(|| "configurations")?;
    }
    gathered.add_config(layer, &config).at(|| "configurations")?;
    for path in &spec.crds {
        let definitions = layer.session.parse_json_or_yaml(&layer.read(path)?, b'{').at(|| path)?;
        crds::config(&definitions, layer.budget())
            .and_then(|config| gathered.add_config(layer, &Arc::new(config)))
            .at(|| path)?;
    }
    Ok(())
}

fn add_generated(layer: &Layer<'_>, objects: &mut ObjectSet) -> Result<()> {
    let spec = &layer.file.spec;
    for (kind, field, plugin, entries) in [
        (Kind::ConfigMap, "configMapGenerator", "ConfigMapGenerator", &spec.config_map_generator),
        (Kind::Secret, "secretGenerator", "SecretGenerator", &spec.secret_generator),
    ] {
        let origin = Origin::of_builtin(layer, plugin);
        for (index, entry) in entries.iter().enumerate() {
            generate::object(layer, kind, entry, &spec.generator_options)
                .and_then(|object| generate::absorb(objects, object, origin.as_ref()))
                .at(|| format!("{field}[{index}]"))?;
        }
    }
    for plugin in load_plugins(layer, &spec.generators).at(|| "generators")? {
        let origin = Origin::of_plugin(layer, &plugin)?;
        plugins::generate(layer, &plugin)
            .and_then(|object| generate::absorb(objects, object, origin.as_ref()))
            .at(|| &plugin)?;
    }
    Ok(())
}

fn transform_and_declare_vars(layer: &Layer<'_>, gathered: &mut Gathered) -> Result<()> {
    let spec = &layer.file.spec;
    let transformers = load_plugins(layer, &spec.transformers).at(|| "transformers")?;
    let (config, objects) = (gathered.config(), &mut gathered.objects);
    adopt_custom_scopes(layer, objects)?;
    transform::run_builtin(layer, &config, objects)?;
    for plugin in transformers {
        plugins::transform(layer, &plugin, objects).at(|| &plugin)?;
        if let Some(origin) = Origin::of_plugin(layer, &plugin)? {
            origin.record_transformer(layer, objects)?;
        }
    }
    for plugin in load_plugins(layer, &spec.validators).at(|| "validators")? {
        plugins::validate(layer, &plugin, objects).at(|| &plugin)?;
    }
    for var in &spec.vars {
        vars::bind(var, &mut gathered.objects).at(|| format!("var {}", var.name))?;
        gathered.add_var(var.name.clone(), var.fieldref.field_path.clone())?;
    }
    Ok(())
}

/// Objects may have been loaded before a base or component chose the schema.
fn adopt_custom_scopes(layer: &Layer<'_>, objects: &mut ObjectSet) -> Result<()> {
    let Some(kinds) = layer.session.schemas.borrow().cluster_kinds.clone() else { return Ok(()) };
    objects.find(&[], |object| object.custom_cluster_kinds.is_none()).into_iter().try_for_each(|slot| {
        objects.edit(slot, |object| {
            object.custom_cluster_kinds = Some(kinds.clone());
            Ok(())
        })
    })
}

/// Each entry is inline YAML, a file or a kustomization. The inline ones come first.
fn load_plugins(layer: &Layer<'_>, entries: &[String]) -> Result<Vec<Object>> {
    let mut gathered = Box::<Gathered>::default();
    let mut references = Vec::new();
    for entry in entries {
        match layer.inline_objects(entry)? {
            Some(objects) => gathered.add_loaded(layer, objects, layer.file.name)?,
            None => references.push(entry),
        }
    }
    for reference in references {
        add_resource(layer, reference, &mut gathered)?;
    }
    Ok(gathered.objects.into_objects())
}
