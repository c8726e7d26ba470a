//! The spellings of a repository.

use gix_url::{Scheme, Url};
use std::net::IpAddr;

/// A URL without the credentials that it may hold.
pub fn redact(url: &str) -> String {
    match gix_url::parse(url) {
        Ok(mut parsed) if parsed.password.is_some() || (is_web(&parsed) && parsed.user.is_some()) => {
            (parsed.user, parsed.password) = (None, None);
            parsed.to_string()
        }
        Err(_) if url.contains('@') => "a repository whose URL does not parse".into(),
        _ => url.into(),
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme, Scheme::Http | Scheme::Https)
}

/// The URL of a repository on another machine.
pub struct Endpoint(Url);

impl Endpoint {
    /// `None` for any URL in which libgit2 might see another host.
    pub fn of(text: &str) -> Option<Self> {
        let url = gix_url::parse(text).ok().filter(|url| url.scheme.default_port().is_some())?;
        let is_name = |host: &str| host.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        let is_host = url.host_unbracketed().is_some_and(|host| is_name(host) || host.parse::<IpAddr>().is_ok());
        let is_misleading = text.contains(['#', '?', '\\'])
            || (url.serialize_alternative_form && url.path.iter().any(|it| b"@[]".contains(it)));
        (is_host && !is_misleading).then_some(Self(url))
    }

    /// `ssh` for each of its spellings.
    pub fn scheme(&self) -> &str {
        self.0.scheme.as_str()
    }

    /// An IPv6 address has its brackets.
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    pub fn port(&self) -> Option<u16> {
        self.0.port
    }

    /// The URL with this address in the host's place.
    pub fn at(&self, address: IpAddr) -> String {
        let mut url = self.0.clone();
        url.host = Some(if address.is_ipv6() { format!("[{address}]") } else { address.to_string() });
        url.to_bstring().to_string()
    }

    /// Where the forge that serves it has its pages.
    pub fn web_origin(&self) -> String {
        match (is_web(&self.0), self.port()) {
            (true, Some(port)) => format!("{}://{}:{port}", self.scheme(), self.host()),
            (true, None) => format!("{}://{}", self.scheme(), self.host()),
            (false, _) => format!("https://{}", self.host()),
        }
    }

    /// Without slashes at its ends, and without `.git`.
    pub fn path(&self) -> String {
        self.0.path.to_string().trim_matches('/').trim_end_matches(".git").into()
    }

    /// The last two parts of the path, for a forge that has no nested groups.
    pub fn owner_and_name(&self) -> String {
        let path = self.path();
        path.rmatch_indices('/').nth(1).map_or(&*path, |(at, _)| &path[at + 1..]).into()
    }

    /// Where such a forge has its pages. It may be served from a folder, which only a web URL shows.
    pub fn web_root(&self) -> String {
        let path = self.path();
        let folder = path.rsplitn(3, '/').nth(2).filter(|_| is_web(&self.0));
        folder.map_or(self.web_origin(), |folder| format!("{}/{folder}", self.web_origin()))
    }

    pub fn github_api(&self) -> String {
        match self.host() {
            "github.com" | "www.github.com" | "ssh.github.com" => "https://api.github.com".into(),
            host if host.ends_with(".ghe.com") => format!("https://api.{host}"),
            _ => format!("{}/api/v3", self.web_root()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_found_only_where_there_is_no_doubt() {
        let pinned =
            |url| Endpoint::of(url).map(|it| format!("{} {} {}", it.scheme(), it.host(), it.at([192, 0, 2, 1].into())));
        assert_eq!(pinned("git@example.com:a/b").unwrap(), "ssh example.com git@192.0.2.1:a/b");
        assert_eq!(pinned("git+ssh://[::1]:22/a").unwrap(), "ssh [::1] ssh://192.0.2.1:22/a");
        assert_eq!(pinned("https://a:p@ss@example.com/b").unwrap(), "https example.com https://a:p%40ss@192.0.2.1/b");
        for url in ["FILE:///srv/a", "http://a#@b/", "http://a\\@b/", "[a:22]:b", "a:b@c:d", "ext::sh", "/srv/a"] {
            assert_eq!(pinned(url), None, "{url}");
        }
    }

    #[test]
    fn credentials_are_not_shown() {
        assert_eq!(redact("https://bot:hunter2@example.com/a@b.git"), "https://example.com/a@b.git");
        assert_eq!(redact("git@example.com:a/b"), "git@example.com:a/b");
        for url in ["https://hunter2@example.com/a", "ssh://a:hunter2@example.com/a", "https://a:hunter2%@b:x/"] {
            assert!(!redact(url).contains("hunter2"), "{url}");
        }
    }

    #[test]
    fn a_forge_is_found_from_any_spelling_of_its_repository() {
        for url in [
            "https://example.com/ops/team/fleet.git",
            "https://bot:p@ss@example.com/ops/team/fleet/",
            "git@example.com:ops/team/fleet.git",
            "ssh://git@example.com:2222/ops/team/fleet",
        ] {
            let found = Endpoint::of(url).map(|it| [it.web_origin(), it.path()]);
            assert_eq!(found.unwrap(), ["https://example.com", "ops/team/fleet"], "{url}");
        }
    }
}
