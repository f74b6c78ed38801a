//! Records the figures of each part in `target/bench`, and draws them.

use std::{fmt::Write as _, fs, io::Write};

use pinnace_e2e::target_path;

use crate::Summary;

const ROW: usize = 22;
/// Where the axis starts and ends.
const LEFT: f64 = 400.0;
const RIGHT: f64 = 760.0;

pub fn record_ratio(label: &str, summary: Summary) {
    record("ratios", label, summary);
}

pub fn record_latency(label: &str, summary: Summary) {
    record("latency", label, summary);
}

fn record(plot: &str, label: &str, Summary(figures): Summary) {
    fs::create_dir_all(target_path("bench")).unwrap();
    let mut file = fs::File::options()
        .create(true)
        .append(true)
        .open(target_path(&format!("bench/{plot}.json")))
        .unwrap();
    writeln!(file, "{}", serde_json::json!([label, figures])).unwrap();
}

pub fn draw() {
    plot(
        "ratios",
        "Work per CPU-second, as a ratio to the peer. More is better.",
        &[0.0625, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0],
    );
    plot(
        "latency",
        "Latency at 10,000 requests a second, in µs. Less is better.",
        &[10.0, 100.0, 1000.0, 10_000.0, 100_000.0],
    );
}

/// A dot for each median and a line for its range, on a logarithmic axis.
fn plot(name: &str, title: &str, ticks: &[f64]) {
    let recorded = fs::read_to_string(target_path(&format!("bench/{name}.json"))).unwrap();
    let rows: Vec<(String, [f64; 3])> =
        recorded.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (least, most) = (ticks[0], ticks[ticks.len() - 1]);
    let x = |value: f64| {
        LEFT + (RIGHT - LEFT) * (value.clamp(least, most) / least).ln() / (most / least).ln()
    };
    let (bottom, height) = (ROW * (rows.len() + 2), ROW * (rows.len() + 3) + 4);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='820' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='820' height='{height}' fill='white'/>\n<text x='10' y='22' font-weight='bold'>{title}</text>\n"
    );
    for &tick in ticks {
        let (x, colour) = (x(tick), if tick == 1.0 { "#333" } else { "#ddd" });
        writeln!(svg, "<path d='M{x:.0} 36V{bottom}' stroke='{colour}'/><text x='{x:.0}' y='{}' text-anchor='middle'>{tick}</text>", bottom + 16).unwrap();
    }
    for (row, (label, [low, middle, high])) in rows.iter().enumerate() {
        let (y, figure) = (ROW * (row + 2) + 6, crate::rounded(*middle));
        let [low, middle, high] = [low, middle, high].map(|&it| x(it));
        writeln!(
            svg,
            "<text x='{}' y='{}' text-anchor='end'>{label}</text><path d='M{low:.0} {y}H{high:.0}' stroke='#1565c0' stroke-width='2'/>\
             <circle cx='{middle:.0}' cy='{y}' r='4' fill='#1565c0'/><text x='{:.0}' y='{1}'>{figure}</text>",
            LEFT - 10.0, y + 4, high + 8.0
        ).unwrap();
    }
    fs::write(target_path(&format!("bench/{name}.svg")), svg + "</svg>\n").unwrap();
}
