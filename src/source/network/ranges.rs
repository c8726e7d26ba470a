//! The addresses of the cluster's Services, pods and nodes.

use super::Network;
use crate::destination::{Cluster, Result};
use crate::model::Json;
use ipnet::IpNet;
use serde_json::Value;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(600);

fn ranges_of(object: &Value) -> impl Iterator<Item = IpNet> {
    let ranges = object.list("spec.cidrs").iter().chain(object.list("spec.podCIDRs"));
    let addresses = object.list("status.addresses").iter().flat_map(|it| it.text("address").parse::<IpAddr>());
    ranges.filter_map(|range| range.as_str()?.parse().ok()).chain(addresses.map(IpNet::from))
}

async fn cluster_ranges(cluster: &Cluster) -> Result<Vec<IpNet>> {
    let api_server = std::env::var("KUBERNETES_SERVICE_HOST").ok().and_then(|host| host.parse::<IpAddr>().ok());
    let mut ranges = Vec::from_iter(api_server.map(IpNet::from));
    for (api_version, kind) in [("networking.k8s.io/v1", "ServiceCIDR"), ("v1", "Node")] {
        if let Some(resource) = cluster.resource(api_version, kind).await? {
            ranges.extend(cluster.list(&resource, "", "").await?.iter().flat_map(ranges_of));
        }
    }
    Ok(ranges)
}

pub async fn keep_ranges_current(network: Arc<Network>, cluster: Cluster) {
    loop {
        let pause = match cluster_ranges(&cluster).await {
            Ok(ranges) => {
                *network.cluster.lock() = ranges;
                PERIOD
            }
            Err(error) => {
                tracing::warn!(%error, "cannot list the cluster's addresses, to keep tenants from those that are public");
                if error.is_refusal() { PERIOD } else { Duration::from_secs(5) }
            }
        };
        tokio::time::sleep(pause).await;
    }
}
