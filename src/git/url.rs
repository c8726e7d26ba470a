//! The spellings of a repository.

use std::path::Path;

/// The path, unless `url` names another machine as `scheme://host/path` or `host:path` does.
pub fn local_path(url: &str) -> Option<&Path> {
    let before_slash = url.split('/').next().unwrap_or_default();
    url.strip_prefix("file://").or((!before_slash.contains(':')).then_some(url)).map(Path::new)
}

/// A URL without the credentials that it may hold.
pub fn redact(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) else {
        return url.into();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_told_from_paths() {
        for url in ["https://example.com/a.git", "git://example.com/a", "git@example.com:a/b.git"] {
            assert_eq!(local_path(url), None);
        }
        assert_eq!(local_path("file:///srv/a:b"), Some(Path::new("/srv/a:b")));
        assert_eq!(local_path("./a:b"), Some(Path::new("./a:b")));
    }

    #[test]
    fn credentials_are_not_shown() {
        assert_eq!(redact("https://bot:hunter2@example.com/a@b.git"), "https://example.com/a@b.git");
    }
}
