//! A watch reads the log of writes.

use super::{Cluster, FIRST_VERSION, Kind, Request};
use serde_json::Value;
use std::sync::Arc;

pub struct Watch {
    request: Request,
    kind: Kind,
    /// How many writes it has looked at.
    read: usize,
}

impl Watch {
    pub fn new(request: Request) -> Self {
        let version: usize = request.parameter("resourceVersion").parse().unwrap();
        Self { kind: request.target().unwrap().0, read: version - FIRST_VERSION, request }
    }

    /// The events since the last call, one a line.
    pub fn news(&mut self, cluster: &Cluster) -> String {
        let mut lines = String::new();
        for write in &cluster.log[self.read..] {
            self.read += 1;
            let selected = |it: &Option<Arc<Value>>| it.clone().filter(|it| self.request.selects(it));
            let (event, object) =
                match (write.kind == self.kind).then(|| (selected(&write.before), selected(&write.after))) {
                    Some((None, Some(object))) => ("ADDED", object),
                    Some((Some(_), Some(object))) => ("MODIFIED", object),
                    Some((Some(mut last), None)) => {
                        Arc::make_mut(&mut last)["metadata"]["resourceVersion"] =
                            (FIRST_VERSION + self.read).to_string().into();
                        ("DELETED", last)
                    }
                    _ => continue,
                };
            lines += &format!("{{\"type\":\"{event}\",\"object\":{}}}\n", self.request.show(&object));
        }
        lines
    }
}
