//! The children of a GitSync, and theirs.

use super::parts;
use crate::api::GitSync;
use kube::ResourceExt;
use maud::{Markup, html};
use std::sync::Arc;

/// `depth` is how many GitSyncs are above a child of `parent`, if that is known. It only grows, so this ends.
fn branch(parent: &str, depth: Option<usize>, all: &[Arc<GitSync>]) -> Markup {
    let children = all.iter().filter_map(|it| Some((it, &it.spec.parent.as_ref()?.names)));
    let children = children
        .filter(|(_, above)| above.last().is_some_and(|it| it == parent) && depth.is_none_or(|it| it == above.len()));
    html! {
        ul.tree {
            @for (child, above) in children {
                li {
                    div.line {
                        a.name href={ "/gitsyncs/" (child.namespace().unwrap_or_default()) "/" (child.name_any()) } { (child.name_any()) }
                        @if let Some(status) = &child.status { (parts::standing(status)) span.quiet { (status.message) } }
                    }
                    (branch(&child.name_any(), Some(above.len() + 1), all))
                }
            }
        }
    }
}

pub fn tree(top: &str, descendants: &[Arc<GitSync>]) -> Markup {
    html! { @if !descendants.is_empty() { details.children open { summary { "Children " span.count { (descendants.len()) } } (branch(top, None, descendants)) } } }
}
