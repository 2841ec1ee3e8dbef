//! Lines with error bands, as an SVG that stands alone.

use maud::{Markup, html};

const WIDTH: f64 = 560.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = 280.0;
const LEGEND_TOP: f64 = BOTTOM + 58.0;
const LEGEND_ROW: f64 = 18.0;
/// Okabe and Ito's, without their yellow. Further lines repeat them with dashes.
const COLORS: [&str; 7] = ["#000000", "#e69f00", "#56b4e9", "#009e73", "#0072b2", "#d55e00", "#cc79a7"];
const DASHES: [&str; 3] = ["none", "7 4", "2 3"];

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub error: f64,
}

pub struct Chart<'a> {
    pub title: String,
    pub x_label: &'a str,
    pub y_label: &'a str,
    pub lines: Vec<(&'a str, Vec<Point>)>,
}

/// Takes in zero and some values, from one round number to another.
struct Axis {
    ticks: Vec<f64>,
    from: f64,
    to: f64,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let (low, high) = values.fold((0f64, 1e-3f64), |(low, high), value| (low.min(value), high.max(value)));
        let rough = (high - low) / 6.0;
        let sizes = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * 10f64.powf(rough.log10().floor()));
        let step = sizes.into_iter().find(|&size| size >= rough).unwrap_or(rough);
        // A band that just passes a round number does not earn another tick.
        let [first, last] = [(low / step + 0.05).floor() as i64, (high / step - 0.05).ceil() as i64];
        Self { ticks: (first..=last).map(|tick| tick as f64 * step).collect(), from, to }
    }

    fn place(&self, value: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        ((self.from + (self.to - self.from) * (value - low) / (high - low)) * 10.0).round() / 10.0
    }
}

fn label(tick: f64) -> String {
    let (size, unit) = [(1e6, "M"), (1e3, "k")].into_iter().find(|(size, _)| tick.abs() >= *size).unwrap_or((1.0, ""));
    format!("{}{unit}", (tick / size) as f32)
}

impl Chart<'_> {
    pub fn svg(&self) -> Markup {
        let all = || self.lines.iter().flat_map(|(_, points)| points);
        let x = Axis::new(all().map(|point| point.x), LEFT, RIGHT);
        let y = Axis::new(all().flat_map(|point| [point.y - point.error, point.y + point.error]), BOTTOM, TOP);
        let path = |points: &mut dyn Iterator<Item = &Point>, side: f64| -> String {
            points.map(|point| format!("{},{} ", x.place(point.x), y.place(point.y + side * point.error))).collect()
        };
        let longest = self.lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
        let across = (((RIGHT - LEFT) / (48.0 + 7.0 * longest as f64)) as usize).max(1);
        let height = LEGEND_TOP + LEGEND_ROW * self.lines.len().div_ceil(across) as f64;
        html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH) role="img"
                font-family="system-ui, sans-serif" font-size="13" fill="#222" {
                title { (self.title) ": " (self.y_label) " against " (self.x_label) }
                rect width="100%" height="100%" fill="#fff" {}
                text x=(LEFT) y="20" font-weight="bold" { (self.title) }
                @for &tick in &y.ticks {
                    line x1=(LEFT) x2=(RIGHT) y1=(y.place(tick)) y2=(y.place(tick)) stroke="#e4e4e4" {}
                    text x=(LEFT - 6.0) y=(y.place(tick) + 4.0) text-anchor="end" { (label(tick)) }
                }
                @for &tick in &x.ticks {
                    text x=(x.place(tick)) y=(BOTTOM + 18.0) text-anchor="middle" { (label(tick)) }
                }
                text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 36.0) text-anchor="middle" { (self.x_label) }
                text transform="rotate(-90)" x=(-(TOP + BOTTOM) / 2.0) y="15" text-anchor="middle" { (self.y_label) }
                @for (index, (name, points)) in self.lines.iter().enumerate() {
                    @let color = COLORS[index % COLORS.len()];
                    @let left = (LEFT + (RIGHT - LEFT) * (index % across) as f64 / across as f64).round();
                    @let level = LEGEND_TOP + LEGEND_ROW * (index / across) as f64;
                    polygon points={ (path(&mut points.iter(), 1.0)) (path(&mut points.iter().rev(), -1.0)) }
                        fill=(color) opacity="0.12" {}
                    g stroke=(color) stroke-width="2" stroke-dasharray=(DASHES[index / COLORS.len() % DASHES.len()]) fill="none" {
                        title { (name) }
                        polyline points=(path(&mut points.iter(), 0.0)) {}
                        line x1=(left) x2=(left + 24.0) y1=(level) y2=(level) {}
                    }
                    text x=(left + 30.0) y=(level + 4.0) { (name) }
                }
            }
        }
    }
}
