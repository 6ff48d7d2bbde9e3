//! Converts esbuild's source map to the form that `plugins/js/src/source-map.ts` reads.
//!
//! Each value in a map is relative to the one before it, so finding one line means decoding all those above. For a
//! large library that would take the interpreter seconds. So the map is cut into sections that decode by themselves.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::cache::utf8_path;

const LINES_PER_SECTION: usize = 100;

#[derive(Deserialize)]
struct StandardMap {
    /// URLs, relative to the map.
    sources: Vec<String>,
    mappings: String,
}

#[derive(Default, Serialize)]
pub struct SectionedMap {
    sources: Vec<String>,
    sections: Vec<MapSection>,
}

#[derive(Serialize)]
struct MapSection {
    line: usize,
    /// The source, line and column that the mappings before this section add up to.
    origin: [i64; 3],
    mappings: String,
}

/// `map` was written to `map_folder`, for a script in `script_folder`. Each of `outside` is a `node_modules` that
/// is named as if it were beside the script.
pub fn convert(map: &[u8], map_folder: &Path, script_folder: &Path, outside: &[PathBuf]) -> Result<Vec<u8>> {
    let map: StandardMap = serde_json::from_slice(map)?;
    let mut sources = Vec::new();
    // Paths relative to the script's folder read well in errors, and keep the digest the same on every machine.
    for source in &map.sources {
        let decoded = percent_decode_str(source).decode_utf8();
        let decoded = decoded.with_context(|| format!("the path {source} is not UTF-8"))?;
        let path = path_clean::clean(map_folder.join(&*decoded));
        let relative = match outside.iter().find_map(|packages| path.strip_prefix(packages).ok()) {
            Some(within) => Path::new("node_modules").join(within),
            None => pathdiff::diff_paths(&path, script_folder).unwrap_or(path),
        };
        sources.push(utf8_path(&relative)?.to_owned());
    }
    Ok(serde_json::to_vec(&SectionedMap { sources, sections: sections(&map.mappings) })?)
}

impl SectionedMap {
    /// Adds the `map` of the module `name`, which esbuild read from standard input, and whose code begins at `line`.
    pub fn add_module(&mut self, map: &[u8], line: usize, name: &str) -> Result<()> {
        let map: StandardMap = serde_json::from_slice(map)?;
        for mut section in sections(&map.mappings) {
            section.line += line;
            section.origin[0] += i64::try_from(self.sources.len())?;
            self.sections.push(section);
        }
        // A module that has a map of its own gives the sources of that.
        self.sources.extend(map.sources.iter().map(|source| source.replace("<stdin>", name)));
        Ok(())
    }
}

fn sections(mappings: &str) -> Vec<MapSection> {
    let lines: Vec<&str> = mappings.split(';').collect();
    let mut origin = [0; 3];
    let mut sections = Vec::new();
    for (index, lines) in lines.chunks(LINES_PER_SECTION).enumerate() {
        let mappings = lines.join(";");
        let next_origin = advance(origin, &mappings);
        sections.push(MapSection { line: index * LINES_PER_SECTION, origin, mappings });
        origin = next_origin;
    }
    sections
}

/// Adds up the second to fourth values of each segment. They are in base 64, five bits to a digit, with the sign lowest.
fn advance(mut origin: [i64; 3], mappings: &str) -> [i64; 3] {
    const CONTINUES: u8 = 32;
    let mut field = 0;
    let mut value = 0;
    let mut shift = 0;
    for character in mappings.bytes() {
        let digit = match character {
            b'A'..=b'Z' => character - b'A',
            b'a'..=b'z' => character - b'a' + 26,
            b'0'..=b'9' => character - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            _ => {
                field = 0;
                continue;
            }
        };
        value |= i64::from(digit % CONTINUES) << shift;
        shift += 5;
        if digit < CONTINUES {
            if (1..=3).contains(&field) {
                origin[field - 1] += if value % 2 == 0 { value / 2 } else { -(value / 2) };
            }
            field += 1;
            value = 0;
            shift = 0;
        }
    }
    origin
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_the_sum_of_the_segments_before_it() {
        // The segments are [0, 1, 16, 2], [3], and [1, 0, -1, -2, 1].
        assert_eq!(advance([1, 1, 1], "ACgBE,G;CADFC"), [2, 16, 1]);
    }
}
