//! Tells the random parts of a text from the rest, given several samples of it. Pure.

use regex::Regex;
use std::collections::HashMap;
use std::sync::LazyLock;

const PEM: &str = r"-----BEGIN [A-Z ]+-----[A-Za-z0-9+/=\s]+-----END [A-Z ]+-----";
/// How much of the text before a random part is used to find it again.
const CONTEXT: usize = 60;

/// A random part, as each sample has it. Two that are equal are one value that a template printed twice.
pub type Hole = Vec<String>;
/// The value to keep for each random part.
pub type Fillings = HashMap<Hole, String>;

#[derive(Default)]
pub struct Shape {
    /// Each random part, with the fixed text before it.
    parts: Vec<(String, Hole)>,
    end: String,
}

fn tokens(text: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("{PEM}|[A-Za-z0-9]+|(?s:.)")).ok());
    TOKEN.iter().flat_map(|token| token.find_iter(text)).map(|found| found.as_str()).collect()
}

fn pattern(hole: &Hole) -> &'static str {
    match () {
        () if hole.iter().all(|it| it.starts_with("-----BEGIN ") && tokens(it).len() == 1) => PEM,
        () if hole.iter().any(|it| it.contains('\n')) => "(?s:.+?)",
        () if hole.iter().all(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))) => {
            "[A-Za-z0-9+/]+"
        }
        () => ".+?",
    }
}

impl Shape {
    pub fn of(samples: &[String]) -> Self {
        let samples: Vec<_> = samples.iter().map(|sample| tokens(sample)).collect();
        let lines: Vec<Vec<_>> =
            samples.iter().map(|it| it.split_inclusive(|token| *token == "\n").collect()).collect();
        let (mut shape, count) = (Self::default(), lines.first().map_or(0, Vec::len));
        if lines.iter().all(|it| it.len() == count) {
            (0..count).for_each(|i| shape.add_line(&lines.iter().map(|it| it[i]).collect::<Vec<_>>()));
        } else {
            shape.add_line(&samples.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        shape
    }

    pub fn all_random(samples: Hole) -> Self {
        let mut shape = Self::default();
        shape.add(samples);
        shape
    }

    fn add_line(&mut self, samples: &[&[&str]]) {
        let Some(first) = samples.first() else { return };
        let is_fixed = |i: usize| samples.iter().all(|it| it[i] == first[i]);
        let is_word = |token: &str| token.contains(|c: char| c.is_ascii_alphanumeric());
        let shortest = samples.iter().map(|it| it.len()).min().unwrap_or(0);
        if samples.iter().all(|it| it.len() == shortest && (0..shortest).all(|i| is_fixed(i) || is_word(it[i]))) {
            return (0..shortest).for_each(|i| self.add(samples.iter().map(|it| it[i].into()).collect()));
        }
        // A value with punctuation of its own reaches from the first difference to the last.
        let start = (0..shortest).take_while(|i| is_fixed(*i)).count();
        let is_fixed_from_end = |i: &usize| samples.iter().all(|it| it[it.len() - i] == first[first.len() - i]);
        let end = (1..=shortest - start).take_while(is_fixed_from_end).count();
        self.end += &first[..start].concat();
        self.add(samples.iter().map(|it| it[start..it.len() - end].concat()).collect());
        self.end += &first[first.len() - end..].concat();
    }

    fn add(&mut self, part: Hole) {
        match part.first().filter(|first| part.iter().all(|it| it == *first)) {
            Some(fixed) => self.end += fixed,
            None => self.parts.push((std::mem::take(&mut self.end), part)),
        }
    }

    pub fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.parts.iter().map(|(_, hole)| hole)
    }

    /// Whether nothing of it is fixed.
    pub fn is_all_random(&self) -> bool {
        self.end.is_empty() && matches!(&self.parts[..], [(before, _)] if before.is_empty())
    }

    /// The random parts of an earlier text, if all else is as it was.
    pub fn read(&self, earlier: &str) -> Option<Fillings> {
        if self.is_all_random() {
            return Some(self.holes().map(|hole| (hole.clone(), earlier.into())).collect());
        }
        let parts = self.parts.iter().map(|(before, hole)| format!("{}({})", regex::escape(before), pattern(hole)));
        let whole = Regex::new(&format!("^{}{}$", parts.collect::<String>(), regex::escape(&self.end))).ok()?;
        let found = whole.captures(earlier)?;
        Some(self.holes().cloned().zip(found.iter().skip(1).flatten().map(|it| it.as_str().into())).collect())
    }

    /// Those random parts of an earlier text that can still be told by what stands beside them.
    pub fn search(&self, earlier: &str) -> Fillings {
        let afters = self.parts.iter().skip(1).map(|(before, _)| before).chain([&self.end]);
        let find = |((before, hole), after): (&(String, Hole), &String)| {
            // A value may hold the very mark that ends it, so the whole rest of its line is tried first.
            let rests = [after.split_inclusive('\n').next(), after.get(..after.ceil_char_boundary(1))];
            let rests = rests.map(|rest| rest.filter(|it| !it.is_empty()).map_or("$".into(), regex::escape));
            let starts = before.char_indices().map(|(i, _)| i).filter(|i| before.len() - i <= CONTEXT);
            let contexts = starts.map(|i| regex::escape(&before[i..])).chain(before.is_empty().then(|| "^".into()));
            let only_match = |(context, rest): (String, &String)| {
                let regex = Regex::new(&format!("{context}({})(?:{rest})", pattern(hole))).ok()?;
                let mut found = regex.captures_iter(earlier);
                Some(found.next().filter(|_| found.next().is_none())?.get(1)?.as_str().into())
            };
            let mut places = rests.iter().flat_map(|rest| contexts.clone().map(move |context| (context, rest)));
            Some((hole.clone(), places.find_map(only_match)?))
        };
        self.parts.iter().zip(afters).filter_map(find).collect()
    }

    pub fn fill(&self, filling: impl Fn(&Hole) -> String) -> String {
        self.parts.iter().map(|(before, hole)| format!("{before}{}", filling(hole))).collect::<String>() + &self.end
    }
}
