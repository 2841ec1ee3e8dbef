//! The study file, and the runs that follow from it.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use cil_core::{
    Evaluation,
    config::{CilConfig, Condition, Config, ConfigError, PRESETS, Preset, STUDIES, Setting, read_file},
    suggest::did_you_mean,
};
use toml::Table;

use crate::fields::Fields;

const MAX_RUNS: usize = 10_000;
const MAX_TESTS: usize = 64;

pub struct Study {
    pub title: String,
    /// Of the published figures.
    pub source: String,
    /// For the environments that do not set their own.
    pub episodes: usize,
    /// Those of all environments. The first changes nothing.
    pub tests: Vec<Condition>,
    /// The tests that retention is computed from. Empty unless the file sets `recolorings = true`.
    pub recolorings: Vec<Condition>,
    pub environments: Vec<Environment>,
    pub variants: Vec<Variant>,
    /// Those from the command line.
    pub overrides: Vec<String>,
    /// Seed by seed, so that a study that is under way has begun every cell.
    pub runs: Vec<Run>,
}

pub struct Environment {
    pub name: String,
    /// The returns that score 0 and 100.
    pub range: Option<[f64; 2]>,
    /// The study's tests, followed by this environment's own.
    pub tests: Vec<Condition>,
    pub episodes: usize,
    base: Option<String>,
    overrides: Vec<String>,
}

pub struct Variant {
    pub name: String,
    /// By the names of a test and an environment.
    published: Table,
    overrides: Vec<String>,
}

#[derive(Clone)]
pub struct Run {
    pub environment: usize,
    pub variant: usize,
    pub config: Config,
    /// The command line has cut it short of the study's own `steps`.
    pub is_short: bool,
}

impl Environment {
    /// Reads the keys that both the file and an environment may set. They extend or replace those of `self`.
    fn read_shared_keys(&self, fields: &mut Fields) -> Self {
        let base = fields.take::<String>("base").or(self.base.clone());
        if let Some(base) =
            base.as_ref().filter(|&base| Preset::named(base).is_none() && self.base.as_ref() != Some(base))
        {
            let hint = did_you_mean(base, PRESETS.iter().map(|preset| preset.name));
            fields.require(false, format!("base = \"{base}\" is not a preset{hint}"));
        }
        let episodes = fields.take("episodes");
        let is_valid = episodes.is_none_or(|episodes| (1..=1_000_000).contains(&episodes));
        fields.require(is_valid, "`episodes` must be from 1 to 1,000,000".into());
        let mut tests: Vec<Condition> = fields.take("tests").unwrap_or_default();
        tests.retain(|test| *test != Condition::default());
        fields.require(tests.len() <= MAX_TESTS, format!("there can be {MAX_TESTS} tests at most"));
        Self {
            name: String::new(),
            range: None,
            tests: [self.tests.clone(), tests].concat(),
            episodes: episodes.unwrap_or(self.episodes),
            base,
            overrides: [self.overrides.clone(), fields.overrides()].concat(),
        }
    }

    fn read(mut fields: Fields, shared: &Self) -> Self {
        let (name, range) = (fields.name(), fields.take::<Vec<f64>>("range"));
        let pair = range.as_deref().and_then(|range| range.try_into().ok()).filter(|[low, high]: &[f64; 2]| low < high);
        fields.require(pair.is_some() == range.is_some(), "`range` must be [low, high]".into());
        let environment = Self { name, range: pair, ..shared.read_shared_keys(&mut fields) };
        fields.finish();
        environment
    }

    /// The normalized return in percent if there is a range, else the success rate if there is one, else the return.
    pub fn score(&self, found: &Evaluation) -> f64 {
        let normalized = self.range.map(|[low, high]| 100.0 * (found.mean_return - low) / (high - low));
        normalized.or(found.success_rate).unwrap_or(found.mean_return)
    }
}

impl Variant {
    fn read(mut fields: Fields) -> Self {
        let (name, published) = (fields.name(), fields.take::<Table>("published").unwrap_or_default());
        let published = published.into_iter().map(|(test, figures)| (Condition::tidy_name(&test), figures)).collect();
        let overrides = fields.overrides();
        fields.finish();
        Self { name, published, overrides }
    }

    pub fn published(&self, test: &Condition, environment: &Environment) -> Option<f64> {
        f64::read(self.published.get(&test.to_string())?.get(&environment.name)?).ok()
    }
}

