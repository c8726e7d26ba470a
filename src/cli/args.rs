//! The command line, as clap reads it.

use crate::api::{GitSyncSpec, HelmSettings, RequestType, SecretRef, Upstream};
use clap::{Args, Parser, Subcommand, ValueEnum};
use std::path::PathBuf;
use std::time::Duration;

/// Applies a Git branch to a Kubernetes cluster one commit at a time, in order.
#[derive(Parser)]
#[command(name = "lockstep", version, max_term_width = 110)]
#[command(after_help = "Exit status: 0 done; 1 failed, rejected or halted; 2 usage; 3 waiting for a person.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The GitSync's namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Where clones are kept [default: the user's cache folder]
    #[arg(long, global = true, env = "LOCKSTEP_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create or update a GitSync, work through its queue, repair drift, and exit
    Sync {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        source: Source,
        /// Give up after this long; the next sync goes on from there
        #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
        timeout: Duration,
        #[command(flatten)]
        lease: Lease,
        #[command(flatten)]
        output: Output,
    },
    /// Run the daemon, for one GitSync or for all
    Run {
        #[arg(value_parser = name)]
        name: Option<String>,
        #[command(flatten)]
        source: Source,
        /// Serve only the GitSyncs with these labels
        #[arg(short = 'l', long, conflicts_with = "name")]
        selector: Option<String>,
        #[command(flatten)]
        lease: Lease,
    },
    /// Show the steps and diffs of the commits that wait, and write nothing
    Plan {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        source: Source,
        /// Plan up to this commit, tag or branch
        #[arg(long)]
        rev: Option<String>,
        #[arg(long, hide = true, value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
        /// How to print the plan
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: PlanFormat,
    },
    /// Show how the live objects differ from the applied commit; exit 1 if any does
    Diff {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Print a GitSync for each Argo CD Application or Flux Kustomization in a file
    Import { file: PathBuf },
    /// Check folders or files of manifests, without a cluster
    Validate {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        chart: Chart,
        #[command(flatten)]
        output: Output,
    },
    /// Print the objects of a folder or a file as lockstep reads them, without a cluster
    Render {
        path: PathBuf,
        #[command(flatten)]
        chart: Chart,
        /// How to print the objects
        #[arg(short, long, default_value = "yaml", value_name = "FORMAT")]
        output: RenderFormat,
    },
    /// Show where a queue is, what is wrong, and the commands that go on
    Status {
        /// Without a name, lists the namespace's GitSyncs
        name: Option<String>,
        /// List the GitSyncs of all namespaces
        #[arg(short = 'A', long, conflicts_with = "name")]
        all_namespaces: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List a GitSync's records, oldest first
    Log {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Show what happened to one commit: steps, output and diffs
    Show {
        #[arg(value_parser = name)]
        name: String,
        /// A commit id or its start, or HEAD for the newest record
        rev: String,
        #[command(flatten)]
        output: Output,
    },
    /// Check the hash chain of a GitSync's records
    Verify {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Open the gate at which a rollout or a deletion waits
    Approve(Target),
    /// Run the failed step again
    Retry(Target),
    /// Give up the failed step, and go on
    Skip(Target),
    /// Stop the running step, which then counts as failed
    Cancel(Target),
    /// Move a waiting commit up into the open one, operations included
    Expedite {
        #[command(flatten)]
        target: Target,
        rev: String,
    },
    /// Stop all writes, drift repair included
    Suspend(Target),
    /// End a suspension, or with --at jump to a commit
    Resume {
        #[command(flatten)]
        target: Target,
        /// Jump to this commit, also after a force-push
        #[arg(long, value_name = "REV")]
        at: Option<String>,
        /// Run the operations that lie on the way
        #[arg(long, requires = "at")]
        run_ops: bool,
        /// Remember the operations that lie on the way as skipped
        #[arg(long, requires = "at", conflicts_with = "run_ops")]
        skip_ops: bool,
    },
    /// List operations, or write a request to commit
    #[command(subcommand)]
    Ops(Ops),
    /// Put lockstep's CRDs into the cluster
    Install {
        /// Only the CRDs
        #[arg(long, required = true)]
        crds: bool,
        /// Print the manifests instead of applying them
        #[arg(long)]
        print: bool,
    },
}

#[derive(Subcommand)]
pub enum Ops {
    /// List the namespace's OpsDefinitions with their parameters, and its requests
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Print a uniquely named OpsRequest to commit
    New(NewRequest),
}

#[derive(Args)]
pub struct NewRequest {
    /// The name of an OpsDefinition
    #[arg(required_unless_present = "kind")]
    pub definition: Option<String>,
    /// A request type that needs no definition
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    pub kind: Option<RequestType>,
    /// The pods' app.kubernetes.io/instance label
    #[arg(long)]
    pub cluster: String,
    /// A component to act on; repeat it for several
    #[arg(long, required = true)]
    pub component: Vec<String>,
    /// A parameter; repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Take the definition from this folder or file, not from the cluster
    #[arg(short = 'f', long, value_name = "PATH")]
    pub from: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    #[arg(value_parser = name)]
    pub name: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

/// A flag that is left out keeps the GitSync's value, and an empty one clears it.
#[derive(Args)]
pub struct Source {
    /// The repository: a URL or a local path
    #[arg(long, requires = "name")]
    pub repo: Option<String>,
    /// The branch [default: the remote's HEAD]
    #[arg(long, requires = "name")]
    pub branch: Option<String>,
    /// The folder of manifests [default: the root]
    #[arg(long, requires = "name")]
    pub path: Option<String>,
    /// The namespace of objects that name none [default: the GitSync's]
    #[arg(long, requires = "name", value_name = "NAMESPACE")]
    pub target_namespace: Option<String>,
    /// A tag or commit to stop at
    #[arg(long, requires = "name", value_name = "REV")]
    pub up_to: Option<String>,
    /// What to do with upstream's kinds where the cluster serves them
    #[arg(long, requires = "name", value_name = "CHOICE", ignore_case = true)]
    pub upstream: Option<Upstream>,
    /// How long a wave may take to become healthy [default: 10m]
    #[arg(long, requires = "name", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub health_timeout: Option<Duration>,
    /// A Secret with the repository's credentials [default: your SSH agent or credential helper]
    #[arg(long, requires = "name", value_name = "NAME")]
    pub secret: Option<String>,
    #[command(flatten)]
    pub chart: Chart,
    /// Where a first sync starts: `root` replays all history, a commit skips its operations
    #[arg(long, requires = "name", value_name = "REV")]
    pub from: Option<String>,
}

#[derive(Args, Default)]
pub struct Chart {
    /// A Helm values file, from the chart's folder; repeat it for several
    #[arg(long, value_name = "FILE")]
    values: Vec<String>,
    /// The name of the Helm release [default: the GitSync's]
    #[arg(long, value_name = "NAME")]
    release_name: Option<String>,
}

impl Chart {
    pub fn over(&self, mut helm: HelmSettings) -> HelmSettings {
        if !self.values.is_empty() {
            helm.value_files = self.values.iter().filter(|file| !file.is_empty()).cloned().collect();
        }
        HelmSettings {
            release_name: self.release_name.clone().or(helm.release_name).filter(|name| !name.is_empty()),
            ..helm
        }
    }
}

#[derive(Args)]
pub struct Lease {
    /// How long after this process dies another takes over
    #[arg(long, env = "LOCKSTEP_LEASE_SECONDS", default_value = "10", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub lease_seconds: u64,
}

#[derive(Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RenderFormat {
    Yaml,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}

impl Source {
    pub fn over(&self, mut spec: GitSyncSpec) -> GitSyncSpec {
        if let Some(repo) = &self.repo {
            // Another process, in another folder, may be the one that reads it.
            let absolute =
                crate::git::local_path(repo).and_then(|path| path.canonicalize().or(std::path::absolute(path)).ok());
            spec.repo = absolute.map_or(repo.clone(), |path| path.to_string_lossy().into());
        }
        let fields = [&mut spec.branch, &mut spec.path, &mut spec.target_namespace, &mut spec.up_to];
        for (field, flag) in fields.into_iter().zip([&self.branch, &self.path, &self.target_namespace, &self.up_to]) {
            *field = flag.clone().or(field.take()).filter(|value| !value.is_empty());
        }
        spec.helm = self.chart.over(spec.helm);
        spec.secret_ref =
            self.secret.clone().map(|name| SecretRef { name }).or(spec.secret_ref).filter(|it| !it.name.is_empty());
        spec.upstream = self.upstream.or(spec.upstream);
        spec.health_timeout_seconds = self.health_timeout.map(|it| it.as_secs()).or(spec.health_timeout_seconds);
        spec
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |part: &str| {
        part.starts_with(is_plain) && part.ends_with(is_plain) && part.chars().all(|c| is_plain(c) || c == '-')
    };
    let is_valid = text.len() <= 63 && text.split('.').all(is_label);
    is_valid.then(|| text.into()).ok_or("a name has up to 63 lower-case letters, digits, dots and hyphens")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
