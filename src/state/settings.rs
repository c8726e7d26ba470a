//! What decides, beside the commit, which objects it renders to.

use crate::api::{GitSyncSpec, HelmSettings, Layout, Parent, Upstream};
use crate::model::{BuiltRelease, Digest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub path: String,
    pub target_namespace: String,
    pub upstream: Option<Upstream>,
    pub helm: HelmSettings,
    #[serde(default)]
    pub layout: Layout,
    /// Without what is read from Git at each commit.
    #[serde(default)]
    pub parent: Option<Parent>,
    /// Stands for what its children take over.
    #[serde(default)]
    pub heritage: Option<Digest>,
}

/// All that it takes to render a commit again as it was applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendering {
    pub settings: Settings,
    #[serde(default)]
    pub releases: BTreeMap<String, BuiltRelease>,
}

impl From<Settings> for Rendering {
    fn from(settings: Settings) -> Self {
        Self { settings, releases: BTreeMap::new() }
    }
}

impl Settings {
    pub fn digest(&self) -> Digest {
        let mut settings = vec![json!(self.path), json!(self.target_namespace), json!(self.upstream)];
        settings.extend((self.helm != Default::default()).then(|| json!(self.helm)));
        settings.extend(self.heritage.map(|heritage| json!([self.layout, self.parent, heritage])));
        Digest::of(&settings.into())
    }

    pub fn put_into(&self, spec: &mut GitSyncSpec) {
        (spec.upstream, spec.helm, spec.layout) = (self.upstream, self.helm.clone(), self.layout);
        let declared = std::mem::replace(&mut spec.parent, self.parent.clone());
        match spec.parent.as_mut().filter(|parent| parent.top.is_some()).zip(declared) {
            Some((parent, declared)) => (parent.definition, parent.since) = (declared.definition, declared.since),
            None => (spec.path, spec.target_namespace) = (Some(self.path.clone()), Some(self.target_namespace.clone())),
        }
    }

    /// In the words of the GitSync's spec. Helm's values are left out, since people put secrets there.
    pub fn changes_since(&self, old: &Self) -> Option<String> {
        let fields =
            [("path", &old.path, &self.path), ("targetNamespace", &old.target_namespace, &self.target_namespace)];
        let told = fields
            .iter()
            .filter(|(_, old, new)| old != new)
            .map(|(name, old, new)| format!("{name} from {old:?} to {new:?}"));
        let definition = |it: &Self| it.parent.as_ref().map(|parent| parent.definition.clone());
        let others = [
            ("upstream", old.upstream != self.upstream),
            ("helm", old.helm != self.helm),
            ("layout", old.layout != self.layout),
            ("its definition", definition(old) != definition(self)),
        ];
        let others = others.iter().filter(|(_, differs)| *differs).map(|(name, _)| name.to_string());
        Some(told.chain(others).collect::<Vec<_>>()).filter(|it| !it.is_empty()).map(crate::model::text::list)
    }
}
