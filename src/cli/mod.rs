//! The command line.

mod args;
mod audit;
mod daemon;
mod declare;
mod ending;
mod fleet;
mod import;
mod install;
mod intervene;
mod offline;
mod ops;
mod plan;
mod print;
mod progress;
mod report;
mod schema;
mod session;
mod surroundings;
mod sync;

use crate::api::Verb;
use args::{Cli, Command, Format, Global, Ops};
use clap::{CommandFactory, Parser};
use session::Session;
use std::io::IsTerminal;
use std::process::ExitCode;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
}

/// Why a command ended early.
struct Stop(Exit, String);

type Result<T> = std::result::Result<T, Stop>;

impl<E: std::error::Error> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::failed(error.to_string())
    }
}

impl Stop {
    fn failed(message: impl Into<String>) -> Self {
        Self(Exit::Failed, message.into())
    }
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let is_daemon = matches!(command, Command::Run { .. });
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if is_daemon {
        restart_with_one_heap();
    }
    let level = if is_daemon { "lockstep=info" } else { "off" };
    let filter = EnvFilter::try_from_env("LOCKSTEP_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    let is_terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match global.log_format {
        Format::Json => logs.json().flatten_event(true).init(),
        Format::Text => logs.with_ansi(is_terminal).init(),
    }

    let ended = runtime().map_err(Stop::from).and_then(|runtime| {
        let ended = runtime.block_on(Box::pin(dispatch(command, &global)));
        // A fetch that hangs must not keep the process alive.
        runtime.shutdown_background();
        ended
    });
    let exit = ended.unwrap_or_else(|Stop(exit, message)| {
        print::error(&message);
        exit
    });
    ExitCode::from(exit as u8)
}

/// glibc gives each thread a heap, and each heap keeps the room that libgit2's 16 MiB cache once took in it, so memory
/// would grow with the commits. Without `unsafe`, only the environment that a program starts with can change that.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn restart_with_one_heap() {
    use std::os::unix::process::CommandExt;
    const HEAPS: &str = "MALLOC_ARENA_MAX";
    if let (None, Ok(program)) = (std::env::var_os(HEAPS), std::env::current_exe()) {
        // It returns only if it fails, and this process then serves as it is.
        drop(std::process::Command::new(program).args(std::env::args_os().skip(1)).env(HEAPS, "1").exec());
    }
}

/// Each thread that reads Git keeps memory of its own, so they are few. A child composes the units above it, deep in its stack.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 4);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores)
        .max_blocking_threads(8)
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()
}

async fn dispatch(command: Command, global: &Global) -> Result<Exit> {
    let session = || Session::open(global);
    let ask = async |verb, target, rev, operations| {
        intervene::ask(&session().await?, verb, target, rev, operations, false).await
    };
    match command {
        Command::Sync { name, source, timeout, lease, output } => {
            let session = session().await?;
            // If the API server is away, the sync of a GitSync waits for it.
            match session.find_set(&name).await.ok().flatten() {
                Some(set) => fleet::sync(&session, set, &source, timeout, &lease, &output).await,
                None => sync::sync(&session, &name, &source, timeout, &lease, &output).await,
            }
        }
        Command::Run { name, source, daemon } => daemon::run(global, name, &source, daemon).await,
        Command::Ui { name, port, no_open } => {
            daemon::ui(&session().await?, name, global.namespace.is_some(), port.unwrap_or(0), !no_open).await
        }
        Command::Plan { name, source, pull_request: Some(number), .. } => {
            plan::pull_request(&session().await?, &name, &source, number).await
        }
        Command::Plan { name, source, rev, expedite, output, .. } => {
            plan::plan(&session().await?, &name, &source, rev.as_deref(), expedite.as_deref(), output).await
        }
        Command::Validate { paths, chart, output } => offline::validate(&paths, &chart, global, &output).await,
        Command::Import { file } => import::import(&file),
        Command::Diff { name, source, output } => plan::diff(&session().await?, &name, &source, &output).await,
        Command::Jsonnet => offline::jsonnet(),
        Command::Render { path, chart, child, output } => {
            offline::render(&path, &chart, child.as_deref(), global, output).await
        }
        Command::Status { name: Some(name), output, .. } => {
            let session = session().await?;
            match session.find_set(&name).await? {
                Some(set) => fleet::status(&session, set, &output).await,
                None => report::status(&session, &name, &output).await,
            }
        }
        Command::Status { name: None, all_namespaces, output } => {
            report::overview(&session().await?, all_namespaces, &output).await
        }
        Command::Log { name, filter, trail, output } => audit::log(global, &name, &trail, &filter, &output).await,
        Command::Show { name, rev, output } => report::show(&session().await?, &name, &rev, &output).await,
        Command::Verify { name, trail, output } => audit::verify(global, &name, &trail, &output).await,
        Command::Approve(target) => ask(Verb::Approve, target, None, None).await,
        Command::Retry(target) => ask(Verb::Retry, target, None, None).await,
        Command::Skip(target) => ask(Verb::Skip, target, None, None).await,
        Command::Cancel(target) => ask(Verb::Cancel, target, None, None).await,
        Command::Suspend(target) => ask(Verb::Suspend, target, None, None).await,
        Command::Expedite { target, rev, with_earlier } => {
            intervene::ask(&session().await?, Verb::Expedite, target, Some(rev), None, with_earlier).await
        }
        Command::Resume { target, at, run_ops, skip_ops } => {
            ask(Verb::Resume, target, at, args::on_the_way(run_ops, skip_ops)).await
        }
        Command::Ops(Ops::List { output }) => ops::list(&session().await?, &output).await,
        Command::Ops(Ops::New(request)) => ops::new(&request, global).await,
        Command::Install(flags) => install::install(global, &flags).await,
        Command::Schema { markdown } => schema::schema(markdown),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lockstep", &mut script);
            print::line(String::from_utf8_lossy(&script).trim_end());
            Ok(Exit::Done)
        }
    }
}
