//! Jsonnet. A program may never end, so it runs in a process of its own, which is handed all the files that it can import.

use super::build::Tree;
use super::manifest::{self, Content};
use crate::api::foreign::argo_source::Jsonnet;
use crate::model::{Files, Origin, Problem, folder_of, join};
use crate::source::git;
use crate::source::tool::Tool;
use regex::Regex;
use rsjsonnet_lang::interner::InternedStr;
use rsjsonnet_lang::program::{
    Callbacks, EvalErrorKind, EvalStackTraceItem, ImportError, LoadError, NativeError, Program, Thunk,
    Value as Evaluated,
};
use rsjsonnet_lang::span::{SpanContextId, SpanId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

const MAX_FILES: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sources {
    texts: BTreeMap<String, String>,
    options: Jsonnet,
}

fn candidates<'a>(from: &'a str, path: &'a str, options: &'a Jsonnet) -> impl Iterator<Item = String> {
    let libraries = options.libraries.iter().rev().map(String::as_str);
    [folder_of(from)].into_iter().chain(libraries).filter_map(move |folder| join(folder, path))
}

impl Sources {
    /// The programs among `files`, and all that they may import, which is added to `files`. An import's path is a literal.
    pub fn gather(tree: &dyn Tree, files: &mut Files, options: Jsonnet) -> git::Result<Self> {
        let mut unread: Vec<_> = files.keys().filter(|it| it.ends_with(".jsonnet")).map(|it| it.to_string()).collect();
        let import =
            (!unread.is_empty()).then(|| Regex::new(r#"\bimport(?:str|bin)?\s*@?["']([^"'\n]+)["']"#).ok()).flatten();
        let mut sources = Self { texts: BTreeMap::new(), options };
        while let Some(file) = unread.pop().filter(|_| sources.texts.len() < MAX_FILES) {
            if sources.texts.contains_key(&file) {
                continue;
            }
            let listing = super::list_through_links(tree, &file)?;
            let target = listing.targets.get(&*file).and_then(|it| it.first()).map_or(&*file, |[_, own]| own);
            let Some(id) = listing.files.get(target) else { continue };
            let text = super::yaml::decode(&tree.read(*id)?.unwrap_or_default()).unwrap_or_default();
            for found in import.iter().flat_map(|import| import.captures_iter(&text)) {
                unread.extend(candidates(&file, &found[1], &sources.options));
            }
            files.entry(target.into()).or_insert(*id);
            sources.texts.insert(file, text);
        }
        Ok(sources)
    }

    pub async fn evaluate(&self, file: &Arc<str>, namespace: &str) -> Content {
        let run = async {
            let input = json!([file, self]).to_string();
            let printed = Tool::this_program("jsonnet", Path::new("/nonexistent"))?.run(input.as_bytes()).await?;
            serde_json::from_slice::<Result<Value, Box<Problem>>>(&printed).map_err(|error| error.to_string())
        };
        let value = run.await.unwrap_or_else(|cause| Err(Problem::new(cause, "Correct it in a new commit.").into()));
        let origin = Origin { file: file.clone(), line: 0, blob: None };
        match value.and_then(|it| manifest::objects_of(it, namespace, &origin, false)) {
            Ok(objects) => Content::Objects(objects),
            Err(problem) if problem.file.is_some() => Content::Broken(*problem),
            Err(problem) => Content::Broken(problem.in_file(file, None)),
        }
    }
}

struct Importer<'a, 'p> {
    sources: &'a Sources,
    files: Vec<(SpanContextId, String)>,
    loaded: BTreeMap<String, Thunk<'p>>,
    unloadable: Option<Problem>,
}

/// The library's errors have no words of their own, so this gives their names.
fn words(error: &impl std::fmt::Debug) -> String {
    let text = format!("{error:?}");
    Regex::new(r"\w*span: SpanId[({][^)}]*[)}],? ?").map_or(text.clone(), |span| span.replace_all(&text, "").into())
}

impl<'p> Importer<'_, 'p> {
    fn problem(&self, program: &Program, message: String, spans: impl IntoIterator<Item = SpanId>) -> Problem {
        let place = |span| {
            let (context, start, _) = program.span_manager().get_span(span);
            let (_, file) = self.files.iter().find(|(it, _)| *it == context)?;
            Some((file, self.sources.texts.get(file)?.get(..start)?.matches('\n').count() + 1))
        };
        let problem = Problem::new(format!("jsonnet: {message}"), "Correct it in a new commit.");
        spans
            .into_iter()
            .find_map(place)
            .map_or(problem.clone(), |(file, line)| problem.in_file(file, line.try_into().ok()))
    }

    fn load(&mut self, program: &mut Program<'p>, name: &str, text: &str) -> Result<Thunk<'p>, Box<Problem>> {
        let (context, _) = program.span_manager_mut().insert_source_context(text.len());
        self.files.push((context, name.into()));
        program.load_source(context, text.as_bytes(), true, name).map_err(|error| {
            Box::new(match &error {
                LoadError::Parse(rsjsonnet_lang::parser::ParseError::Expected { span, instead, .. }) => {
                    self.problem(program, format!("unexpected {instead:?}"), [*span])
                }
                _ => self.problem(program, words(&error), []).in_file(name, None),
            })
        })
    }

    fn find(&self, program: &Program, from: SpanId, path: &str) -> Result<(String, String), ImportError> {
        let context = program.span_manager().get_span(from).0;
        let from = self.files.iter().find(|(it, _)| *it == context).map_or("", |(_, file)| file);
        let found = candidates(from, path, &self.sources.options).find_map(|it| self.sources.texts.get_key_value(&it));
        found.map(|(name, text)| (name.clone(), text.clone())).ok_or(ImportError)
    }
}

impl<'p> Callbacks<'p> for Importer<'_, 'p> {
    fn import(&mut self, program: &mut Program<'p>, from: SpanId, path: &str) -> Result<Thunk<'p>, ImportError> {
        let (name, text) = self.find(program, from, path)?;
        if let Some(thunk) = self.loaded.get(&name) {
            return Ok(thunk.clone());
        }
        let thunk = self.load(program, &name, &text).map_err(|problem| self.unloadable = Some(*problem));
        Ok(self.loaded.entry(name).or_insert(thunk.map_err(|()| ImportError)?).clone())
    }

    fn import_str(&mut self, program: &mut Program<'p>, from: SpanId, path: &str) -> Result<String, ImportError> {
        self.find(program, from, path).map(|(_, text)| text)
    }

    fn import_bin(&mut self, program: &mut Program<'p>, from: SpanId, path: &str) -> Result<Vec<u8>, ImportError> {
        self.import_str(program, from, path).ok().filter(|text| !text.is_empty()).map(Into::into).ok_or(ImportError)
    }

    fn trace(&mut self, _: &mut Program<'p>, _: &str, _: &[EvalStackTraceItem]) {}

    fn native_call(
        &mut self,
        _: &mut Program<'p>,
        _: InternedStr<'p>,
        _: &[Evaluated<'p>],
    ) -> Result<Evaluated<'p>, NativeError> {
        Err(NativeError)
    }
}

/// The other process's part.
pub fn evaluate_here((file, sources): (String, Sources)) -> Result<Value, Box<Problem>> {
    let arena = rsjsonnet_lang::arena::Arena::new();
    let mut program = Program::new(&arena);
    let mut importer = Importer { sources: &sources, files: Vec::new(), loaded: BTreeMap::new(), unloadable: None };
    for (name, code) in BTreeMap::from_iter(sources.options.variables.clone()) {
        let value = importer.load(&mut program, "", &code)?;
        program.add_ext_var(program.intern_str(&name), &value);
    }
    let arguments: Vec<_> = sources.options.arguments.iter().map(|(name, code)| format!("{name}=({code})")).collect();
    let call =
        format!("local it = import {}; if std.isFunction(it) then it({}) else it", json!(file), arguments.join(","));
    let thunk = importer.load(&mut program, "", &call)?;
    let text = program.eval_value(&thunk, &mut importer).and_then(|value| program.manifest_json(&value, false));
    let text = text.map_err(|error| {
        let (message, span) = match error.kind {
            EvalErrorKind::ExplicitError { span, message } => (message, Some(span)),
            EvalErrorKind::AssertFailed { span, message } => {
                (message.unwrap_or("an assertion fails".into()), Some(span))
            }
            EvalErrorKind::ImportFailed { span, path } => (format!("the repository has no {path}"), Some(span)),
            EvalErrorKind::UnknownObjectField { span, field_name } => {
                (format!("there is no field {field_name}"), Some(span))
            }
            other => (words(&other), None),
        };
        let calls = error.stack_trace.iter().rev().filter_map(|it| match it {
            EvalStackTraceItem::Expr { span } => Some(*span),
            _ => None,
        });
        importer.unloadable.take().unwrap_or_else(|| importer.problem(&program, message, span.into_iter().chain(calls)))
    })?;
    Ok(serde_json::from_str(&text).map_err(|error| Problem::new(error.to_string(), ""))?)
}