impl Study {
    /// From a preset's name or a TOML file. `overrides` change every run, and `seeds` replaces the file's count.
    pub fn load(name: &str, overrides: &[String], seeds: Option<usize>) -> Result<Self, ConfigError> {
        if Preset::named(name).is_some() && !Path::new(name).is_file() {
            let studies = STUDIES.each_ref().map(|study| study.name).join(", ");
            return Err(ConfigError::new(format!("`{name}` is one run, for `cil train`; the studies are {studies}")));
        }
        let text =
            Preset::among(&STUDIES, name).map_or_else(|| read_file(name, &STUDIES), |found| Ok(found.toml.into()))?;
        let table = text.parse().map_err(|error| ConfigError::new(format!("{name}: {error}").trim_end()))?;
        let mut problems = Vec::new();
        let mut fields = Fields::new(table, String::new(), &mut problems);
        let defaults = Environment {
            name: String::new(),
            range: None,
            tests: vec![Condition::default()],
            episodes: 100,
            base: None,
            overrides: Vec::new(),
        };
        let shared = defaults.read_shared_keys(&mut fields);
        let (title, source) = (fields.take("title").unwrap_or(name.into()), fields.take("source").unwrap_or_default());
        let seeds = seeds.or(fields.take("seeds")).unwrap_or(4);
        let recolorings =
            if fields.take("recolorings") == Some(true) { Condition::list_recolorings() } else { Vec::new() };
        let [environments, variants] = ["environments", "variants"].map(|key| fields.take(key).unwrap_or_default());
        let count = seeds.saturating_mul(Vec::<Table>::len(&environments) * variants.len());
        let problem =
            format!("[[environments]] x [[variants]] x seeds must make 1 to {MAX_RUNS} runs, and make {count}");
        fields.require((1..=MAX_RUNS).contains(&count), problem);
        fields.finish();

        let environments =
            read_all(environments, "environment", &mut problems, |fields| Environment::read(fields, &shared));
        let variants = read_all(variants, "variant", &mut problems, Variant::read);
        let Environment { episodes, tests, .. } = shared;
        let overrides = overrides.into();
        let mut study =
            Self { title, source, episodes, tests, recolorings, environments, variants, overrides, runs: Vec::new() };
        if problems.is_empty() {
            problems = study.misnamed();
        }
        if !problems.is_empty() {
            return Err(ConfigError(problems));
        }
        let cells = study.cells()?;
        let seeded = |seed| cells.iter().map(move |run| Run { config: Config { seed, ..run.config.clone() }, ..*run });
        study.runs = (0..seeds as u64).flat_map(seeded).collect();
        Ok(study)
    }

    /// Names that stand twice, and published figures that belong nowhere.
    fn misnamed(&self) -> Vec<String> {
        let list_names = |tests: &[Condition]| tests.iter().map(Condition::to_string).collect::<Vec<_>>();
        let tests_by_environment: Vec<_> = self.environments.iter().map(|each| list_names(&each.tests)).collect();
        let tests: Vec<_> = BTreeSet::from_iter(tests_by_environment.concat()).into_iter().collect();
        let environments: Vec<_> = self.environments.iter().map(|each| each.name.clone()).collect();
        let variants: Vec<_> = self.variants.iter().map(|each| each.name.clone()).collect();
        let mut problems = Vec::new();
        let test_names = tests_by_environment.iter().map(|names| ("test", names));
        for (kind, names) in test_names.chain([("environment", &environments), ("variant", &variants)]) {
            let mut seen = HashSet::new();
            problems.extend(
                names.iter().filter(|&name| !seen.insert(name)).map(|name| format!("two {kind}s are `{name}`")),
            );
        }
        problems.dedup();
        for Variant { name, published, .. } in &self.variants {
            let fits =
                |(environment, figure): (&String, _)| environments.contains(environment) && f64::read(figure).is_ok();
            for (test, figures) in published {
                if !tests.contains(test) || !figures.as_table().is_some_and(|figures| figures.iter().all(fits)) {
                    problems.push(format!(
                        "variant `{name}`: published.\"{test}\" must name one of the tests ({}), and give a number for \
                         some of the environments",
                        tests.join(", ")
                    ));
                }
            }
        }
        problems
    }

