//! `.lockstepignore` says which files are no manifests, as `.gitignore` would.

use super::Blobs;
use crate::model::{Files, IGNORE_FILE, Problem, folder_with};
use crate::source::git;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

#[derive(Default)]
pub struct Ignored {
    /// By folder, the innermost first.
    rules: Vec<(String, Gitignore)>,
    pub problems: Vec<Problem>,
}

impl Ignored {
    pub fn read(files: &Files, blobs: &dyn Blobs) -> git::Result<Self> {
        Self::read_named(IGNORE_FILE, files, blobs)
    }

    /// Adds patterns for the root: some that every file wins over, and some that win over every file.
    pub fn between(mut self, weakest: &str, strongest: &str) -> Self {
        let rules = |text: &str| {
            let mut builder = GitignoreBuilder::new(".");
            text.lines().for_each(|line| drop(builder.add_line(None, line)));
            builder.build().ok().map(|rules| (String::new(), rules))
        };
        self.rules = rules(strongest).into_iter().chain(self.rules).chain(rules(weakest)).collect();
        self
    }

    pub fn read_named(name: &str, files: &Files, blobs: &dyn Blobs) -> git::Result<Self> {
        let mut ignored = Self::default();
        for (path, folder, id) in files.iter().filter_map(|(path, id)| Some((path, folder_with(name, path)?, id))) {
            let (bytes, mut builder) = (blobs.read(*id)?.unwrap_or_default(), GitignoreBuilder::new("."));
            let problem = |error: ignore::Error, line| {
                Problem::new(error.to_string(), "Correct the pattern.").in_file(path, line)
            };
            for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines()) {
                ignored.problems.extend(builder.add_line(None, line).err().map(|error| problem(error, Some(number))));
            }
            match builder.build() {
                Ok(rules) => ignored.rules.push((folder.into(), rules)),
                Err(error) => ignored.problems.push(problem(error, None)),
            }
        }
        ignored.rules.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        Ok(ignored)
    }

    pub fn has(&self, path: &str, is_folder: bool) -> bool {
        let verdicts = self.rules.iter().filter_map(|(folder, rules)| {
            let within = path.strip_prefix(folder).filter(|within| !within.starts_with('/'))?;
            Some(rules.matched_path_or_any_parents(within, is_folder))
        });
        verdicts.into_iter().find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
