//! Flux's and Argo CD's kinds, read into what lockstep has to build and how it has to run it. Pure.

pub mod application;
pub mod application_set;
pub mod argo_source;
pub mod artifact;
mod fields;
pub mod flux_source;
pub mod helm_release;
mod jq;
pub mod kustomization;
pub mod project;
mod recipe;
pub mod values;

pub use fields::Fields;
pub use recipe::*;

use super::Layout;
use crate::model::{Json, Object};

/// What an object is to a layout.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Ordinary,
    Child,
    Set,
    Release,
    /// Only others refer to it.
    Source,
    LeftOut(&'static str),
    Unsupported,
}

pub const INSTALLATION: &str = "it is part of the other tool's own installation";
pub const CONVERTED: &str = "it has become a GitSync or a chart's objects, or is the source of one";
pub const SUSPENDED: &str = "its release is suspended, or is to be left alone";
const TOOL_ONLY: &str = "only the other tool acts on it";

pub fn meaning(layout: Layout, object: &Object) -> Meaning {
    let (group, kind) = (object.key.group(), object.key.kind());
    // The tree's own Secrets and ConfigMaps are in that namespace too, and Argo CD's have its repositories' credentials.
    let is_needed = kind == "Namespace" || object.body.label(application::SECRET_TYPE).is_some();
    let is_part_of = |tool| object.body.label("app.kubernetes.io/part-of") == Some(tool) && !is_needed;
    match (layout, group, kind) {
        (_, crate::model::GROUP, "Chart") => Meaning::Release,
        (Layout::Flux, "kustomize.toolkit.fluxcd.io", "Kustomization") => Meaning::Child,
        (Layout::Flux, "helm.toolkit.fluxcd.io", _) if helm_release::is_remote(&object.body) => Meaning::Child,
        (Layout::Flux, "helm.toolkit.fluxcd.io", "HelmRelease") => Meaning::Release,
        (Layout::Flux, flux_source::GROUP | artifact::GROUP, _) => Meaning::Source,
        (Layout::Flux, "fluxcd.controlplane.io", "FluxInstance") => Meaning::LeftOut(INSTALLATION),
        (Layout::Flux, "notification.toolkit.fluxcd.io" | "image.toolkit.fluxcd.io", _) => Meaning::LeftOut(TOOL_ONLY),
        // To leave out a misspelt Kustomization would be to prune it.
        (Layout::Flux, ..) if group.contains("fluxcd.") => Meaning::Unsupported,
        (Layout::Flux, ..) if is_part_of("flux") => Meaning::LeftOut(INSTALLATION),
        (Layout::Argo, "argoproj.io", "Application") => Meaning::Child,
        (Layout::Argo, "argoproj.io", "AppProject") => Meaning::Source,
        (Layout::Argo, "argoproj.io", "ApplicationSet") => Meaning::Set,
        (Layout::Argo, ..) if is_part_of("argocd") => Meaning::LeftOut(INSTALLATION),
        _ => Meaning::Ordinary,
    }
}

/// The layout that would make a child or a chart of this object.
pub fn layout_for(object: &Object) -> Option<&'static str> {
    let is_converted = |layout| matches!(meaning(layout, object), Meaning::Child | Meaning::Set | Meaning::Release);
    let layouts = [(Layout::Flux, "Flux"), (Layout::Argo, "ArgoCD")];
    layouts.into_iter().find(|(layout, _)| is_converted(*layout) && !is_converted(Layout::Plain)).map(|it| it.1)
}

/// Whether a chart of this name installs the tool that a layout stands in for.
pub fn installs_tool(layout: Layout, chart: &str) -> bool {
    match layout {
        Layout::Plain => false,
        Layout::Flux => ["flux2", "flux2-sync", "flux-operator", "flux-instance"].contains(&chart),
        Layout::Argo => chart == "argo-cd",
    }
}
