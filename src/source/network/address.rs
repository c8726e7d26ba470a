//! Which addresses are open to a tenant. Pure.

use ipnet::IpNet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::sync::LazyLock;

/// IANA's special ranges, and two public ones that clouds use inside: Azure's platform address and GKE's Services.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    168.63.129.16/32 34.118.224.0/20 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

/// A value of `--allow-host`.
#[derive(Clone, Debug)]
pub enum Allowed {
    Name(String),
    /// `*.example.com`, kept from its dot on.
    Below(String),
    Range(IpNet),
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(range) = text.parse().ok().or(unbracketed(text).parse::<IpAddr>().ok().map(IpNet::from)) {
            return Ok(Self::Range(range));
        }
        let (text, is_plain) = (normal(text), |c: char| c.is_ascii_alphanumeric() || "-._".contains(c));
        let name = text.strip_prefix("*.").unwrap_or(&text);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err("write a name, *.example.com, an address or a range such as 10.1.0.0/16, with no port");
        }
        Ok(if name == text { Self::Name(text) } else { Self::Below(format!(".{name}")) })
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Below(end) => write!(f, "*{end}"),
            Self::Range(range) => range.fmt(f),
        }
    }
}

impl Allowed {
    /// Whether it covers the host as that is written.
    pub(super) fn names(&self, host: &str) -> bool {
        match self {
            Self::Name(name) => normal(host) == *name,
            Self::Below(end) => normal(host).ends_with(end),
            Self::Range(_) => unbracketed(host).parse().is_ok_and(|address| self.holds(address)),
        }
    }

    fn holds(&self, address: IpAddr) -> bool {
        matches!(self, Self::Range(range) if range.contains(&destination(address)))
    }
}

pub(super) fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

fn normal(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// An IPv6 address that is mapped, or that NAT64 translates, leads to the IPv4 address within it.
fn destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            let [.., a, b, c, d] = address.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        address => address.to_canonical(),
    }
}

/// `address` is one that `host` resolves to.
pub(super) fn may_reach(host: &str, address: IpAddr, allowed: &[Allowed], cluster: &[IpNet]) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| NOT_PUBLIC.split(' ').flat_map(str::parse).collect());
    let is_service = [".svc", ".cluster.local"].iter().any(|end| normal(host).ends_with(end));
    let is_public = !is_service && !RANGES.iter().chain(cluster).any(|range| range.contains(&destination(address)));
    is_public || allowed.iter().any(|allowed| allowed.names(host) || allowed.holds(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reaches(host: &str, address: &str, allowed: &[&str]) -> bool {
        let allowed: Vec<_> = allowed.iter().map(|it| it.parse().unwrap()).collect();
        may_reach(host, address.parse().unwrap(), &allowed, &["11.0.0.0/16".parse().unwrap()])
    }

    #[test]
    fn only_public_addresses_are_open_however_they_are_spelt() {
        assert!(NOT_PUBLIC.split(' ').all(|range| range.parse::<IpNet>().is_ok()));
        let inside = "0.0.0.0 127.9.9.9 10.0.0.1 172.31.0.1 192.168.1.1 169.254.1.1 100.100.0.1 255.255.255.255 11.0.3.4 \
            :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        inside.split(' ').for_each(|address| assert!(!reaches("example.com", address, &[]), "{address}"));
        for address in ["11.1.0.1", "172.32.0.1", "2600::1", "::ffff:11.1.0.1", "64:ff9b::b01:1"] {
            assert!(reaches("example.com", address, &[]), "{address}");
        }
        assert!(
            !reaches("git.tools.svc", "11.1.0.1", &[]) && !reaches("git.tools.SVC.cluster.local.", "11.1.0.1", &[])
        );
    }

    #[test]
    fn the_operator_allows_a_name_a_domain_or_a_range() {
        for allowed in ["git.example.com", "*.Example.com", "10.1.2.3", "10.1.0.0/16"] {
            assert!(reaches("Git.example.com.", "10.1.2.3", &[allowed]), "{allowed}");
            assert!(!reaches("git.badexample.com", "10.2.0.1", &[allowed]), "{allowed}");
        }
        ["", "*", "example.com:443", "https://example.com"]
            .iter()
            .for_each(|it| assert!(it.parse::<Allowed>().is_err()));
    }
}
