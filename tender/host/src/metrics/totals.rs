//! Adds up the metrics of several guests, in Prometheus's text format.

use std::{collections::BTreeMap, fmt};

/// The most families, and the most series, that are kept. Each reload can bring new labels.
const MAX_ENTRIES: usize = 16_384;

/// What to do with the metrics that are not counters or histograms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gauges {
    Keep,
    Skip,
}

#[derive(Default)]
struct Family {
    help: Option<String>,
    kind: String,
    /// Each series' name with its labels, and its value.
    samples: Vec<(String, f64)>,
}

/// Metrics in the order in which they were first added.
#[derive(Default)]
pub struct Totals {
    families: Vec<(String, Family)>,
    family_indices: BTreeMap<String, usize>,
    /// Where each series is in its family.
    sample_indices: BTreeMap<(usize, String), usize>,
}

impl Totals {
    /// Adds each sample of `text` to the series of the same name and labels.
    pub fn add(&mut self, text: &str, gauges: Gauges) {
        let (mut help, mut family) = (None, None);
        for line in text.lines() {
            if let Some(rest) = line.strip_prefix("# HELP ") {
                help = Some(rest);
            } else if let Some(rest) = line.strip_prefix("# TYPE ") {
                let is_wanted =
                    |kind| gauges == Gauges::Keep || matches!(kind, "counter" | "histogram");
                let (wanted, help) =
                    (rest.split_once(' ').filter(|&(_, kind)| is_wanted(kind)), help.take());
                family = wanted.and_then(|(name, kind)| self.family(name, kind, help));
            } else if let (Some(family), Some((series, value))) = (family, line.rsplit_once(' '))
                && let Ok(value) = value.parse()
            {
                self.add_sample(family, series, value);
            }
        }
    }

    /// The index of a family, which is added if it is new and there is room.
    fn family(&mut self, name: &str, kind: &str, help: Option<&str>) -> Option<usize> {
        if !self.family_indices.contains_key(name) && self.families.len() < MAX_ENTRIES {
            self.family_indices.insert(name.into(), self.families.len());
            let family =
                Family { help: help.map(Into::into), kind: kind.into(), ..Family::default() };
            self.families.push((name.into(), family));
        }
        self.family_indices.get(name).copied()
    }

    fn add_sample(&mut self, family: usize, series: &str, value: f64) {
        let (samples, key) = (&mut self.families[family].1.samples, (family, series.into()));
        if let Some(&index) = self.sample_indices.get(&key) {
            samples[index].1 += value;
        } else if self.sample_indices.len() < MAX_ENTRIES {
            self.sample_indices.insert(key, samples.len());
            samples.push((series.into(), value));
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Family { help, kind, samples }) in &self.families {
            help.iter().try_for_each(|help| writeln!(out, "# HELP {help}"))?;
            writeln!(out, "# TYPE {name} {kind}")?;
            samples.iter().try_for_each(|(series, value)| writeln!(out, "{series} {value}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_and_histograms_add_up_and_only_one_guests_gauges_are_kept() {
        let text = |status, count, sum| {
            format!(
                "# HELP a_total Help.\n# TYPE a_total counter\na_total{{status=\"200 OK\"}} {count}\n\
                 a_total{{status=\"{status}\"}} 1\n# HELP b Help.\n# TYPE b gauge\nb {count}\n\
                 # TYPE c histogram\nc_sum {sum}\nc_count {count}\n"
            )
        };
        let mut totals = Totals::default();
        totals.add(&text(404, 9_000_000_000_u64, 0.25), Gauges::Keep);
        assert_eq!(totals.to_string(), text(404, 9_000_000_000, 0.25));
        totals.add(&text(502, 2, 0.5), Gauges::Skip);
        let expected = "# HELP a_total Help.\n# TYPE a_total counter\n\
                        a_total{status=\"200 OK\"} 9000000002\na_total{status=\"404\"} 1\n\
                        a_total{status=\"502\"} 1\n# HELP b Help.\n# TYPE b gauge\nb 9000000000\n\
                        # TYPE c histogram\nc_sum 0.75\nc_count 9000000002\n";
        assert_eq!(totals.to_string(), expected);
    }
}
