//! Parsed files become one set of objects, each under its true scope.

use super::Parsed;
use super::manifest::Content;
use crate::model::{Key, Object, Problem, Rendered, View};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

/// Built-in kinds that have no namespace, for when there is no cluster to ask.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    CustomResourceDefinition DeviceClass FlowSchema IngressClass MutatingAdmissionPolicy \
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass \
    PriorityLevelConfiguration RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

/// What the cluster says of the kinds in a tree.
#[derive(Clone, Default)]
pub struct Kinds {
    /// Whether each kind that the cluster serves is namespaced, by group and kind.
    pub namespaced: BTreeMap<(String, String), bool>,
    /// Whether objects in upstream's groups stay as they are where the cluster serves them.
    pub pass_through: bool,
}

impl Kinds {
    fn lookup(&self, key: &Key) -> Option<bool> {
        self.namespaced.iter().find(|((group, kind), _)| key.is(group, kind)).map(|(_, namespaced)| *namespaced)
    }

    fn is_namespaced(&self, key: &Key) -> bool {
        self.lookup(key).unwrap_or_else(|| {
            let built_in = key.group().is_empty() || key.group().ends_with(".k8s.io");
            !(built_in && CLUSTER_SCOPED.split(' ').any(|kind| kind == key.kind()))
        })
    }
}

impl Rendered {
    fn add(&mut self, object: Arc<Object>) {
        if let Some(why) = object.ignored {
            return drop(self.ignored.insert(object.key.clone(), (object, why)));
        }
        if object.key.is_ours("Chart") {
            let flaw = crate::model::Flaw::new(
                "",
                "it is not expanded here",
                "Write `kind: Chart` in plain text, and name its folder alone.",
            );
            return self.problems.push(object.problem(flaw));
        }
        match Arc::make_mut(&mut self.objects).entry(object.key.clone()) {
            Entry::Vacant(place) => drop(place.insert(object)),
            Entry::Occupied(first) if first.get().digest == object.digest => self.is_patchable = false,
            Entry::Occupied(first) => {
                for (here, there) in [(first.get(), &object), (&object, first.get())] {
                    let (file, line) = (&there.origin.file, there.origin.line);
                    let message = format!("{} is also defined, differently, at {file}:{line}", here.key);
                    let problem = Problem::new(message, "Keep one of the two, or rename one.");
                    self.problems.push(problem.in_file(&here.origin.file, Some(here.origin.line)));
                }
            }
        }
    }
}

impl Parsed {
    pub fn assemble(self, mut kinds: Kinds) -> Rendered {
        let is_plain = !self.is_built && self.listing.links.is_empty() && self.listing.submodules.is_empty();
        let is_patchable = is_plain
            && self
                .contents
                .iter()
                .flat_map(|(_, content)| content.objects())
                .all(|it| kinds.lookup(&it.key).is_some());
        for crd in self.contents.iter().flat_map(|(_, content)| content.objects()).filter(|object| object.key.is_crd())
        {
            let name = (crd.body.as_crd().group().into(), crd.body.as_crd().kind().into());
            kinds.namespaced.insert(name, crd.body.as_crd().scope() != "Cluster");
        }
        let mut rendered = Rendered {
            files: self.listing.files,
            unbuilt: self.unbuilt,
            is_built: self.is_built,
            build: self.build,
            is_patchable,
            ..Rendered::default()
        };
        for (file, content) in self.contents {
            match &*content {
                Content::Other(why) => drop(rendered.passed_over.insert(file, why)),
                Content::Encrypted(_) => {
                    rendered.problems.push(Problem::new("it is encrypted", "").in_file(&file, None))
                }
                Content::Program => {
                    let hint = "Name the folder that it is in, and no other path.";
                    rendered.problems.push(Problem::new("not read: this is Jsonnet", hint).in_file(&file, None))
                }
                Content::Broken(problem) => rendered.problems.push(problem.clone()),
                Content::Objects(objects) => objects.iter().for_each(|object| rendered.add(place(object, &kinds))),
            }
        }
        crate::plan::bind_components(Arc::make_mut(&mut rendered.objects));
        crate::plan::stamp_followers(Arc::make_mut(&mut rendered.objects));
        rendered.is_patchable &=
            rendered.problems.is_empty() && crate::plan::followers(&rendered.objects).next().is_none();
        rendered
    }
}

/// For making one tree of several.
impl From<Rendered> for Parsed {
    fn from(tree: Rendered) -> Self {
        let objects = tree.objects.values().chain(tree.ignored.values().map(|(object, _)| object)).cloned().collect();
        let others = tree.passed_over.into_iter().map(|(file, why)| (file, Content::Other(why)));
        let contents = tree
            .problems
            .into_iter()
            .map(Content::Broken)
            .chain([Content::Objects(objects)])
            .map(|it| (Arc::default(), it));
        Self {
            contents: contents.chain(others).map(|(file, it)| (file, Arc::new(it))).collect(),
            build: tree.build,
            ..Self::default()
        }
    }
}

fn place(object: &Arc<Object>, kinds: &Kinds) -> Arc<Object> {
    let as_written = object.upstream.as_ref().filter(|it| kinds.pass_through && kinds.lookup(&it.key).is_some());
    let object = as_written.unwrap_or(object);
    if kinds.is_namespaced(&object.key) {
        return object.clone();
    }
    let key = Key::new(object.key.group(), object.key.kind(), "", object.key.name());
    Arc::new(Object { key, ..Object::clone(object) })
}
