//! What happens once, at the top: hashes, references, vars, and the order of the result.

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
    let mut objects = objects.into_objects();
    sort(layer, &mut objects).at(|| "sortOptions")?;
    let keeps_origin = origin::is_wanted(layer, "originAnnotations");
    let keeps_transformations = origin::is_wanted(layer, "transformerAnnotations");
    let is_kept = |key: &str| match key {
        ORIGIN => keeps_origin,
        TRANSFORMATIONS => keeps_transformations,
        _ => !is_build_annotation(key),
    };
    let clean = |mut object: Object| {
        object.edit(|object| {
            object.update_annotations(|annotations| annotations.retain(|key, _| is_kept(key)))
        })?;
        Ok(Resource(object))
    };
    objects.into_iter().map(clean).collect()
}

fn drop_local(objects: &mut ObjectSet) -> Result<()> {
    objects.iter().try_for_each(|(_, object)| documents::check(object.node()).at(|| object))?;
    let is_local = |object: &Object| {
        let mark =
            object.metadata("annotations").and_then(|map| map.get("config.kubernetes.io/local-config"));
        mark.is_some_and(|mark| edit::value_text(mark) != "false")
    };
    objects.find(&[], is_local).into_iter().try_for_each(|slot| {
        objects.edit(slot, |object| {
            *object.node_mut() = Node::null();
            Ok(())
        })
    })
}

fn sort(layer: &Layer<'_>, objects: &mut [Object]) -> Result<()> {
    match layer
        .file
        .spec
        .sort_options
        .as_ref()
        .map(|options| (options.order.as_str(), &options.legacy_sort_options))
    {
        None if layer.session.options.default_order == Order::Legacy => sort_by_kind(objects, None),
        None | Some(("fifo", None)) => {}
        Some(("legacy", kinds)) => sort_by_kind(objects, kinds.as_ref()),
        Some(("fifo", Some(_))) => return Err(invalid("`legacySortOptions` needs `order: legacy`")),
        Some(_) => return Err(invalid("`order` must be fifo or legacy")),
    }
    Ok(())
}

fn sort_by_kind(objects: &mut [Object], kinds: Option<&KindOrder>) {
    // The core Namespace comes before the kinds of that name in other groups.
    let namespaces = objects.iter().map(|object| &object.id().gvk).filter(|gvk| gvk.kind == "Namespace");
    let first_namespace = namespaces.map(Gvk::sort_text).min().unwrap_or_default();
    objects.sort_by_cached_key(|object| {
        let (id, gvk) = (object.id(), &object.id().gvk);
        let rank =
            kinds.map_or_else(|| gvk.default_rank(), |kinds| gvk.rank(&kinds.order_first, &kinds.order_last));
        let leads = gvk.kind == "Namespace" && gvk.group.is_empty();
        let kind = if leads { first_namespace.clone() } else { gvk.sort_text() };
        (rank, kind, !leads, [or(&id.namespace, "~X"), or(&id.name, "~N")].join("|"))
    });
}
