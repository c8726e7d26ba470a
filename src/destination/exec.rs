//! Starts a command in a container.

use super::client::{Cluster, TIMEOUT};
use super::error::{Error, Result};
use super::process::Process;
use super::resource::Place;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::client::UpgradeConnectionError::ProtocolSwitch;

impl Cluster {
    #[cfg(test)]
    pub fn launching(self, launcher: impl Fn(&Place) -> Result<Process> + Send + Sync + 'static) -> Self {
        let mut cluster = self;
        cluster.launcher = Some(std::sync::Arc::new(launcher));
        cluster
    }

    pub async fn exec(&self, pod: &Place, container: &str, command: &[&str]) -> Result<Process> {
        self.check_fence().await?;
        if let Some(launch) = &self.launcher {
            return launch(pod);
        }
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let streams = AttachParams::default().container(container).stdin(true);
        match tokio::time::timeout(TIMEOUT, pods.exec(&pod.name, command.iter().copied(), &streams)).await {
            Ok(Err(kube::Error::UpgradeConnection(ProtocolSwitch(code))))
                if code.is_client_error() && code != http::StatusCode::TOO_MANY_REQUESTS =>
            {
                Err(Error::refusal(&format!("cannot exec into {}: {code}", pod.name)))
            }
            Ok(attached) => Process::of(attached?)
                .ok_or_else(|| Error::Unavailable(format!("lost the connection to pod {}", pod.name))),
            Err(_) => Err(Error::Unavailable(format!("exec into {} timed out", pod.name))),
        }
    }
}
