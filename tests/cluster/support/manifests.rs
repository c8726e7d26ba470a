//! Manifests that many tests commit.

pub const V1: &str = "busybox:1.35";
pub const V2: &str = "busybox:1.36";
pub const V3: &str = "busybox:1.37";
/// Cannot be pulled.
pub const BAD: &str = "registry.invalid/busybox:none";

pub fn config(name: &str, value: impl std::fmt::Display) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n")
}

pub fn annotated(manifest: &str, annotations: &str) -> String {
    manifest.replacen("metadata:", &format!("metadata:\n  annotations: {{{annotations}}}"), 1)
}

/// The component `shop/<name>`. `more` goes into its pod spec.
pub fn workload(kind: &str, name: &str, replicas: u32, image: &str, more: &str) -> String {
    let of_set = if kind == "StatefulSet" {
        format!("  serviceName: {name}\n  podManagementPolicy: Parallel\n")
    } else {
        String::new()
    };
    format!(
        "apiVersion: apps/v1
kind: {kind}
metadata:
  name: {name}
spec:
  replicas: {replicas}
{of_set}  selector:
    matchLabels: {{app.kubernetes.io/component: {name}}}
  template:
    metadata:
      labels: {{app.kubernetes.io/instance: shop, app.kubernetes.io/component: {name}}}
    spec:
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      containers:
        - name: main
          image: {image}
          command: [sh, -c, 'trap exit TERM; sleep 9999 & wait']
{more}"
    )
}

pub fn web(image: &str) -> String {
    workload("Deployment", "web", 1, image, "")
}

/// Ends a container, and the pod spec, by mounting the journal.
pub const WITH_JOURNAL: &str = "          volumeMounts: [{name: journal, mountPath: /journal}]
      volumes: [{name: journal, persistentVolumeClaim: {claimName: journal}}]
";

pub fn db(replicas: u32) -> String {
    db_at(replicas, V1)
}

pub fn db_at(replicas: u32, image: &str) -> String {
    workload("StatefulSet", "db", replicas, image, WITH_JOURNAL)
}

/// `more` goes into its spec.
pub fn batches(kind: &str, name: &str, strategy: &str, more: &str) -> String {
    format!(
        "apiVersion: lockstep.dev/v1alpha1\nkind: BatchRollout\nmetadata:\n  name: {name}\nspec:
  workloadRef: {{kind: {kind}, name: {name}}}\n  operationStrategy: {{{strategy}}}\n{more}"
    )
}

/// A volume that outlives pods and Jobs, and a pod that serves it.
pub const JOURNAL: &str = "apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: journal}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: journal}
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, 'touch /journal/log; exec httpd -f -p 8080 -h /journal']
      volumeMounts: [{name: journal, mountPath: /journal}]
  volumes: [{name: journal, persistentVolumeClaim: {claimName: journal}}]
";

/// Two definitions that write `text` to the journal: `note` in a Job, `note-exec` in the component's pod.
/// Each then waits while the flag `hold` is set, and fails if the flag `fail` is set or the text starts with `bad`.
pub const NOTE: &str = r#"apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata: {name: note}
spec:
  parametersSchema: &schema
    openAPIV3Schema: {type: object, required: [text], properties: {text: {type: string}}}
  actions:
    - name: write
      workload:
        type: Job
        podSpec:
          terminationGracePeriodSeconds: 1
          automountServiceAccountToken: false
          containers:
            - name: main
              image: busybox:1.36
              command: [sh, -c, 'echo "$text" >>/journal/log; while [ -e /journal/hold ]; do sleep 0.1; done;
                case $text in bad*) echo "no good: $text"; exit 3;; esac; [ ! -e /journal/fail ]']
              volumeMounts: [{name: journal, mountPath: /journal}]
          volumes: [{name: journal, persistentVolumeClaim: {claimName: journal}}]
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata: {name: note-exec}
spec:
  parametersSchema:
    openAPIV3Schema: {type: object, required: [text], properties: {text: {type: string}}}
  actions:
    - name: write
      exec:
        command: [sh, -c, 'echo "$text" >>/journal/log; while [ -e /journal/hold ]; do sleep 0.1; done;
          case $text in bad*) echo "no good: $text"; exit 3;; esac; [ ! -e /journal/fail ]']
"#;

/// A request on `shop/db`. `metadata` is its name, or a flow map's content. `more` goes into its spec.
pub fn request(metadata: &str, definition: &str, parameters: &str, more: &str) -> String {
    let metadata = if metadata.contains(':') { metadata.into() } else { format!("name: {metadata}") };
    format!(
        "apiVersion: lockstep.dev/v1alpha1
kind: OpsRequest
metadata: {{{metadata}}}
spec:
  clusterName: shop
  custom:
    opsDefinitionName: {definition}
    components:
      - componentName: db
        parameters: [{parameters}]
{more}"
    )
}

pub fn note(metadata: &str, text: &str) -> String {
    request(metadata, "note-exec", &format!("{{name: text, value: {text}}}"), "")
}

pub fn note_in_job(metadata: &str, text: &str) -> String {
    request(metadata, "note", &format!("{{name: text, value: {text}}}"), "")
}

/// The GitSyncSet `app`, with a member for each of `envs` that reads the folder of its name. `more` goes over its spec.
pub fn set(repo: &str, envs: &[&str], more: serde_json::Value) -> String {
    use serde_json::json;
    let elements: Vec<_> = envs.iter().map(|env| json!({"env": env})).collect();
    let template = json!({"metadata": {"name": "{{.env}}", "labels": {"env": "{{.env}}"}}, "spec": {"repo": repo, "path": "{{.env}}"}});
    let stages =
        json!([{"name": "staging", "selector": {"matchLabels": {"env": "staging"}}}, {"name": "prod", "selector": {}}]);
    let mut spec = json!({"generators": [{"list": {"elements": elements}}], "template": template, "stages": stages});
    json_patch::merge(&mut spec, &more);
    json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSyncSet", "metadata": {"name": "app"}, "spec": spec})
        .to_string()
}

/// A BatchRollout for `db`, which first writes this text to the journal.
pub fn with_backup(strategy: &str, text: &str) -> String {
    let backup =
        format!("  beforeRollout: {{opsDefinitionName: note-exec, parameters: [{{name: text, value: {text}}}]}}\n");
    batches("StatefulSet", "db", strategy, &backup)
}
