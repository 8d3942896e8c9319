//! An agent's loop: it loads a CSV, makes a mistake, reads the traceback, and draws a chart.
//!
//! `cargo run --example agent -- [FLOOR [PYTHON]]`. That Python needs pandas and matplotlib.
#![allow(clippy::print_stdout, reason = "an example shows what it does")]

use std::error::Error;
use std::time::Duration;

use plimsoll::{Cell, Evaluation, Plimsoll, Spec, Tier};

/// Stands where a model would: it chooses the next cell from what the last one gave.
fn next_cell(last: Option<&Evaluation>) -> Option<&'static str> {
    match last {
        None => Some("import pandas as pd\nsales = pd.read_csv('sales.csv')\nsales.shape"),
        Some(last) if last.traceback.as_ref().is_some_and(|text| text.contains("KeyError")) => {
            Some("sales.groupby('region')['revenue'].sum().plot.bar(title='Revenue');")
        }
        Some(last) if last.fresh && last.result.success() => Some("sales['Revenue'].sum()"),
        Some(_) => None,
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args().skip(1);
    let floor = words.next().map_or(Ok(Tier::Container), |word| word.parse())?;
    let spec = words.next().into_iter().fold(Spec::new(), Spec::python);
    let session = Plimsoll::new(floor).session(spec).await?;
    session.write_file("sales.csv", include_str!("sales.csv")).await?;

    let mut last = None;
    while let Some(code) = next_cell(last.as_ref()) {
        let cell = session.eval(Cell::python(code).timeout(Duration::from_secs(120))).await?;
        println!(">>> {}", code.replace('\n', "\n... "));
        // The text is the code's own, so no control character of it reaches the terminal.
        let shown = cell
            .value
            .as_deref()
            .or(cell.traceback.as_deref().and_then(|text| text.lines().last()));
        println!(
            "[{}] {}\n",
            cell.result.tier(),
            shown.unwrap_or("").replace(char::is_control, " ")
        );
        last = Some(cell);
    }
    session.close().await?;

    let png = last.and_then(|cell| cell.pictures.into_iter().next()).ok_or("no chart was drawn")?;
    let path = std::env::current_exe()?.with_file_name("revenue.png");
    std::fs::write(&path, &png)?;
    println!("chart: {} bytes of PNG, in {}", png.len(), path.display());
    Ok(())
}
