//! What is around each page, and the pages that are about no GitSync.

use maud::{DOCTYPE, Markup, html};

pub struct Page {
    title: String,
    body: Markup,
    /// Whether it follows what it shows. One with a form must stay as the person read it.
    is_live: bool,
}

impl Page {
    pub fn live(title: String, body: Markup) -> Self {
        Self { title, body, is_live: true }
    }

    pub fn still(title: String, body: Markup) -> Self {
        Self { title, body, is_live: false }
    }

    pub fn document(&self, viewer: Option<&str>, may_sign_out: bool) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · lockstep" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/style.css";
                    script type="module" src="/live.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to content" }
                    header.top {
                        a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "lockstep" }
                        @if viewer.is_some() {
                            form.search action="/" role="search" {
                                input #search type="search" name="q" placeholder="Search  /" aria-label="Search by name, repository, phase or commit";
                            }
                        }
                        span #connection role="status" {}
                        @if let Some(name) = viewer {
                            form.viewer method="post" action="/sign-out" { span.quiet { (name) } @if may_sign_out { button { "Sign out" } } }
                        }
                    }
                    main #main tabindex="-1" data-live[self.is_live] { (self.body) }
                }
            }
        }
    }
}

/// With `may_pass`, the page comes by itself once it can be shown.
pub fn error(message: &str, back: &str, may_pass: bool) -> Page {
    let body =
        html! { section.notice.bad { h1 { "That did not work" } p { (message) } p { a href=(back) { "Go back" } } } };
    Page { title: "Error".into(), body, is_live: may_pass }
}

pub fn sign_in(next: &str, complaint: &str) -> Page {
    let body = html! {
        form.ask method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if !complaint.is_empty() { p.notice.bad role="alert" { (complaint) } }
            input type="hidden" name="next" value=(next);
            label for="token" { "Your Kubernetes token" }
            input #token type="password" name="token" required autofocus autocomplete="off";
            p.quiet {
                "You see and do here what it lets you see and do with kubectl. For a ServiceAccount, "
                code { "kubectl create token NAME" } " prints one. If your kubeconfig has no token, run " code { "lockstep ui" } " instead."
            }
            p { button.main { "Sign in" } }
        }
    };
    Page::still("Sign in".into(), body)
}