    /// One run for each environment and variant. A problem that several have is reported for the first.
    fn cells(&self) -> Result<Vec<Run>, ConfigError> {
        let cell = |environment: usize, variant: usize| {
            let Environment { base, overrides, tests, .. } = &self.environments[environment];
            let load = |overrides: &[String]| match base {
                Some(base) => Config::load(base, overrides),
                None => Config::from_overrides(overrides),
            };
            let own = [&overrides[..], &self.variants[variant].overrides].concat();
            let config = load(&[&own[..], &self.overrides].concat())?;
            if config.seed != 0 {
                return Err(ConfigError::new("a study sets `seed` itself, to each of its `seeds`"));
            }
            tests.iter().try_for_each(|test| config.under(test).map(drop))?;
            let sets_steps =
                |text: &String| text.split('=').next().is_some_and(|key| key.trim().eq_ignore_ascii_case("steps"));
            let whole: Vec<_> =
                own.iter().chain(self.overrides.iter().filter(|text| !sets_steps(text))).cloned().collect();
            Ok(Run { environment, variant, is_short: config.steps < load(&whole)?.steps, config })
        };
        let (mut cells, mut problems, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (environment, variant) in
            (0..self.environments.len()).flat_map(|e| (0..self.variants.len()).map(move |v| (e, v)))
        {
            match cell(environment, variant) {
                Ok(run) => cells.push(run),
                Err(ConfigError(mut found)) => {
                    found.retain(|problem| seen.insert(problem.clone()));
                    problems.extend(ConfigError(found).within(&self.cell_name(environment, variant)).0);
                }
            }
        }
        if problems.is_empty() { Ok(cells) } else { Err(ConfigError(problems)) }
    }

    /// Every test of `run`, including the recolorings.
    pub fn list_tests(&self, run: &Run) -> Vec<Condition> {
        let own = &self.environments[run.environment].tests;
        let is_new = |test: &&Condition| own.iter().all(|other| other.to_string() != test.to_string());
        own.iter().chain(self.recolorings.iter().filter(is_new)).cloned().collect()
    }

    /// The runs of the environments and variants in `names`. A kind that `names` does not mention is not restricted.
    pub fn select_runs(&self, names: &[String]) -> Result<Vec<&Run>, ConfigError> {
        let environments: Vec<_> = self.environments.iter().map(|each| each.name.as_str()).collect();
        let variants: Vec<_> = self.variants.iter().map(|each| each.name.as_str()).collect();
        let known = [&environments[..], &variants].concat();
        if let Some(name) = names.iter().find(|name| !known.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            let known = known.join(", ");
            return Err(ConfigError::new(format!("--only `{name}` is not an environment or a variant ({known})")));
        }
        let is_named = |candidate: &&str| names.iter().any(|name| name.eq_ignore_ascii_case(candidate));
        let is_selected = |kind: &[&str], index: usize| is_named(&kind[index]) || !kind.iter().any(is_named);
        let runs = self.runs.iter();
        Ok(runs
            .filter(|run| is_selected(&environments, run.environment) && is_selected(&variants, run.variant))
            .collect())
    }

    fn cell_name(&self, environment: usize, variant: usize) -> String {
        format!("{} on {}", self.variants[variant].name, self.environments[environment].name)
    }

    pub fn name_of(&self, run: &Run) -> String {
        format!("{}, seed {}", self.cell_name(run.environment, run.variant), run.config.seed)
    }

    /// Inside the study's folder. Any change to what the run trains gives it another, so results never mix.
    pub fn folder_of(&self, run: &Run) -> PathBuf {
        let names = [&self.environments[run.environment].name, &self.variants[run.variant].name];
        let identity = format!("{names:?} {} {}", run.config.total_steps(), what_counts(&run.config).changes());
        let last = format!("seed-{}-{:08x}", run.config.seed, crc32fast::hash(identity.as_bytes()));
        let plain = |name: &String| name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        ["runs".into(), plain(names[0]), plain(names[1]), last].iter().collect()
    }
}

/// The keys that can change a run's result. A resume may change some of them.
fn what_counts(config: &Config) -> Config {
    let mut counts = config.experiment();
    (counts.replay.bytes, counts.replay.window) = (config.replay.bytes, config.replay.window);
    counts.gpu.precision = config.gpu.precision;
    if !config.cil.channels.has_bases() {
        counts.cil = CilConfig { channels: config.cil.channels, ..CilConfig::default() };
    }
    counts
}

fn read_all<T>(tables: Vec<Table>, kind: &str, problems: &mut Vec<String>, read: impl Fn(Fields) -> T) -> Vec<T> {
    (1..).zip(tables).map(|(number, table)| read(Fields::new(table, format!("{kind} {number}: "), problems))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Study, ConfigError> {
        load_with(text, &[])
    }

    fn load_with(text: &str, overrides: &[&str]) -> Result<Study, ConfigError> {
        let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Study::load(file.path().to_str().unwrap(), &overrides, None)
    }

    const ONE_CELL: &str = "\n[[environments]]\nname = 'a'\nset.env.name = 'lava-river'\n[[variants]]\nname = 'b'\n";

    #[test]
    fn a_file_works_as_people_save_it() {
        let text = format!("\u{feff}Seeds = 2.0\nEPISODES = 1e3\ntests = [{{ Hue = 1 }}]{ONE_CELL}Set.Steps = 1_000");
        let study = load(&text.replace('\n', "\r\n")).unwrap();
        assert_eq!((study.runs.len(), study.episodes, study.tests[1].hue()), (2, 1000, Some(1.0)));
        assert_eq!(
            (study.runs[1].config.seed, study.runs[1].config.steps, study.runs[1].config.cil.patch),
            (1, 1000, 7)
        );
    }

    #[test]
    fn each_mistake_is_named_with_its_place() {
        for (before, after, cause) in [
            ("seed = 3", "", "unknown key `seed`; did you mean `seeds`?"),
            ("seeds = 1e15", "", "1 to 10000 runs"),
            ("base = 'lava'", "", "not a preset"),
            ("tests = [{ levels = 0 }]", "", "b on a: under `levels=0`: env.levels does not apply"),
            ("tests = [{ pixels = 20 }]", "", "needs 14x14 frames"),
            ("tests = [{ hue = 1 }, { hue = 1.0 }]", "", "two tests are `hue=1`"),
            ("", "set.cil.chanels = 1", "b on a: unknown key `cil.chanels`"),
            ("", "set.seed = 1", "sets `seed` itself"),
            ("", "published.unchanged.A = 1", "must name one of the tests (unchanged)"),
            ("", "[[variants]]\nname = 'b'", "two variants are `b`"),
            ("", "[[variants]]", "variant 2: `name` must be"),
            ("", "[[environments]]\nname = 'c'\nrange = [2, 1]", "environment 2: `range`"),
        ] {
            let problems = load(&format!("{before}{ONE_CELL}{after}")).err().unwrap().to_string();
            assert!(problems.contains(cause), "{problems}");
        }
    }

    #[test]
    fn the_command_line_repairs_a_key_and_a_number_names_a_test_however_it_is_written() {
        let text = format!("tests = [{{ hue = 1 }}]{ONE_CELL}set.algo.minibatches = 7\npublished.'Hue=1.0'.a = 0.5");
        let study = load_with(&text, &["algo.minibatches=8", "Steps = 10"]).unwrap();
        assert!(study.runs[0].is_short);
        assert_eq!(study.variants[0].published(&study.tests[1], &study.environments[0]), Some(0.5));
    }

    #[test]
    fn a_run_changes_its_folder_if_and_only_if_its_result_can_change() {
        let folder = |overrides: &[&str]| {
            let study =
                load_with(ONE_CELL, &[&["env.name=reach", "cil.channels=[0,0,0]"], overrides].concat()).unwrap();
            study.folder_of(&study.runs[0])
        };
        for (setting, counts) in [
            ("replay.window=200000", true),
            ("replay.bytes=1e8", true),
            ("gpu.precision=fp16", true),
            ("replay.cache_bytes=0", false),
            ("learner.checkpoint_seconds=5", false),
            ("cil.standardize=true", false),
        ] {
            assert_eq!(folder(&[setting]) != folder(&[]), counts, "{setting}");
        }
    }

    /// The averages are the paper's own, which it rounds to a tenth.
    #[test]
    fn the_published_figures_add_up_to_the_papers_averages() {
        for (name, averages) in [
            ("paper-procgen", &[49.6, 55.0, 53.5, 54.1, 51.9, 57.3, 41.5][..]),
            ("paper-ablation", &[55.5, 50.5, 51.8, 53.7, 56.3, 57.3]),
        ] {
            let study = Study::load(name, &[], None).unwrap();
            for (variant, average) in study.variants.iter().zip(averages) {
                let figures = study.environments.iter().map(|game| variant.published(&study.tests[1], game).unwrap());
                assert!((figures.sum::<f64>() / 5.0 - average).abs() < 0.1, "{}", variant.name);
            }
        }
    }
}
