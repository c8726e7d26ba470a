//! A door in front of the real API server, which a test can shut, jam, or have turn requests away.

use super::{Daemon, World, api, eventually};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

pub enum Fate {
    Pass,
    /// Answered with this HTTP status, and never sent on.
    Refuse(u16),
    /// Sent on, but the answer is lost.
    Unanswered,
    /// Kept until [`Proxy::release`].
    Delay,
}

type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

#[derive(Default)]
struct State {
    is_shut: bool,
    rule: Option<Rule>,
    connections: Vec<TcpStream>,
    requests: Vec<String>,
    delayed: usize,
    is_released: bool,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    pub url: String,
    state: Arc<(Mutex<State>, Condvar)>,
    _upstream: Daemon,
}

impl Proxy {
    pub fn start(world: &World) -> Self {
        Self::before(world, &api::kubeconfig())
    }

    pub fn before(world: &World, kubeconfig: &str) -> Self {
        let flags = ["proxy", "--port=0", "--reject-paths=^$", "--kubeconfig", kubeconfig];
        let upstream = Daemon::start(Command::new("kubectl").args(flags));
        let address = eventually("kubectl proxy", || {
            Some(upstream.log().split_once("serve on ")?.1.split_once('\n')?.0.to_string())
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        let kubeconfig = world.folder.path().join(format!("kubeconfig-{}", own.port()));
        let text = format!(
            "current-context: a\nclusters: [{{name: a, cluster: {{server: 'http://{own}'}}}}]\ncontexts: [{{name: a, context: {{cluster: a}}}}]"
        );
        std::fs::write(&kubeconfig, text).unwrap();
        let state = Arc::<(Mutex<State>, Condvar)>::default();
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || {
            for (client, state) in listener.incoming().flatten().map_while(|client| Some((client, weak.upgrade()?))) {
                let address = address.clone();
                std::thread::spawn(move || relay(client, &address, &state));
            }
        });
        Self { kubeconfig, url: format!("http://{own}"), state, _upstream: upstream }
    }

    pub fn daemon(&self, world: &World) -> Command {
        let mut command = world.daemon_command();
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Shutting it also cuts the connections that are open.
    pub fn shut(&self, is_shut: bool) {
        let mut state = self.state.0.lock().unwrap();
        state.is_shut = is_shut;
        state.connections.drain(..).filter(|_| is_shut).for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }

    /// The rule sees each request's method and path.
    pub fn rule(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        self.state.0.lock().unwrap().rule = Some(Box::new(rule));
    }

    pub fn delayed(&self) -> usize {
        self.state.0.lock().unwrap().delayed
    }

    /// Sends the delayed requests on, and waits until the API server has answered them.
    pub fn release(&self) {
        self.state.0.lock().unwrap().is_released = true;
        self.state.1.notify_all();
        super::until("the delayed requests to be answered", || self.delayed() == 0);
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.0.lock().unwrap().requests)
    }
}

/// One whole request, and its method and path.
fn read_request(client: &mut TcpStream) -> Option<(Vec<u8>, String)> {
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    while !bytes.ends_with(b"\r\n\r\n") {
        client.read_exact(&mut byte).ok()?;
        bytes.push(byte[0]);
    }
    let head = String::from_utf8_lossy(&bytes).into_owned();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
    client.take(length).read_to_end(&mut bytes).ok()?;
    Some((bytes, head.split(" HTTP/").next()?.into()))
}

fn relay(mut client: TcpStream, address: &str, (state, released): &(Mutex<State>, Condvar)) -> Option<()> {
    let mut server = TcpStream::connect(address).ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    state.lock().unwrap().connections.push(client.try_clone().ok()?);
    let (mut answers, mut back) = (server.try_clone().ok()?, client.try_clone().ok()?);
    std::thread::spawn(move || (std::io::copy(&mut answers, &mut back), back.shutdown(Shutdown::Both)));
    while let Some((request, line)) = read_request(&mut client) {
        let mut guard = state.lock().unwrap();
        if guard.is_shut {
            break;
        }
        guard.requests.push(line.clone());
        let fate = guard.rule.as_mut().map_or(Fate::Pass, |rule| rule(&line));
        let is_delayed = matches!(fate, Fate::Delay);
        guard.delayed += usize::from(is_delayed);
        drop(released.wait_while(guard, |state| is_delayed && !state.is_released));
        match fate {
            Fate::Pass => server.write_all(&request).ok()?,
            Fate::Refuse(code) => {
                // As many servers do, it tells each refusal from the last.
                let message = format!("request {}: turned away", fastrand::u32(..));
                let body = format!(r#"{{"kind":"Status","status":"Failure","code":{code},"message":"{message}"}}"#);
                write!(
                    client,
                    "HTTP/1.1 {code} No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )
                .ok()?;
                break;
            }
            Fate::Unanswered | Fate::Delay => {
                let mut aside = TcpStream::connect(address).ok()?;
                aside.write_all(&request).and_then(|()| aside.read_exact(&mut [0])).ok()?;
                state.lock().unwrap().delayed -= usize::from(is_delayed);
                break;
            }
        }
        if line.contains("/exec?") {
            drop(std::io::copy(&mut client, &mut server));
            break;
        }
    }
    client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both)).ok()
}
