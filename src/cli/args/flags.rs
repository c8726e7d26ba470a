//! The flags of commands, in the groups that they share.

use crate::api::{
    ClusterRef, ClusterSecret, Decryption, ForgeKind, ForgeSpec, GitSyncSpec, HelmSettings, Layout, OnTheWay,
    RequestType, SecretRef, Upstream, local_path,
};
use crate::cli::{Exit, Stop};
use crate::destination::Ambient;
use crate::model::Time;
use crate::source::network::Allowed;
use clap::{Args, ValueEnum};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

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
    /// A Secret with the kubeconfig of the cluster to apply to [default: this cluster]
    #[arg(long, requires = "name", value_name = "NAME")]
    pub cluster_secret: Option<String>,
    /// The namespace of objects that name none [default: the GitSync's]
    #[arg(long, requires = "name", value_name = "NAMESPACE")]
    pub target_namespace: Option<String>,
    /// Make the target namespace if it is missing
    #[arg(long, requires = "name", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub create_namespace: Option<bool>,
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
    #[arg(long, requires = "name", value_name = "[NAMESPACE/]NAME")]
    pub secret: Option<String>,
    /// The forge to report to, and to ask about pull requests
    #[arg(long, requires = "name", value_name = "KIND", ignore_case = true)]
    pub forge: Option<ForgeKind>,
    /// A Secret with the age keys for files that sops has encrypted
    #[arg(long, requires = "name", value_name = "[NAMESPACE/]NAME")]
    pub decryption_secret: Option<String>,
    #[command(flatten)]
    pub chart: Chart,
    /// Push the records to Git notes
    #[arg(long, requires = "name", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub notes: Option<bool>,
    /// Where a first sync starts: `root` replays all history, a commit skips its operations, `notes` takes the ledger back
    #[arg(long, requires = "name", value_name = "REV")]
    pub from: Option<String>,
    /// With --from notes: run the operations after the last note
    #[arg(long, requires = "from")]
    run_ops: bool,
    /// With --from notes: remember the operations after the last note as skipped
    #[arg(long, requires = "from", conflicts_with = "run_ops")]
    skip_ops: bool,
}

#[derive(Args)]
pub struct Daemon {
    /// Serve only the GitSyncs with these labels
    #[arg(short = 'l', long, conflicts_with = "name")]
    pub selector: Option<String>,
    /// Serve only these namespaces and the daemon's own, which takes no cluster-wide rights
    #[arg(long, conflicts_with = "name", value_name = "A,B", value_delimiter = ',', value_parser = name)]
    pub namespaces: Vec<String>,
    /// Serve /healthz, /readyz, /metrics and /webhook here
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// Serve the dashboard here, over TLS and with sign-in [default: 127.0.0.1:7575]
    #[arg(long, value_name = "IP:PORT")]
    pub dashboard: Option<SocketAddr>,
    /// A TLS Secret with the dashboard's certificate; one that is missing is made, self-signed [default: a new one at each start]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub dashboard_secret: Option<String>,
    /// Serve no dashboard
    #[arg(long, conflicts_with_all = ["dashboard", "dashboard_secret"])]
    pub no_dashboard: bool,
    #[command(flatten)]
    pub tenants: Tenants,
    #[command(flatten)]
    pub lease: Lease,
}

#[derive(Args)]
pub struct Tenants {
    /// Let tenants reach this host although it is not public: a name, *.domain, an address or a range; repeat it for several
    #[arg(long, env = "LOCKSTEP_ALLOW_HOSTS", value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<Allowed>,
}

#[derive(Args)]
pub struct Install {
    /// Only the CRDs, and the admission policy that checks the name on an intervention
    #[arg(long)]
    pub crds: bool,
    /// Print the manifests instead of applying them
    #[arg(long)]
    pub print: bool,
    /// Where you pushed the image that the Dockerfile builds
    #[arg(long, conflicts_with = "crds", default_value = concat!("lockstep:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// Have this installation serve only the GitSyncs with these labels
    #[arg(short = 'l', long, conflicts_with = "crds")]
    pub selector: Option<String>,
    /// Give it rights only in these namespaces and its own [default: it is a cluster admin]
    #[arg(long, conflicts_with = "crds", value_name = "A,B", value_delimiter = ',', value_parser = name)]
    pub namespaces: Vec<String>,
    #[command(flatten)]
    pub tenants: Tenants,
}

#[derive(Args)]
pub struct Trail {
    /// Read only the notes of this repository or clone, and no cluster
    #[arg(long)]
    pub repo: Option<String>,
    /// Its branch [default: HEAD]
    #[arg(long, requires = "repo")]
    pub branch: Option<String>,
}

