//! The alert rules, held against real metrics.

use super::{project, run};
use serde_json::{Value, json};
use std::process::Command;

/// Asserts that exactly these alerts fire if the metrics stay for 90 minutes as they were scraped. A counter of errors goes on rising.
#[track_caller]
pub fn assert_firing(scraped: &str, alerts: &[&str]) {
    let series = |line: &str| {
        let (name, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
        let step = if name.contains("_errors_total") { value } else { "0" };
        Some(json!({"series": name, "values": format!("{value}+{step}x90")}))
    };
    let input: Value = scraped.lines().chain([r#"up{job="lockstep"} 1"#]).filter_map(series).collect();
    let samples: Value =
        alerts.iter().map(|it| json!({"labels": format!("{{alertname=\"Lockstep{it}\"}}"), "value": 1})).collect();
    let check = json!({"expr": r#"group by (alertname) (ALERTS{alertstate="firing"})"#, "eval_time": "90m", "exp_samples": samples});
    let test = json!({"interval": "1m", "input_series": input, "promql_expr_test": [check]});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"rule_files": [project("examples/alerts.yaml")], "tests": [test]}).to_string())
        .unwrap();
    run(Command::new("promtool").args(["test", "rules"]).arg(file.path()), "").ok().says("SUCCESS");
}
