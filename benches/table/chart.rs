//! The time from call to result, as bars on a logarithmic scale.

use plimsoll::Tier;

use crate::Figure;

const LEFT: f64 = 190.0;
const WIDTH: f64 = 480.0;
const ROW: usize = 24;

pub(crate) fn draw(figures: &[Figure]) -> String {
    let mut shown: Vec<_> =
        figures.iter().filter(|figure| figure.group.starts_with("true")).collect();
    shown.sort_by(|a, b| a.millis(50).total_cmp(&b.millis(50)));
    let decades =
        (shown.iter().map(|figure| figure.millis(99)).fold(1.0, f64::max) * 10.0).log10().ceil();
    let x = |millis: f64| LEFT + WIDTH * (millis * 10.0).log10().max(0.0) / decades;
    let bottom = 60 + ROW * shown.len();

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {}" font-family="sans-serif" font-size="13" fill="#17222e">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="16" font-weight="bold">Running /bin/true, from the call to the result</text>
<text x="12" y="43" fill="#55626f">Plimsoll in green, others in grey. The bar is the median, and the line reaches the 99th percentile.</text>
"##,
        bottom + 30
    );
    for millis in (0..=decades as i32).map(|decade| 10_f64.powi(decade) / 10.0) {
        let at = x(millis);
        svg += &format!("<path d=\"M{at:.0} 54V{bottom}\" stroke=\"#d5dbe1\"/>");
        svg += &format!(
            "<text x=\"{at:.0}\" y=\"{}\" text-anchor=\"middle\">{millis} ms</text>\n",
            bottom + 18
        );
    }
    for (row, figure) in shown.iter().enumerate() {
        let (y, name, middle) = (70 + ROW * row, &figure.name, figure.millis(50));
        let is_ours = Tier::ALL
            .map(Tier::as_str)
            .iter()
            .chain(&["plimsoll"])
            .any(|word| name.starts_with(word));
        let (colour, end, worst) =
            (if is_ours { "#15703f" } else { "#6b7885" }, x(middle), x(figure.millis(99)));
        svg += &format!(
            "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{name}</text>\
             <path d=\"M{LEFT} {y}H{end:.0}\" stroke=\"{colour}\" stroke-width=\"17\"/>\
             <path d=\"M{end:.0} {y}H{worst:.0}\" stroke=\"{colour}\" stroke-width=\"2\"/>\
             <text x=\"{:.0}\" y=\"{}\" text-anchor=\"end\" fill=\"#fff\">{middle:.1}</text>\n",
            LEFT - 8.0,
            y + 4,
            end - 4.0,
            y + 4
        );
    }
    svg + "</svg>\n"
}