#[derive(Args)]
pub struct Filter {
    /// Only records that change this object, such as web or Deployment/web
    #[arg(long)]
    pub object: Option<String>,
    /// Only records whose author or signer has this in their name or address
    #[arg(long, value_name = "TEXT")]
    pub author: Option<String>,
    /// Only records that run a request with this in its name, or one of this definition
    #[arg(long, value_name = "NAME")]
    pub operation: Option<String>,
    /// Only records from this time on: 2030-01-31, 2030-01-31T12:00Z, or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, jiff::civil::Time::MIN))]
    pub since: Option<Time>,
    /// Only records up to this time; a date includes its day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, jiff::civil::Time::MAX))]
    pub until: Option<Time>,
}

/// A time without an offset is in UTC, as `log` prints them.
fn moment(text: &str, of_day: jiff::civil::Time) -> Result<Time, &'static str> {
    let civil = if text.contains(':') {
        text.parse().ok()
    } else {
        text.parse().ok().map(|date: jiff::civil::Date| date.to_datetime(of_day))
    };
    let ago = || Ambient::system().now().0.checked_sub(humantime::parse_duration(text).ok()?).ok();
    let moment = text.parse().ok().or_else(|| jiff::tz::TimeZone::UTC.to_timestamp(civil?).ok()).or_else(ago);
    moment.map(Time).ok_or("write a date, a time such as 2030-01-31T12:00Z, or a duration such as 2h")
}

pub fn on_the_way(run_ops: bool, skip_ops: bool) -> Option<OnTheWay> {
    run_ops.then_some(OnTheWay::Run).or(skip_ops.then_some(OnTheWay::Skip))
}

#[derive(Args, Default)]
pub struct Chart {
    /// Run that tool's Kustomizations or Applications as GitSyncs [default: Plain]
    #[arg(long, value_name = "LAYOUT", ignore_case = true)]
    pub layout: Option<Layout>,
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
pub enum Format {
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
    pub fn refuse_for_set(&self, name: &str) -> crate::cli::Result<()> {
        let message = format!("{name} is a set, so its template says what its members read");
        if self.over(Default::default()) == Default::default() { Ok(()) } else { Err(Stop(Exit::Usage, message)) }
    }

    pub fn operations(&self) -> Option<OnTheWay> {
        on_the_way(self.run_ops, self.skip_ops)
    }

    pub fn is_restore(&self) -> bool {
        self.from.as_deref() == Some("notes")
    }

    pub fn over(&self, mut spec: GitSyncSpec) -> GitSyncSpec {
        if let Some(repo) = &self.repo {
            // Another process, in another folder, may be the one that reads it.
            let absolute = local_path(repo).and_then(|path| path.canonicalize().or(std::path::absolute(path)).ok());
            spec.repo = absolute.map_or(repo.clone(), |path| path.to_string_lossy().into());
        }
        let fields = [&mut spec.branch, &mut spec.path, &mut spec.target_namespace, &mut spec.up_to];
        for (field, flag) in fields.into_iter().zip([&self.branch, &self.path, &self.target_namespace, &self.up_to]) {
            *field = flag.clone().or(field.take()).filter(|value| !value.is_empty());
        }
        spec.helm = self.chart.over(spec.helm);
        let secret = |text: &String| match text.split_once('/') {
            Some((namespace, name)) => SecretRef { name: name.into(), namespace: Some(namespace.into()) },
            None => SecretRef { name: text.clone(), namespace: None },
        };
        spec.secret_ref = self.secret.as_ref().map(secret).or(spec.secret_ref).filter(|it| !it.name.is_empty());
        let decryption = self.decryption_secret.as_ref().map(|it| Decryption { secret_ref: secret(it) });
        spec.decryption = decryption.or(spec.decryption).filter(|it| !it.secret_ref.name.is_empty());
        if let Some(name) = self.cluster_secret.clone() {
            spec.cluster =
                (!name.is_empty()).then(|| Box::new(ClusterRef::of(ClusterSecret { name, ..Default::default() })));
        }
        if let Some(kind) = self.forge {
            spec.forge.get_or_insert(ForgeSpec::of(kind)).kind = kind;
        }
        spec.layout = self.chart.layout.unwrap_or(spec.layout);
        spec.create_namespace = self.create_namespace.unwrap_or(spec.create_namespace);
        spec.upstream = self.upstream.or(spec.upstream);
        spec.notes = self.is_restore() || self.notes.unwrap_or(spec.notes);
        spec.health_timeout_seconds = self.health_timeout.map(|it| it.as_secs()).or(spec.health_timeout_seconds);
        spec
    }
}

pub(super) fn name(text: &str) -> Result<String, &'static str> {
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
