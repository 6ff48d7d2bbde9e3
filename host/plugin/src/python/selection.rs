//! Chooses which installed packages go into a bundle. Each is taken whole.
//!
//! 1. Those that the author's modules import, with those that these import and declare as dependencies. One that is
//!    imported only in a function or a `try` is left out if it does not fit.
//! 2. LangChain's model providers, which it imports by a computed name: each that fits and compiles nothing unusual.
//! 3. Those that are merely mentioned, as a package does its optional extras: all of them if they fit, and otherwise
//!    each that is small and compiles nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::bundle::{Bundle, Contents, MAX_BYTES, PACKAGES, TooLarge, list_files, relative_name};
use super::extensions;
use super::packages::Packages;
use super::reach::{self, top_level};
use super::statements::{Certainty, words};

/// The modules that import providers, each of which they name.
const PROVIDER_LISTS: [&str; 4] = [
    "langchain/chat_models/base.py",
    "langchain/embeddings/base.py",
    "langchain_classic/chat_models/base.py",
    "langchain_classic/embeddings/base.py",
];
const NOT_PROVIDERS: [&str; 3] = ["langchain_classic", "langchain_community", "langchain_core"];
/// What the SDKs of OpenAI and Anthropic need, and so those of most other providers.
const USUAL_EXTENSIONS: [&str; 3] = ["jiter", "regex", "tiktoken"];
/// The most that one optional package may add, with its dependencies, where not all of them fit.
const SMALL_BYTES: u64 = 2 << 20;

struct Selection<'a> {
    bundle: &'a mut Bundle,
    packages: &'a Packages,
    /// Each package in the bundle, with the installed ones that it imports.
    taken: BTreeMap<String, BTreeSet<String>>,
}

/// `guesses` are words in the author's files that may name a package.
pub fn add_packages(bundle: &mut Bundle, packages: &Packages, guesses: &BTreeSet<String>) -> Result<()> {
    let mut mentioned = &bundle.imported_by("") | guesses;
    mentioned.retain(|name| packages.has(name));
    // Until packages are added, this follows the author's imports alone.
    let [certain, possible] = [Certainty::Conditional, Certainty::Optional].map(|least| {
        let modules = reach::modules(bundle, [bundle.main_module()], least);
        BTreeSet::from_iter(modules.iter().map(|module| package_for(module).to_owned()))
    });
    let mut selection = Selection { bundle, packages, taken: BTreeMap::new() };
    // Packages look up their own versions.
    for distribution in &packages.distributions {
        let name = relative_name(&packages.folder, &distribution.metadata())?;
        selection.bundle.add_file(format!("{PACKAGES}{name}"), &distribution.metadata())?;
    }
    selection.take(certain, MAX_BYTES)?;
    for name in selection.smallest_first(possible) {
        selection.take_if_it_fits(&name, MAX_BYTES)?;
    }
    selection.add_providers()?;
    selection.add_optional(&mentioned)?;
    // One that is certain to be imported stays, for `extensions` to refuse.
    let imported = reach::modules(selection.bundle, [selection.bundle.main_module()], Certainty::Always);
    for name in selection.names().difference(&imported) {
        selection.drop_if_unusable(name)?;
    }
    Ok(())
}

/// `zoneinfo` has no zones of its own, and imports them from `tzdata` by a computed name.
fn package_for(module: &str) -> &str {
    if top_level(module) == "zoneinfo" { "tzdata" } else { top_level(module) }
}

