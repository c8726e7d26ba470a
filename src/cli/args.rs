//! The command line, as clap reads it.

mod flags;

pub use flags::{
    Chart, Daemon, Filter, Format, Install, Lease, NewRequest, Output, PlanFormat, RenderFormat, Source, Target, Trail,
    on_the_way,
};

use clap::{Args, Parser, Subcommand};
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
    /// Let a cluster's kubeconfig run a program and name files, for GitSyncs with this process's own rights
    #[arg(long, global = true, env = "LOCKSTEP_ALLOW_KUBECONFIG_PROGRAMS")]
    pub allow_kubeconfig_programs: bool,
    /// How to write logs
    #[arg(long, global = true, env = "LOCKSTEP_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create or update a GitSync, work through its queue, repair drift, and exit
    Sync {
        #[arg(value_parser = flags::name)]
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
        #[arg(value_parser = flags::name)]
        name: Option<String>,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// Open the dashboard, with the rights of your kubeconfig
    Ui {
        #[arg(value_parser = flags::name)]
        name: Option<String>,
        /// The port on 127.0.0.1 [default: a free one]
        #[arg(long)]
        port: Option<u16>,
        /// Only print the address
        #[arg(long)]
        no_open: bool,
    },
    /// Show the steps and diffs of the commits that wait, and write nothing
    Plan {
        #[arg(value_parser = flags::name)]
        name: String,
        #[command(flatten)]
        source: Source,
        /// Plan up to this commit, tag or branch
        #[arg(long)]
        rev: Option<String>,
        /// Plan the open commit as it would be after `expedite REV`
        #[arg(long, value_name = "REV", conflicts_with = "rev")]
        expedite: Option<String>,
        /// Plan this pull request as merged, and put the plan and a status on it; LOCKSTEP_FORGE_TOKEN may hold the token
        #[arg(long, value_name = "NUMBER", conflicts_with_all = ["rev", "expedite", "from", "output"])]
        pull_request: Option<u64>,
        /// How to print the plan
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: PlanFormat,
    },
    /// Show how the live objects differ from Git; exit 1 if any does
    Diff {
        #[arg(value_parser = flags::name)]
        name: String,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        output: Output,
    },
    /// Evaluate the Jsonnet on standard input, for another lockstep process
    #[command(hide = true)]
    Jsonnet,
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
        /// Print only the objects of this child
        #[arg(long, value_name = "NAME", requires = "layout")]
        child: Option<String>,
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
        #[arg(value_parser = flags::name)]
        name: String,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        trail: Trail,
        #[command(flatten)]
        output: Output,
    },
    /// Show what happened to one commit: steps, output and diffs
    Show {
        #[arg(value_parser = flags::name)]
        name: String,
        /// A commit id or its start, or HEAD for the newest record
        rev: String,
        #[command(flatten)]
        output: Output,
    },
    /// Check a GitSync's records against their hashes, Git and the notes
    Verify {
        #[arg(value_parser = flags::name)]
        name: String,
        #[command(flatten)]
        trail: Trail,
        #[command(flatten)]
        output: Output,
    },
    /// Open the gate at which a rollout, a deletion or a freeze waits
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
        /// Also apply what the commits before it change in the same objects
        #[arg(long)]
        with_earlier: bool,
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
    /// Put lockstep into the cluster, in the namespace lockstep unless -n names another
    Install(Install),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema of lockstep's kinds, for editors
    Schema {
        /// Print the field reference instead
        #[arg(long)]
        markdown: bool,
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
