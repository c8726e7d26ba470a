//! A branch's history. Each object has a file of its own, and is stamped with the number of the commit that wrote it.

use super::cast::{Item, SIDE, Style, flaws_of};
use super::manifests;
use super::repository::Repository;
use fastrand::Rng;
use std::collections::BTreeMap;

pub const FOLDERS: [&str; 2] = ["old", "new"];
const CHANGING: [&str; 9] = ["a", "b", "c", "web", "api", "db", "orders", "data", "hook"];

pub type Tree = BTreeMap<String, Item>;

#[derive(Clone)]
pub struct Commit {
    pub id: String,
    pub parent: Option<usize>,
    pub tree: Tree,
    pub folder: &'static str,
    /// The commit that it reverts, or names in a trailer.
    pub fixes: Option<usize>,
    pub message: String,
}

pub struct Story {
    pub style: Style,
    /// With those that a force-push has removed.
    pub commits: Vec<Commit>,
    /// Without one, the commits exist only here.
    pub repository: Option<Repository>,
}

impl Story {
    pub fn new(style: Style, repository: Option<Repository>) -> Self {
        let names = ["a", "web", "db", "orders", SIDE];
        let tree = names.iter().map(|name| (name.to_string(), Item { stamp: 0, flaw: None })).collect();
        let first =
            Commit { id: String::new(), parent: None, tree, folder: FOLDERS[0], fixes: None, message: "Start".into() };
        let mut story = Self { style, commits: Vec::new(), repository };
        story.push(first);
        story
    }

    pub fn tip(&self) -> usize {
        self.commits.len() - 1
    }

    pub fn number(&self, id: &str) -> usize {
        self.commits.iter().position(|commit| commit.id.starts_with(id)).unwrap()
    }

    /// From this commit back to the first.
    pub fn ancestry(&self, commit: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(commit), |it| self.commits[*it].parent)
    }

    /// The commits after `first` and before `last`, oldest first. `None` unless one descends from the other.
    pub fn between(&self, first: usize, last: usize) -> Option<Vec<usize>> {
        let mut line: Vec<_> = self.ancestry(last).skip(1).take_while(|it| *it >= first).collect();
        (line.pop() == Some(first)).then(|| line.into_iter().rev().collect())
    }

    /// The names of what a commit adds, changes or drops.
    pub fn changes(&self, commit: usize) -> Vec<String> {
        let Commit { tree, parent, .. } = &self.commits[commit];
        let before = parent.map(|it| self.commits[it].tree.clone()).unwrap_or_default();
        let dropped = before.keys().filter(|name| !tree.contains_key(*name));
        tree.keys().filter(|name| before.get(*name) != tree.get(*name)).chain(dropped).cloned().collect()
    }

    /// The files of a commit's folder.
    pub fn files(&self, commit: &Commit) -> Vec<(String, String)> {
        let own =
            commit.tree.iter().map(|(name, item)| (format!("{name}.yaml"), manifests::of(name, *item, self.style)));
        own.chain([("definitions.yaml".into(), manifests::definitions(self.style))]).collect()
    }

    fn push(&mut self, mut commit: Commit) {
        let (number, parent) = (self.commits.len(), commit.parent.map(|it| &*self.commits[it].id));
        commit.id = match &self.repository {
            Some(repository) => repository.commit(number, parent, &commit.message, commit.folder, &self.files(&commit)),
            None => format!("{:07x}{:033}", number + 1, 0),
        };
        self.commits.push(commit);
    }

    fn draft(&self, parent: usize, message: String) -> Commit {
        Commit { parent: Some(parent), fixes: None, message, ..self.commits[parent].clone() }
    }

    fn edit(&self, tree: &mut Tree, dice: &mut Rng) {
        let (stamp, roll) = (self.commits.len(), dice.u8(..10));
        let name = match roll {
            0 | 1 => format!("{}-{stamp}", dice.choice(["job", "exec"]).unwrap()),
            2 => dice.choice(tree.keys()).unwrap().clone(),
            _ => dice.choice(CHANGING).unwrap().into(),
        };
        match &*name {
            SIDE => {}
            "hook" if !self.style.has_hook => {}
            // The operations act on it.
            _ if roll == 2 && name != "db" => drop(tree.remove(&name)),
            _ => {
                let flaw = dice.choice(flaws_of(&name)).copied().filter(|_| dice.u8(..5) == 0);
                tree.insert(name, Item { stamp, flaw });
            }
        }
    }

    /// A commit of the kind that people push when nothing is wrong.
    pub fn go_on(&mut self, dice: &mut Rng) {
        let (tip, folder) = (self.tip(), self.commits[self.tip()].folder);
        let recent: Vec<_> = self.ancestry(tip).take(4).filter(|it| *it > 0).collect();
        let rewritable =
            recent.iter().filter_map(|it| self.commits[*it].parent).filter(|it| self.commits[*it].folder == folder);
        let mut commit = match (dice.u8(..16), dice.choice(rewritable.collect::<Vec<_>>())) {
            (0, Some(base)) => self.draft(base, "Rewrite".into()),
            (1, _) if !recent.is_empty() => return self.revert(dice.choice(recent).unwrap()),
            (2, _) => return self.push(self.draft(tip, "Change what is outside".into())),
            (3 | 4, _) if self.style.moves_folder && folder == FOLDERS[0] => {
                return self.push(Commit { folder: FOLDERS[1], ..self.draft(tip, "Move the folder".into()) });
            }
            _ => self.draft(tip, "Change".into()),
        };
        (0..dice.u8(1..4)).for_each(|_| self.edit(&mut commit.tree, dice));
        self.push(commit);
    }

    pub fn revert(&mut self, reverted: usize) {
        let Commit { id, parent: Some(parent), .. } = &self.commits[reverted] else { return };
        let mut commit = self.draft(self.tip(), format!("Revert\n\nThis reverts commit {id}."));
        for name in self.changes(reverted) {
            match self.commits[*parent].tree.get(&name) {
                Some(item) => commit.tree.insert(name, *item),
                None => commit.tree.remove(&name),
            };
        }
        self.push(Commit { fixes: Some(reverted), ..commit });
    }

    /// Writes these anew and without flaw. With `fixes`, a trailer names that commit.
    pub fn correct(&mut self, names: Vec<String>, fixes: Option<usize>) {
        let trailer = fixes.map(|it| format!("\n\nLockstep-Fixes: {}", self.commits[it].id)).unwrap_or_default();
        let mut commit = self.draft(self.tip(), format!("Correct{trailer}"));
        commit.tree.extend(names.into_iter().map(|name| (name, Item { stamp: self.commits.len(), flaw: None })));
        self.push(Commit { fixes, ..commit });
    }

    pub fn describe(&self, number: usize) -> String {
        let commit = &self.commits[number];
        let change = |name: String| match commit.tree.get(&name) {
            None => format!("-{name}"),
            Some(Item { stamp, flaw: None }) => format!("{name}={stamp}"),
            Some(Item { stamp, flaw: Some(flaw) }) => format!("{name}={stamp} ({flaw:?})"),
        };
        let changes: Vec<_> = self.changes(number).into_iter().map(change).collect();
        let (subject, parent) = (commit.message.lines().next().unwrap(), commit.parent.unwrap_or(0));
        let fixes = commit.fixes.map(|it| format!(" #{it}")).unwrap_or_default();
        format!("#{number} {} on #{parent}, {subject}{fixes}: {}", &commit.id[..7], changes.join(", "))
    }
}