impl Selection<'_> {
    /// Adds these packages and all that they cannot do without, as long as the bundle stays within `limit`.
    fn take(&mut self, mut wanted: BTreeSet<String>, limit: u64) -> Result<()> {
        let first = wanted.clone();
        loop {
            wanted.retain(|name| self.packages.has(name) && !self.taken.contains_key(name));
            if wanted.is_empty() {
                return Ok(());
            }
            for name in &wanted {
                self.add(name, limit)?;
            }
            let declared = self.packages.dependencies_of(self.taken.keys());
            wanted = self.taken.values().flatten().filter(|name| declared.contains(*name)).cloned().collect();
            // Some packages import what they forgot to declare.
            let entries = self.bundle.entry_modules().chain(first.iter().cloned());
            let certain = reach::modules(self.bundle, entries, Certainty::Always);
            wanted.extend(certain.iter().map(|module| package_for(module).to_owned()));
        }
    }

    fn add(&mut self, name: &str, limit: u64) -> Result<()> {
        let prefix = format!("{PACKAGES}{name}");
        let files = list_files(&prefix, &self.packages.folder.join(name), Contents::Everything, &mut Vec::new())?;
        let size: u64 = files.iter().map(|file| file.size).sum();
        ensure!(self.bundle.size() + size <= limit, TooLarge(format!("the package `{name}`")));
        for file in files {
            self.bundle.add_file(file.name, &file.path)?;
        }
        let imported = self.bundle.imported_by(&prefix);
        let installed = imported.iter().map(|module| package_for(module)).filter(|name| self.packages.has(name));
        self.taken.insert(name.to_owned(), installed.map(str::to_owned).collect());
        Ok(())
    }

    fn drop_all_but(&mut self, kept: &BTreeSet<String>) {
        for (name, _) in self.taken.extract_if(.., |name, _| !kept.contains(name)) {
            self.bundle.remove(&format!("{PACKAGES}{name}"));
        }
    }

    fn names(&self) -> BTreeSet<String> {
        self.taken.keys().cloned().collect()
    }

    fn take_if_it_fits(&mut self, name: &str, limit: u64) -> Result<bool> {
        let before = self.names();
        let is_taken = fits(self.take(BTreeSet::from([name.to_owned()]), limit))?;
        if !is_taken {
            self.drop_all_but(&before);
            self.bundle.left_out.insert(name.to_owned(), advice(name, "of its size"));
        }
        Ok(is_taken)
    }

    /// Takes `name` unless that passes `limit`, or would newly compile anything but `may_compile`.
    fn try_to_take(&mut self, name: &str, limit: u64, may_compile: &[&str]) -> Result<bool> {
        let before = self.names();
        if !self.take_if_it_fits(name, limit)? {
            return Ok(false);
        }
        let problem = if let Some(why) = extensions::why_unusable(name, self.packages, self.bundle)? {
            Some(why)
        } else {
            let needed = extensions::needed_by(name, self.packages, self.bundle);
            let mut new = needed.filter(|needed| !needed.top_levels().any(|name| before.contains(name)));
            let unusual = new.find(|needed| !may_compile.contains(&needed.name.as_str()));
            unusual.map(|needed| advice(name, &format!("it needs the native code of {needed}")))
        };
        let Some(problem) = problem else { return Ok(true) };
        self.drop_all_but(&before);
        self.bundle.left_out.insert(name.to_owned(), problem);
        Ok(false)
    }

    fn add_providers(&mut self) -> Result<()> {
        let lists = PROVIDER_LISTS.iter().filter_map(|file| self.bundle.text(&format!("{PACKAGES}{file}")));
        let lists: Vec<_> = lists.collect();
        let is_provider =
            |word: &&str| word.starts_with("langchain_") && !NOT_PROVIDERS.contains(word) && self.packages.has(word);
        let providers = lists.iter().flat_map(|list| words(list)).filter(is_provider).map(str::to_owned).collect();
        for name in self.smallest_first(providers) {
            if self.try_to_take(&name, MAX_BYTES, &USUAL_EXTENSIONS)? {
                self.bundle.providers.insert(name);
            }
        }
        Ok(())
    }

    fn add_optional(&mut self, by_author: &BTreeSet<String>) -> Result<()> {
        let before = self.names();
        if fits(self.add_all_mentioned(by_author))? {
            return Ok(());
        }
        self.drop_all_but(&before);
        for name in self.smallest_first(self.undecided(by_author)) {
            self.try_to_take(&name, MAX_BYTES.min(self.bundle.size() + SMALL_BYTES), &[])?;
        }
        Ok(())
    }

    fn add_all_mentioned(&mut self, by_author: &BTreeSet<String>) -> Result<()> {
        while let Some(name) = self.undecided(by_author).pop_first() {
            self.add(&name, MAX_BYTES)?;
            self.drop_if_unusable(&name)?;
        }
        Ok(())
    }

    /// Its importers expect an `ImportError`, and psutil for one raises something else on an unknown system.
    fn drop_if_unusable(&mut self, name: &str) -> Result<()> {
        if let Some(why) = extensions::why_unusable(name, self.packages, self.bundle)? {
            self.taken.remove(name);
            self.bundle.remove(&format!("{PACKAGES}{name}"));
            self.bundle.left_out.insert(name.to_owned(), why);
        }
        Ok(())
    }

    /// The packages that are mentioned, and so far neither taken nor left out.
    fn undecided(&self, by_author: &BTreeSet<String>) -> BTreeSet<String> {
        let is_new = |name: &&String| !self.taken.contains_key(*name) && !self.bundle.left_out.contains_key(*name);
        self.taken.values().flatten().chain(by_author).filter(is_new).cloned().collect()
    }

    /// By the number of their dependencies, which is known without reading them.
    fn smallest_first(&self, names: BTreeSet<String>) -> Vec<String> {
        let mut names = Vec::from_iter(names);
        names.sort_by_cached_key(|name| self.packages.dependencies_of([name]).len());
        names
    }
}

fn advice(name: &str, why: &str) -> String {
    format!(
        "`{name}` is installed, but was left out because {why}; to insist on it, import it at the top of the script"
    )
}

fn fits(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if error.is::<TooLarge>() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
