//! `TargetTable`, to which each benchmark adds its rows. It is printed as Markdown at the end of a run.

/// Who was measured beside the gateway, and its figure.
pub type Baseline<'a> = (&'a str, f64);

#[derive(Default)]
pub struct TargetTable(Vec<[String; 5]>);

impl TargetTable {
    /// The peer should take at least `factor` times as many milliseconds.
    pub fn add_min_speedup(&mut self, label: &str, measured: f64, (name, baseline): Baseline, factor: f64) {
        let cells = [
            format_duration(measured),
            format!("{name}: {}", format_duration(baseline)),
            format_ratio(baseline / measured, "as fast"),
        ];
        self.add_row(label, cells, &format!("{factor}x"), baseline / measured >= factor);
    }

    /// The gateway should take at most `factor` times as many milliseconds.
    pub fn add_max_slowdown(&mut self, label: &str, measured: f64, (name, baseline): Baseline, factor: f64) {
        let cells = [
            format_duration(measured),
            format!("{name}: {}", format_duration(baseline)),
            format_ratio(measured / baseline, "as long"),
        ];
        self.add_row(label, cells, &format!("within {factor}x"), measured / baseline <= factor);
    }

    /// The gateway should do at least `factor` times as much in a second.
    pub fn add_min_throughput(
        &mut self,
        label: &str,
        unit: &str,
        measured: f64,
        (name, baseline): Baseline,
        factor: f64,
    ) {
        let cells = [
            format!("{measured:.0} {unit}"),
            format!("{name}: {baseline:.0} {unit}"),
            format_ratio(measured / baseline, "the rate"),
        ];
        self.add_row(label, cells, &format!("{factor}x"), measured / baseline >= factor);
    }

    pub fn add_upper_limit(&mut self, label: &str, unit: &str, measured: f64, limit: f64) {
        let cells = [format!("{} {unit}", format_rounded(measured)), String::new(), String::new()];
        self.add_row(label, cells, &format!("at most {limit} {unit}"), measured <= limit);
    }

    fn add_row(&mut self, label: &str, [measured, peer, ratio]: [String; 3], target: &str, is_met: bool) {
        let target = if is_met { target.to_owned() } else { format!("{target}: **missed**") };
        self.0.push([label.to_owned(), measured, peer, ratio, target]);
    }

    pub fn print(&self) {
        println!("\n| Work | cubegate | Peer | Ratio | Target |\n|---|---|---|---|---|");
        self.0.iter().for_each(|row| println!("| {} |", row.join(" | ")));
    }
}

fn format_ratio(ratio: f64, suffix: &str) -> String {
    format!("{}x {suffix}", format_rounded(ratio))
}

fn format_duration(milliseconds: f64) -> String {
    match milliseconds {
        1000.0.. => format!("{} s", format_rounded(milliseconds / 1000.0)),
        _ => format!("{} ms", format_rounded(milliseconds)),
    }
}

/// With three significant digits, or all those before the point.
fn format_rounded(number: f64) -> String {
    let decimals = if number.fract() == 0.0 { 0.0 } else { (2.0 - number.abs().log10().floor()).clamp(0.0, 3.0) };
    format!("{number:.*}", decimals as usize)
}
