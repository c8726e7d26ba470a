//! A story's commits as real Git objects. Their ids depend on nothing but the seed.

use git2::{FileMode, Oid, Signature, Time};
use tempfile::TempDir;

pub struct Repository {
    git: git2::Repository,
    pub folder: TempDir,
}

impl Repository {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { git: git2::Repository::init_bare(&folder).unwrap(), folder }
    }

    fn tree(&self, entries: impl IntoIterator<Item = (String, Oid, FileMode)>) -> Oid {
        let mut tree = self.git.treebuilder(None).unwrap();
        entries.into_iter().for_each(|(name, id, mode)| drop(tree.insert(name, id, mode.into()).unwrap()));
        tree.write().unwrap()
    }

    pub fn commit(
        &self,
        number: usize,
        parent: Option<&str>,
        message: &str,
        path: &str,
        files: &[(String, String)],
    ) -> String {
        let file = |name: &str, text: &str| (name.to_string(), self.git.blob(text.as_bytes()).unwrap(), FileMode::Blob);
        let folder = self.tree(files.iter().map(|(name, text)| file(name, text)));
        let root = self.tree([(path.into(), folder, FileMode::Tree), file("outside", &number.to_string())]);
        let author = Signature::new("simulation", "simulation@example.com", &Time::new(number as i64, 0)).unwrap();
        let parent = parent.map(|id| self.git.find_commit(id.parse().unwrap()).unwrap());
        let (root, parents) = (self.git.find_tree(root).unwrap(), Vec::from_iter(&parent));
        self.git.commit(None, &author, &author, message, &root, &parents).unwrap().to_string()
    }
}
