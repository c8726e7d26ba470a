//! The spellings of a repository.

use regex::Regex;
use std::net::IpAddr;
use std::sync::LazyLock;

/// A URL without the credentials that it may hold.
pub fn redact(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) else {
        return url.into();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

/// Where a URL leads.
#[derive(Debug, PartialEq)]
pub struct Endpoint<'a> {
    /// `ssh` for each of its spellings.
    pub scheme: &'a str,
    pub host: &'a str,
    pub port: Option<u16>,
    /// The URL on either side of the host.
    around: (&'a str, &'a str),
}

impl<'a> Endpoint<'a> {
    /// `None` for any URL in which libgit2 might see another host.
    pub fn of(url: &'a str) -> Option<Self> {
        static URL: LazyLock<Option<Regex>> = LazyLock::new(|| {
            let host = r"(?<host>[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])";
            let user = r"(?:[^/?#\\\[\]\s]*@)?";
            Regex::new(&format!(
                r"^(?<scheme>https?|git|ssh|ssh\+git|git\+ssh)://{user}{host}(?::(?<port>[0-9]+))?(?:/|$)"
            ))
            .ok()
        });
        static SCP: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"^(?:[A-Za-z0-9._+-]+@)?(?<host>[A-Za-z0-9._-]+):[^@\[\]]*$").ok());
        let found = if url.contains("://") { &URL } else { &SCP }.as_ref()?.captures(url)?;
        let (host, scheme) = (found.name("host")?, found.name("scheme").map(|it| it.as_str()));
        Some(Self {
            scheme: scheme.filter(|scheme| !scheme.contains("ssh")).unwrap_or("ssh"),
            host: host.as_str(),
            port: found.name("port").map(|port| port.as_str().parse()).transpose().ok()?,
            around: (&url[..host.start()], &url[host.end()..]),
        })
    }

    /// The URL with this address in the host's place.
    pub fn at(&self, address: IpAddr) -> String {
        let (before, after) = self.around;
        if address.is_ipv6() { format!("{before}[{address}]{after}") } else { format!("{before}{address}{after}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_found_only_where_there_is_no_doubt() {
        let pinned =
            |url| Endpoint::of(url).map(|it| format!("{} {} {}", it.scheme, it.host, it.at([192, 0, 2, 1].into())));
        assert_eq!(pinned("git@example.com:a/b").unwrap(), "ssh example.com git@192.0.2.1:a/b");
        assert_eq!(pinned("git+ssh://[::1]:22/a").unwrap(), "ssh [::1] git+ssh://192.0.2.1:22/a");
        assert_eq!(pinned("https://a:p@ss@example.com/a@b").unwrap(), "https example.com https://a:p@ss@192.0.2.1/a@b");
        for url in ["FILE:///srv/a", "http://a#@b/", "http://a\\@b/", "git://%31.example.com/a", "[a:22]:b", "a:b@c:d"]
        {
            assert_eq!(pinned(url), None, "{url}");
        }
    }

    #[test]
    fn credentials_are_not_shown() {
        assert_eq!(redact("https://bot:hunter2@example.com/a@b.git"), "https://example.com/a@b.git");
    }
}
