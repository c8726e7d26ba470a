//! Running commands, in the foreground and in the background.

use serde_json::Value;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    /// Standard output, then standard error.
    pub text: String,
}

pub fn run(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let (id, (sender, ended)) = (child.id(), std::sync::mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    // Longer than the command's own waits, which say more when they give up.
    let output = ended.recv_timeout(2 * super::patience()).unwrap_or_else(|_| {
        signal(id, "KILL");
        panic!("gave up waiting for {command:?}")
    });
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let text = format!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    // A sync that runs out of patience exits with 1, and must not pass for one that halted.
    assert!(!text.contains(&format!("timed out after {}", humantime::format_duration(super::patience()))), "{text}");
    Outcome { code: output.status.code().unwrap_or(-1), stdout, text }
}

fn signal(id: u32, name: &str) {
    run(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]), "").ok();
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "{words:?} is not in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn hides(self, words: &str) -> Self {
        assert!(!self.text.contains(words), "{words:?} is in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}", self.text))
    }
}

/// A background process that ends with the test.
pub struct Daemon {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file = log.reopen().unwrap();
        Self {
            child: command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    pub fn log(&self) -> String {
        let (mut file, mut text) = (self.log.reopen().unwrap(), String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    }

    /// The first URL in its log that follows these words, without its last slash.
    pub fn url(&self, words: &str) -> String {
        super::eventually(words, || {
            let log = self.log();
            let (scheme, rest) = log.split_once(words)?.1.split_once("http")?.1.split_once("://")?;
            Some(format!("http{scheme}://{}", rest.split_once('/')?.0))
        })
    }

    pub fn wait(mut self) -> Outcome {
        let status = super::eventually("the process to end", || self.child.try_wait().unwrap());
        Outcome { code: status.code().unwrap_or(-1), stdout: self.log(), text: self.log() }
    }

    /// SIGTERM, and a clean exit.
    pub fn stop(self) {
        self.signal("TERM");
        self.wait().ok();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let end = log.lines().skip(log.lines().count().saturating_sub(15));
            eprintln!("--- process {}\n{}", self.child.id(), end.collect::<Vec<_>>().join("\n"));
        }
    }
}
