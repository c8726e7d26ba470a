//! Whether a pod's files have caught up with its ConfigMaps and Secrets. The kubelet takes up to a minute by itself.

use super::members::Members;
use crate::destination::{Error, Resource, Result};
use crate::model::{Json, View, pod};
use crate::plan::{Env, is_updated_in_place};
use crate::steps::action::{Exec, ask};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::time::Duration;

/// A change of any annotation has the kubelet refresh a pod's volumes at once.
const NUDGE: &str = "lockstep.dev/reloading";
const PATIENCE: Duration = Duration::from_secs(30);
/// Prints the digest of the files that it is given, and how many the folder `$0` has.
const SCRIPT: &str = r#"cd "$0" || exit; cat -- "$@" </dev/null 2>/dev/null | sha256sum || exit; set -- *; [ -e "$1" ] || shift; echo $#"#;

/// The files that one source of a volume gives.
fn files_of(source: &Value, object: &Value) -> Vec<(String, Vec<u8>)> {
    let read = |field: &str, is_encoded: bool| {
        let bytes =
            move |text: &str| if is_encoded { BASE64_STANDARD.decode(text).unwrap_or_default() } else { text.into() };
        object[field]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(key, it)| (key.clone(), bytes(it.as_str().unwrap_or_default())))
    };
    let all: Vec<_> = read("data", object.kind() == "Secret").chain(read("binaryData", true)).collect();
    let chosen =
        |item: &Value| Some((item.text("path").into(), all.iter().find(|(key, _)| key == item.text("key"))?.1.clone()));
    if source.list("items").is_empty() { all } else { source.list("items").iter().filter_map(chosen).collect() }
}

/// A container that sees the volume change, and where. It is `preferred` if that is one.
fn mount_of<'a>(pod: &'a Value, volume: &Value, preferred: &str) -> Option<(&'a str, &'a str)> {
    let name = Some(volume.text("name")).filter(|it| !it.starts_with("kube-api-access-"))?;
    pod::container(pod, preferred).into_iter().chain(pod::containers(pod)).find_map(|container| {
        let mount =
            container.as_container().mounts().iter().find(|it| it["name"] == name && is_updated_in_place(it))?;
        Some((container.as_container().name(), mount.text("mountPath")))
    })
}

impl Members<'_> {
    /// The name of a volume that is behind, if one is. `container` is asked about those that it mounts.
    pub(super) async fn stale_volume<'p>(&self, pod: &'p Value, container: &str) -> Result<Option<&'p str>> {
        for volume in pod.as_pod().volumes() {
            let Some((container, folder)) = mount_of(pod, volume, container) else { continue };
            if !self.is_current(pod, volume, container, folder).await? {
                // Each new value is a new pass of the kubelet, so it changes only every other second.
                let patch =
                    json!({"metadata": {"annotations": {NUDGE: (self.cluster.now().0.as_second() / 2).to_string()}}});
                match self.cluster.merge(&Resource::POD.at(self.key.namespace(), pod.name()), &patch).await {
                    Err(error) if !error.is_refusal() => return Err(error),
                    _ => return Ok(Some(volume.text("name"))),
                }
            }
        }
        Ok(None)
    }

    async fn is_current(&self, pod: &Value, volume: &Value, container: &str, folder: &str) -> Result<bool> {
        let (mut files, mut is_followed) = (Vec::new(), false);
        for source in [volume].into_iter().chain(volume.list("projected.sources")) {
            for (resource, source) in
                [(Resource::CONFIG_MAP, &source["configMap"]), (Resource::SECRET, &source["secret"])]
            {
                let name = source["name"].as_str().or(source["secretName"].as_str()).unwrap_or_default();
                let object = self.cluster.get(&resource.at(self.key.namespace(), name)).await?;
                // The files of one that is gone stay, unless it is optional.
                is_followed |= object.is_some() || source["optional"] == true;
                files.extend(object.iter().flat_map(|object| files_of(source, object)));
            }
        }
        if !is_followed {
            return Ok(true);
        }
        let mut command = Vec::from(["sh", "-c", SCRIPT, folder].map(String::from));
        command.extend(files.iter().map(|(path, _)| path.clone()));
        let exec = Exec { container: container.into(), command, env: Env::default() };
        let printed = match ask(self.cluster, self.key.namespace(), pod, exec, Some(PATIENCE)).await {
            Err(error) if error.is_verdict() => {
                return Err(Error::refusal(&format!(
                    "cannot read {folder} in {} with sh, cat and sha256sum: {error}",
                    pod.name()
                )));
            }
            printed => printed?,
        };
        let digest = files.iter().fold(Sha256::new(), |hash, (_, content)| hash.chain_update(content)).finalize();
        // Only the count shows that a file is gone. It is known where the volume is one whole object.
        let is_whole = volume["projected"].is_null()
            && ["configMap.items", "secret.items"].iter().all(|it| volume.list(it).is_empty());
        let count = files.iter().filter(|(path, _)| !path.starts_with('.')).count().to_string();
        Ok(printed.starts_with(&hex::encode(digest)) && (!is_whole || printed.lines().last() == Some(&count)))
    }
}
