//! What happens once, at the top: hashes, references, vars, and the order of the result.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::accumulate::{self, Gathered};
use super::error::{Locate, Result, invalid};

use super::fields::Field;
use super::files::Files;
use super::id::{Gvk, or};
use super::layer::{Layer, Session};
use super::object::{Object, is_build_annotation};
use super::object_set::ObjectSet;
use super::origin::{self, ORIGIN, TRANSFORMATIONS};
use super::schema::Schemas;
use super::spec::{KindOrder, Pairs};
use super::transform::{metadata, references, vars};
use super::{Options, Order, Resource, documents, edit, generate};
use crate::manifest::EntryKind;
use crate::manifest::yaml::Node;

pub fn build(mut files: Files<'_>, dir: &str, options: &Options) -> Result<Vec<Resource>> {
    let (top, EntryKind::Directory) = files.locate(&files.top, dir).at(|| dir)? else {
        return Err(invalid("expected a directory, found a file")).at(|| dir);
    };
    files.top = top;
    let session = Session::new(files, options);
    let layer = Layer::top(&session)?;
    let mut gathered = Gathered::default();
    accumulate::run(&layer, &mut gathered)?;
    if origin::has_escaped(&layer, &gathered.objects) {
        session.shows_transformers.set(true);
        session.schemas.replace(Schemas::new(options.openapi_extends_builtin));
        gathered = Gathered::default();
        accumulate::run(&layer, &mut gathered)?;
    }
    finish(&layer, gathered).at(|| &layer.file.shown)
}

fn finish(layer: &Layer<'_>, gathered: Gathered) -> Result<Vec<Resource>> {
    let config = gathered.config();
    let mut objects = gathered.objects;
    generate::add_hashes(&mut objects)?;
    references::fix(&config.references, &mut objects)?;
    vars::expand(layer.budget(), &gathered.vars, &config, &mut objects)?;
    drop_local(&mut objects)?;
    objects.check_unique()?;
    if origin::is_wanted(layer, "managedByLabel") {
        let label = Pairs::from([("app.kubernetes.io/managed-by".into(), "kustomize-v5.8.1".into())]);
        metadata::add_pairs(layer.budget(), &label, &[Field::everywhere("metadata/labels")], &mut objects)?;
    }

    let keeps_origin = origin::is_wanted(layer, "originAnnotations");
    let keeps_transformations = origin::is_wanted(layer, "transformerAnnotations");
    let is_kept = |key: &str| match key {
        ORIGIN => keeps_origin,
        TRANSFORMATIONS => keeps_transformations,
        _ => !is_build_annotation(key),
    };
    let clean = |(listed_at, mut object): (usize, Object)| {
        let kept = object.string_map_of_keys("annotations", is_kept);
        object.set_string_map("annotations", &kept).at(|| &object)?;
        Ok(Resource { object, listed_at })
    };
    let mut resources =
        objects.into_objects().into_iter().enumerate().map(clean).collect::<Result<Vec<_>>>()?;
    sort(layer, &mut resources).at(|| "sortOptions")?;
    Ok(resources)
}

fn drop_local(objects: &mut ObjectSet) -> Result<()> {
    let mut local = Vec::new();
    for (slot, object) in objects.iter() {
        documents::check(object.node()).at(|| object)?;
        let mark =
            object.metadata("annotations").and_then(|map| map.get("config.kubernetes.io/local-config"));
        local.extend(mark.is_some_and(|mark| edit::value_text(mark) != "false").then_some(slot));
    }
    local.into_iter().try_for_each(|slot| {
        objects.edit(slot, |object| {
            *object.node_mut() = Node::null();
            Ok(())
        })
    })
}

fn sort(layer: &Layer<'_>, resources: &mut [Resource]) -> Result<()> {
    match layer
        .file
        .spec
        .sort_options
        .as_ref()
        .map(|options| (options.order.as_str(), &options.legacy_sort_options))
    {
        None if layer.session.options.default_order == Order::Legacy => sort_by_kind(resources, None),
        None | Some(("fifo", None)) => {}
        Some(("legacy", kinds)) => sort_by_kind(resources, kinds.as_ref()),
        Some(("fifo", Some(_))) => return Err(invalid("`legacySortOptions` needs `order: legacy`")),
        Some(_) => return Err(invalid("`order` must be fifo or legacy")),
    }
    Ok(())
}

fn sort_by_kind(resources: &mut [Resource], order: Option<&KindOrder>) {
    let mut kinds = IndexSet::<_, RandomState>::default();
    let keys = Vec::from_iter(resources.iter().map(|resource| {
        let id = resource.object.id();
        (kinds.insert_full(&id.gvk).0, [or(&id.namespace, "~X"), "|", or(&id.name, "~N")].concat())
    }));
    let places = places_of(&kinds, order);
    resources.sort_by_cached_key(|resource| {
        let (kind, name) = &keys[resource.listed_at];
        (places[*kind], name)
    });
}

/// A number for each kind to sort by. Kinds that sort alike get the same.
fn places_of(kinds: &IndexSet<&Gvk, RandomState>, order: Option<&KindOrder>) -> Vec<usize> {
    // The core Namespace comes before the kinds of that name in other groups.
    let namespaces = kinds.iter().filter(|gvk| gvk.kind == "Namespace");
    let first_namespace = namespaces.map(|gvk| gvk.sort_text()).min().unwrap_or_default();
    let keys = Vec::from_iter(kinds.iter().map(|gvk| {
        let rank =
            order.map_or_else(|| gvk.default_rank(), |order| gvk.rank(&order.order_first, &order.order_last));
        let leads = gvk.kind == "Namespace" && gvk.group.is_empty();
        (rank, if leads { first_namespace.clone() } else { gvk.sort_text() }, !leads)
    }));
    let mut sorted = Vec::from_iter(&keys);
    sorted.sort_unstable();
    keys.iter().map(|key| sorted.partition_point(|own| *own < key)).collect()
}
