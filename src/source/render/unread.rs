//! Tells the files that may hold manifests which lockstep cannot read from those that are simply something else. Pure.

use crate::model::Problem;
use serde_json::Value;

pub const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
pub const CHART: &str = "Chart.yaml";

/// What a file is that lockstep does not read, and what to do about it.
#[derive(Clone, Copy)]
pub struct Unread(&'static str, &'static str);

const RENDER: &str = "Commit the manifests that it makes";
const COPY: &str = "Put the files themselves here";
pub const SUBMODULE: Unread = Unread("a submodule that .gitmodules does not name", "Name it there");
pub const DEAD_LINK: Unread = Unread("a symbolic link that leads to nothing in the repository", COPY);
pub const LFS_POINTER: Unread = Unread("a pointer to a file in Git LFS", "Commit the file itself");
pub const OVERRIDES: Unread = Unread("a file of Argo CD's overrides", "Use layout: ArgoCD");
pub const ALONE: Unread = Unread("no manifest, in a folder that has none; it may be a plugin's input", RENDER);

/// Endings and whole names, in lower case.
const PROSE: &str = "md markdown rst adoc pdf png jpg jpeg gif svg webp ico drawio html \
    readme license licence notice copying changelog authors contributors maintainers owners codeowners";
const SHELL: &str = "sh bash zsh fish ps1 bat cmd mk makefile justfile dockerfile";
const SET_ASIDE: &str = "bak old orig rej disabled off example sample";
const PROGRAMS: &str = "libsonnet py rb pl js mjs ts go rs java tf hcl";

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn ends_in(path: &str, endings: &str) -> bool {
    let ending = file_name(path).rsplit('.').next().unwrap_or_default();
    endings.split(' ').any(|it| it.eq_ignore_ascii_case(ending))
}

pub fn is_manifest(path: &str) -> bool {
    file_name(path).contains('.') && ends_in(path, "yaml yml json")
}

/// Whatever it holds, nobody means it to be applied.
pub fn is_harmless(path: &str) -> bool {
    path.ends_with('~') || [PROSE, SHELL, SET_ASIDE].iter().any(|endings| ends_in(path, endings))
}

/// Whether it may be what a folder with no manifests was meant to apply.
pub fn may_be_input(path: &str) -> bool {
    (ends_in(path, "sh bash") || !is_harmless(path)) && !ends_in(path, "txt")
}

pub fn is_overrides(path: &str) -> bool {
    file_name(path).starts_with(".argocd-source") && is_manifest(path)
}

/// Whether its name is that of the file which makes a folder one that a tool builds.
pub fn is_entry(path: &str) -> bool {
    KUSTOMIZATIONS.contains(&file_name(path)) || file_name(path) == CHART
}

pub fn by_name(path: &str) -> Option<Unread> {
    let (name, build) = (file_name(path), "Point a GitSync's path at its folder");
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    Some(match name {
        CHART => Unread("a chart below the path", build),
        _ if is_entry(name) => Unread("a kustomization below the path", build),
        _ if is_overrides(name) => OVERRIDES,
        _ if is_harmless(name) => return None,
        _ if name.starts_with("helmfile.") => Unread("helmfile's input", RENDER),
        "cdk8s.yaml" | "Pulumi.yaml" | "kapitan.yml" | "qbec.yaml" => Unread("another tool's project", RENDER),
        _ if name.contains('.') && ends_in(name, "cue dhall k ncl pkl star") => {
            Unread("another tool's language", RENDER)
        }
        _ if ends_in(name, "gotmpl") => Unread("a template", RENDER),
        _ if ends_in(name, "tgz tar zip") || ends_in(stem, "tar") => Unread("an archive", "Unpack it"),
        _ if is_manifest(stem) && !is_manifest(name) => Unread("a template, or a packed or encrypted manifest", RENDER),
        _ => return None,
    })
}

/// Whether [`by_content`] may have something to say of it.
pub fn is_worth_a_look(path: &str) -> bool {
    is_manifest(path) || !(is_harmless(path) || ends_in(path, PROGRAMS))
}

pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs.github.com/spec/")
}

pub fn by_content(path: &str, bytes: &[u8]) -> Option<Unread> {
    let has_line = |start: &str| bytes.split(|byte| *byte == b'\n').any(|line| line.starts_with(start.as_bytes()));
    if !is_manifest(path) {
        let is_json = || {
            serde_json::from_slice::<Value>(bytes)
                .is_ok_and(|it| it["apiVersion"].is_string() && it["kind"].is_string())
        };
        let is_disguised = (!bytes.starts_with(b"#!") && has_line("apiVersion:") && has_line("kind:")) || is_json();
        return is_disguised
            .then_some(Unread("a manifest or a template under another name", "Have its name end in .yaml"));
    }
    let is_ytt = ["#@ load(", "#@data/values", "#@overlay/"].into_iter().any(has_line);
    is_lfs_pointer(bytes).then_some(LFS_POINTER).or(is_ytt.then_some(Unread("a template of ytt", RENDER)))
}

impl Unread {
    /// In a folder of plain manifests.
    pub fn problem(self, file: &str) -> Problem {
        Problem { hint: format!("{}, or list it in .lockstepignore.", self.1), ..self.problem_of_build(file) }
    }

    pub fn problem_of_build(self, file: &str) -> Problem {
        Problem::new(format!("not read: this is {}", self.0), format!("{}.", self.1)).in_file(file, None)
    }
}
