//! Reads the keys of one table of a study file, in any letter case, and collects what is wrong with them.

use cil_core::{config::Setting, suggest::did_you_mean};
use toml::Table;

pub struct Fields<'a> {
    table: Table,
    /// Starts each problem.
    place: String,
    known: Vec<&'static str>,
    problems: &'a mut Vec<String>,
}

impl<'a> Fields<'a> {
    pub fn new(table: Table, place: String, problems: &'a mut Vec<String>) -> Self {
        Self { table, place, known: Vec::new(), problems }
    }

    pub fn take<T: Setting>(&mut self, key: &'static str) -> Option<T> {
        self.known.push(key);
        let written = self.table.keys().find(|written| written.eq_ignore_ascii_case(key))?.clone();
        let value = self.table.remove(&written)?;
        T::read(&value).map_err(|reason| self.require(false, format!("{key} = {value} {reason}"))).ok()
    }

    /// The `set` table, as `KEY=VALUE`.
    pub fn overrides(&mut self) -> Vec<String> {
        self.take::<Table>("set").into_iter().flatten().map(|(key, value)| format!("{key}={value}")).collect()
    }

    pub fn name(&mut self) -> String {
        let name: String = self.take("name").unwrap_or_default();
        let fits = (1..=100).contains(&name.chars().count()) && !name.contains(char::is_control);
        self.require(fits, "`name` must be one line of 1 to 100 characters".into());
        name
    }

    pub fn require(&mut self, holds: bool, problem: String) {
        self.problems.extend((!holds).then(|| format!("{}{problem}", self.place)));
    }

    pub fn finish(mut self) {
        for key in std::mem::take(&mut self.table).keys() {
            let hint = did_you_mean(key, self.known.iter().copied());
            self.require(false, format!("unknown key `{key}`{hint}"));
        }
    }
}
