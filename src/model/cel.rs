//! Flux's health checks, which are CEL expressions over an object's fields.

use cel::{Context, Program};
use serde_json::Value;

/// The parser is recursive, and comprehensions within each other multiply.
const LONGEST: usize = 2000;
const MOST_BRACKETS: usize = 40;

fn compile(expression: &str) -> Result<Program, String> {
    if expression.len() > LONGEST || expression.matches(['(', '[', '{']).count() > MOST_BRACKETS {
        return Err(format!("it has more than {LONGEST} characters or {MOST_BRACKETS} brackets"));
    }
    Program::compile(expression).map_err(|error| error.to_string().lines().next().unwrap_or_default().into())
}

/// Why it does not parse. An empty one is simply absent.
pub fn fault_of(expression: &str) -> Option<String> {
    (!expression.is_empty()).then(|| compile(expression).err()).flatten()
}

/// It fails where a field that it reads is not there yet.
pub fn holds(expression: &str, object: &Value) -> Result<bool, String> {
    let steps = Steps::default();
    let mut context = Context::default();
    context.set_interrupt(&steps);
    for (name, value) in object.as_object().into_iter().flatten() {
        context.add_variable(name, value).map_err(|error| error.to_string())?;
    }
    Ok(compile(expression)?.execute(&context).map_err(|error| error.to_string())? == cel::Value::Bool(true))
}

/// Ends an evaluation that has gone on for too long, by no clock.
#[derive(Default)]
struct Steps(std::sync::atomic::AtomicU32);

impl cel::Interrupt for Steps {
    fn is_interrupted(&self) -> bool {
        self.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 100_000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_reads_the_objects_fields() {
        let object = serde_json::json!({
            "metadata": {"generation": 2},
            "status": {"observedGeneration": 2, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let ready = "status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')";
        assert_eq!(holds(ready, &object), Ok(true));
        assert_eq!(
            holds("status.observedGeneration != metadata.generation || metadata.generation != 2", &object),
            Ok(false)
        );
        assert!(holds("spec.absent", &object).is_err() && fault_of("a ==").is_some());
    }
}
