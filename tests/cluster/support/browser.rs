//! A real Chromium, driven through WebDriver.

use super::{Daemon, Json, eventually, until, web};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    _driver: Daemon,
}

impl Browser {
    pub fn start() -> Self {
        let port = web::free_port();
        let driver = Daemon::start(Command::new("chromedriver").arg(format!("--port={port}")));
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        flags.extend((std::fs::metadata("/proc/self").unwrap().uid() == 0).then_some("--no-sandbox"));
        let (url, wanted) = (
            format!("http://127.0.0.1:{port}/session"),
            json!({"capabilities": {"alwaysMatch": {"acceptInsecureCerts": true, "goog:chromeOptions": {"args": flags}}}}),
        );
        let (code, text) =
            eventually("the driver", || Some(web::ask("POST", &url, &[], &wanted)).filter(|(code, _)| *code != 0));
        assert_eq!(code, 200, "{text}");
        Self {
            session: format!("{url}/{}", serde_json::from_str::<Value>(&text).unwrap().text("value.sessionId")),
            _driver: driver,
        }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let (code, text) = web::ask("POST", &format!("{}/{path}", self.session), &[], &body);
        assert_eq!(code, 200, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each element that a selector finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = format!(
            "Array.from(document.querySelectorAll('{selector}'), it => it.innerText.replace(/\\s+/g, ' ').trim())"
        );
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    #[track_caller]
    pub fn await_text(&self, words: &str) {
        let mut shown = String::new();
        until(words, || {
            let text = self.texts("body").concat();
            if text != shown {
                println!("the page reads: {text}");
            }
            shown = text;
            shown.contains(words)
        });
    }

    /// Presses each character's key.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        self.post(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Value>()}]}),
        );
    }

    /// Tabs to the link or button that has these words, and presses Enter.
    #[track_caller]
    pub fn choose(&self, words: &str) {
        let is_there = |_| {
            self.press(TAB);
            self.texts(":focus-visible").concat().contains(words)
        };
        assert!((0..60).any(is_there), "Tab does not reach {words}");
        self.press(ENTER);
    }

    /// Puts text into a field, as pasting does, and presses Enter.
    pub fn submit(&self, field: &str, text: &str) {
        self.evaluate(&format!("document.getElementById('{field}').focus()"));
        self.devtools("Input.insertText", json!({"text": text}));
        self.press(ENTER);
    }

    pub fn emulate(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Keeps a picture of the whole page, if `LOCKSTEP_SCREENSHOTS` names a folder.
    pub fn picture(&self, name: &str) {
        let Some(folder) = std::env::var_os("LOCKSTEP_SCREENSHOTS") else { return };
        let clip = json!({"x": 0, "y": 0, "width": self.evaluate("innerWidth"), "height": self.evaluate("document.body.offsetHeight"), "scale": 1});
        let shot = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        std::fs::write(
            std::path::Path::new(&folder).join(format!("{name}.png")),
            BASE64_STANDARD.decode(shot.text("data")).unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        web::ask("DELETE", &self.session, &[], &Value::Null);
    }
}
