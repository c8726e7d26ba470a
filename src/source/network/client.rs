//! An HTTP client that keeps to a [`Reach`].

use super::Reach;
use super::gateway::Gateway;
use std::io;

pub struct Client {
    pub http: reqwest::Client,
    gateway: Option<Gateway>,
}

impl Client {
    pub fn new(reach: &Reach, mut builder: reqwest::ClientBuilder) -> io::Result<Self> {
        let gateway = reach.gateway()?;
        if let Some(gateway) = &gateway {
            builder = builder.proxy(reqwest::Proxy::all(gateway.url()).map_err(io::Error::other)?);
        }
        Ok(Self { http: builder.build().map_err(io::Error::other)?, gateway })
    }

    /// Any status is an answer. The error never has the URL, which may be a secret.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Result<reqwest::Response, String> {
        let answer = request.send().await;
        match self.gateway.as_ref().and_then(Gateway::take_failure) {
            Some(failure) => Err(failure.to_string()),
            // reqwest gives a proxy no password after such a redirect.
            None if self.gateway.is_some() && answer.as_ref().is_ok_and(|it| it.status() == 407) => {
                Err("it redirects to another host over plain HTTP".into())
            }
            None => answer.map_err(|error| cause(&error)),
        }
    }
}

pub fn cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.skip(1).last().map_or("the request failed".into(), ToString::to_string)
}
