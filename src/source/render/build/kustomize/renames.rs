//! Kustomize follows a new name into the fields of Kubernetes' own kinds. This follows it into ours. Pure.
//!
//! A reference that names an object of the build as it stands is left alone.

use crate::api::upstream;
use crate::model::text::matches_pattern;
use crate::model::{DEFINITION, GROUP, Json, View, group_of};
use Target::{Beside, Definition, Kind, Member};
use serde_json::Value;

#[derive(Clone, Copy)]
enum Target {
    Kind(&'static str),
    /// Of the kind that the field `kind` beside the name gives.
    Beside,
    /// A ComponentDefinition, by its name, a prefix or a regular expression.
    Definition,
    /// A pod of a StatefulSet.
    Member,
}

/// The end of a field's path, in lockstep's and upstream's spellings, with the entries of lists left out.
const FIELDS: [(&str, Target); 21] = [
    ("workloadRef.name", Beside),
    ("resourceModifier.resource.name", Beside),
    ("opsDefinitionName", Kind("OpsDefinition")),
    ("opsDefinitionRef", Kind("OpsDefinition")),
    ("baseDeploymentName", Kind("Deployment")),
    ("dependsOn.name", Kind("GitSync")),
    ("compatibilityRules.compDefs", Definition),
    ("componentInfos.componentDefinitionName", Definition),
    ("componentDefinitionRefs.name", Definition),
    ("switchover.instanceName", Member),
    ("switchover.candidateName", Member),
    ("serviceAccountName", Kind("ServiceAccount")),
    ("secretRef.name", Kind("Secret")),
    ("secretKeyRef.name", Kind("Secret")),
    ("secret.secretName", Kind("Secret")),
    ("secret.name", Kind("Secret")),
    ("imagePullSecrets.name", Kind("Secret")),
    ("configMapRef.name", Kind("ConfigMap")),
    ("configMapKeyRef.name", Kind("ConfigMap")),
    ("configMap.name", Kind("ConfigMap")),
    ("persistentVolumeClaim.claimName", Kind("PersistentVolumeClaim")),
];

/// Fields whose content is not ours to read.
const OPAQUE: [&str; 3] = ["helm", "jsonPatches", "parametersSchema"];

struct Named {
    kind: String,
    namespace: String,
    name: String,
    /// As its own file has it.
    original: String,
}

impl Named {
    /// What the build has put before and after its name.
    fn affixes(&self) -> Option<(&str, &str)> {
        self.name.split_once(&self.original)
    }
}

fn is_ours(document: &Value) -> bool {
    let group = group_of(document.api_version());
    group == GROUP || upstream::is_converted(group, document.kind())
}

pub fn may_refer(document: &Value) -> bool {
    is_ours(document) || document.annotation(DEFINITION).is_some()
}

/// Each document comes with the name that it had, where that is known.
pub fn follow(documents: Vec<(&mut Value, Option<String>)>) {
    let named = |(document, original): &(&mut Value, Option<String>)| Named {
        kind: document.kind().into(),
        namespace: document.meta().namespace().into(),
        name: document.name().into(),
        original: original.as_deref().unwrap_or(document.name()).into(),
    };
    let all: Vec<_> = documents.iter().map(named).collect();
    for ((document, _), own) in documents.into_iter().zip(&all) {
        let build = Build { all: &all, own };
        if let Some(name) = document.annotation(DEFINITION).and_then(|old| build.new_name(Definition, "", old)) {
            document.put("metadata.annotations", DEFINITION, name);
        }
        // A request with no name is known by what its spec says, so that stays as it is.
        if is_ours(document) && !own.name.is_empty() {
            document.get_mut("spec").into_iter().for_each(|spec| build.rewrite(spec, "", ""));
        }
    }
}

/// The objects of a build, as one of them sees them.
struct Build<'a> {
    all: &'a [Named],
    own: &'a Named,
}

impl Build<'_> {
    fn rewrite(&self, value: &mut Value, path: &str, kind_beside: &str) {
        let kind = value.kind().to_string();
        match value {
            Value::Object(fields) => {
                for (field, value) in fields.iter_mut().filter(|(field, _)| !OPAQUE.contains(&field.as_str())) {
                    self.rewrite(value, &format!("{path}.{field}"), &kind);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.rewrite(item, path, "")),
            Value::String(old) => {
                let field = FIELDS.iter().find(|(end, _)| path.strip_suffix(end).is_some_and(|it| it.ends_with('.')));
                if let Some(new) = field.and_then(|(_, target)| self.new_name(*target, kind_beside, old)) {
                    *old = new;
                }
            }
            _ => {}
        }
    }

    fn new_name(&self, target: Target, kind_beside: &str, old: &str) -> Option<String> {
        match target {
            Kind(kind) => self.renamed(kind, old),
            Beside => self.renamed(kind_beside, old),
            Member => {
                old.rsplit_once('-').and_then(|(set, n)| Some(format!("{}-{n}", self.renamed("StatefulSet", set)?)))
            }
            Definition => self.renamed_definitions(old),
        }
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Named> {
        let is_near =
            |it: &Named| it.namespace == self.own.namespace || it.namespace.is_empty() || self.own.namespace.is_empty();
        self.all.iter().filter(move |it| it.kind == kind && is_near(it))
    }

    /// Where a base is used twice, the copy that was renamed along with this object.
    fn nearest<'n>(&self, candidates: Vec<&'n Named>) -> Vec<&'n Named> {
        let alike: Vec<_> = candidates.iter().copied().filter(|it| it.affixes() == self.own.affixes()).collect();
        if alike.is_empty() { candidates } else { alike }
    }

    fn renamed(&self, kind: &str, old: &str) -> Option<String> {
        if self.of_kind(kind).any(|it| it.name == old) {
            return None;
        }
        let mut candidates: Vec<_> = self.of_kind(kind).filter(|it| it.original == old).collect();
        // An overlay calls it by the name that its base has given it.
        if candidates.is_empty() {
            let (before, after) = self.own.affixes()?;
            let name = format!("{before}{old}{after}");
            candidates.extend(self.of_kind(kind).filter(|it| it.name == name && old.contains(&it.original)));
        }
        let [only] = self.nearest(candidates)[..] else { return None };
        Some(only.name.clone())
    }

    fn renamed_definitions(&self, pattern: &str) -> Option<String> {
        let definitions = || self.of_kind("ComponentDefinition");
        if definitions().any(|it| matches_pattern(pattern, &it.name)) {
            return None;
        }
        match &self.nearest(definitions().filter(|it| matches_pattern(pattern, &it.original)).collect())[..] {
            [] => self.renamed("ComponentDefinition", pattern),
            [only] => Some(only.name.clone()),
            several => self
                .renamed("ComponentDefinition", pattern)
                .filter(|_| self.own.kind != "ComponentVersion")
                .or_else(|| {
                    Some(format!(
                        "^({})$",
                        several.iter().map(|it| regex::escape(&it.name)).collect::<Vec<_>>().join("|")
                    ))
                }),
        }
    }
}
