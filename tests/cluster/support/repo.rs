//! A repository, made with Git itself. Commits land on `work`, and reach `main` when they are pushed.

use super::{project, run};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub struct Repo {
    /// The bare repository that lockstep reads.
    pub remote: PathBuf,
    pub work: PathBuf,
}

impl Repo {
    pub fn new(folder: &std::path::Path, name: &str) -> Self {
        let repo = Self { remote: folder.join(format!("{name}.git")), work: folder.join(name) };
        fs::create_dir(&repo.work).unwrap();
        repo.git(&["init", "-q", "--template=", "-b", "work"]);
        repo.git(&["init", "-q", "--template=", "--bare", "-b", "main", repo.url()]);
        repo
    }

    pub fn url(&self) -> &str {
        self.remote.to_str().unwrap()
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.work).env("GIT_CONFIG_GLOBAL", project("tests/fixtures/gitconfig")).args(arguments);
        run(&mut git, "").ok().stdout.trim().into()
    }

    /// Empty content deletes a file.
    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            let path = self.work.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if content.is_empty() { fs::remove_file(path).unwrap() } else { fs::write(path, content).unwrap() }
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", message]);
        self.head()
    }

    pub fn revert(&self, commit: &str) -> String {
        self.git(&["revert", "--no-edit", commit]);
        self.head()
    }

    pub fn head(&self) -> String {
        git2::Repository::open(&self.work).unwrap().refname_to_id("HEAD").unwrap().to_string()
    }

    pub fn push(&self) {
        self.git(&["push", "-q", "--force", "--tags", self.url(), "HEAD:refs/heads/main"]);
    }
}
