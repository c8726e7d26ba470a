//! The occasions on which a lifecycle action fires.

use crate::model::{Digest, RECONFIGURE, SWITCHOVER};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Occasion {
    PostProvision,
    Account(String),
    /// These two name the pod.
    Join(String),
    Leave(String),
    Switchover {
        from: String,
        to: String,
    },
    PreTerminate,
    /// The pods are to load the configuration that has this digest.
    Reconfigure(Digest),
}

impl Occasion {
    pub fn action(&self) -> &'static str {
        match self {
            Self::PostProvision => "postProvision",
            Self::Account(_) => "accountProvision",
            Self::Join(_) => "memberJoin",
            Self::Leave(_) => "memberLeave",
            Self::Switchover { .. } => SWITCHOVER,
            Self::PreTerminate => "preTerminate",
            Self::Reconfigure(_) => RECONFIGURE,
        }
    }

    /// The pod that it is about.
    pub fn pod(&self) -> Option<&str> {
        match self {
            Self::Join(pod) | Self::Leave(pod) | Self::Switchover { from: pod, .. } => Some(pod),
            Self::PostProvision | Self::Account(_) | Self::PreTerminate | Self::Reconfigure(_) => None,
        }
    }

    /// How the inventory remembers it, if it is to fire only once for a workload.
    pub fn mark(&self) -> Option<String> {
        match self {
            Self::PostProvision => Some(self.action().into()),
            Self::Account(name) => Some(format!("account {name}")),
            _ => None,
        }
    }

    pub fn title(&self, workload: &impl std::fmt::Display) -> String {
        match self {
            Self::Account(name) | Self::Join(name) | Self::Leave(name) => {
                format!("{} for {name} of {workload}", self.action())
            }
            Self::Switchover { from, to } => format!("switchover from {from} to {to} of {workload}"),
            Self::PostProvision | Self::PreTerminate | Self::Reconfigure(_) => {
                format!("{} of {workload}", self.action())
            }
        }
    }
}
