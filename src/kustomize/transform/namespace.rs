//! Moves objects to a namespace.

use crate::kustomize::edit;
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::fields::{self, Create, Field};
use crate::kustomize::object::{FROM_HELM, Object};
use crate::kustomize::object_set::ObjectSet;
use crate::manifest::yaml::Node;

/// Which subjects of a role binding move too.
#[derive(Clone, Copy)]
pub enum Subjects {
    NamedDefault,
    ServiceAccounts,
    None,
}

impl Subjects {
    pub fn parse(text: &str) -> Result<Self> {
        match text {
            "" | "defaultOnly" => Ok(Self::NamedDefault),
            "allServiceAccounts" => Ok(Self::ServiceAccounts),
            "none" => Ok(Self::None),
            _ => Err(invalid("`setRoleBindingSubjects` must be defaultOnly, allServiceAccounts or none")),
        }
    }
}

pub struct Move<'a> {
    pub namespace: &'a str,
    pub fields: &'a [Field],
    pub unset_only: bool,
    pub subjects: Subjects,
}

fn is_binding(kind: &str) -> bool {
    matches!(kind, "RoleBinding" | "ClusterRoleBinding")
}

impl<'a> Move<'a> {
    pub fn new(namespace: &'a str, fields: &'a [Field]) -> Self {
        Self { namespace, fields, unset_only: false, subjects: Subjects::NamedDefault }
    }

    pub fn run(&self, objects: &mut ObjectSet) -> Result<()> {
        if self.namespace.is_empty() {
            return Ok(());
        }
        objects.edit_all(|object| {
            if object.annotation(FROM_HELM) == Some("true") {
                return Ok(());
            }
            object.remember_id()?;
            self.apply(object)
        })?;
        objects.check_unique()
    }

    pub fn apply(&self, object: &mut Object) -> Result<()> {
        let (gvk, cluster_scoped) = (object.id().gvk.clone(), object.id().cluster_scoped);
        let (root, set) = (object.node_mut(), &mut |node: &mut Node| self.set(node));
        if !cluster_scoped {
            static NAMESPACE: Field = Field::everywhere("metadata/namespace");
            NAMESPACE.visit(root, Create::Scalar, set)?;
        }
        if is_binding(&gvk.kind)
            && let Some(subjects) = root.get_mut("subjects")
        {
            self.move_subjects(subjects).at(|| "subjects")?;
        }
        let applies = |field: &&Field| match field.path.as_str() {
            "metadata/namespace" => false,
            "metadata/name" => gvk.group.is_empty() && gvk.version == "v1",
            "subjects/namespace" => !is_binding(&field.gvk.kind),
            _ => true,
        };
        fields::visit_all(self.fields.iter().filter(applies), &gvk, root, Create::Scalar, set)
    }

    fn set(&self, node: &mut Node) -> Result<()> {
        if self.unset_only && !edit::value_text(node).is_empty() {
            return Ok(());
        }
        edit::set_scalar(node, Node::string(self.namespace))
    }

    fn move_subjects(&self, subjects: &mut Node) -> Result<()> {
        let (key, wanted) = match self.subjects {
            Subjects::NamedDefault => ("name", "default"),
            Subjects::ServiceAccounts => ("kind", "ServiceAccount"),
            Subjects::None => return Ok(()),
        };
        if !matches!(subjects, Node::Seq(_)) && !subjects.is_null() {
            return Err(edit::expected("a list", subjects));
        }
        for subject in subjects.children_mut() {
            if edit::field(subject, key)?.is_some_and(|value| value.text() == wanted)
                && let Node::Map(subject) = subject
            {
                self.set(subject.get_or_insert_with("namespace", Node::null))?;
            }
        }
        Ok(())
    }
}
