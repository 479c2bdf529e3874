//! The race as an SVG: a panel of bars for each measure of each scenario.

use std::fmt::{self, Write};

use super::contestant::Contestant;
use super::lap::{CPU, MEMORY, REQUESTS, SECONDS};
use super::report::{Figure, rounded};

const COLUMNS: [&str; 4] = [SECONDS, REQUESTS, CPU, MEMORY];
const LABELS_WIDTH: usize = 130;
const COLUMN_WIDTH: usize = 190;
const LONGEST_BAR: f64 = 130.0;
const LINE: usize = 20;

pub fn svg(scenarios: &[(String, Vec<Figure>)]) -> Result<String, fmt::Error> {
    let mut body = String::new();
    let mut y = LINE + 4;
    let left = |column: usize| LABELS_WIDTH + column * COLUMN_WIDTH;
    for (column, measure) in COLUMNS.into_iter().enumerate() {
        writeln!(
            body,
            r#"<text x="{}" y="{y}" font-weight="bold">{measure}</text>"#,
            left(column)
        )?;
    }
    for (scenario, figures) in scenarios {
        let value = |contestant: Contestant, measure| {
            let is_it = |f: &&Figure| {
                f.name == measure && f.contestant.as_deref() == Some(contestant.name())
            };
            figures.iter().find(is_it).map(Figure::median)
        };
        let raced =
            |contestant: &Contestant| COLUMNS.iter().any(|m| value(*contestant, *m).is_some());
        let contestants: Vec<_> = Contestant::ALL.into_iter().filter(raced).collect();
        if contestants.len() < 2 {
            continue;
        }
        y += LINE + 10;
        writeln!(
            body,
            r#"<text x="10" y="{y}" font-weight="bold">{scenario}</text>"#
        )?;
        for &contestant in &contestants {
            y += LINE;
            writeln!(body, r#"<text x="10" y="{y}">{}</text>"#, contestant.name())?;
            let colour = if contestant == Contestant::Ours {
                "#1f6feb"
            } else {
                "#9aa4af"
            };
            for (column, measure) in COLUMNS.into_iter().enumerate() {
                let Some(own) = value(contestant, measure) else {
                    continue;
                };
                let all = contestants
                    .iter()
                    .filter_map(|other| value(*other, measure));
                let width = (LONGEST_BAR * own / all.fold(0.0, f64::max)).max(1.0);
                let (x, top) = (left(column) as f64, y - 12);
                writeln!(
                    body,
                    r#"<rect x="{x}" y="{top}" width="{width:.1}" height="15" fill="{colour}"/>"#
                )?;
                writeln!(
                    body,
                    r#"<text x="{:.1}" y="{y}">{}</text>"#,
                    x + width + 5.0,
                    rounded(own)
                )?;
            }
        }
    }
    y += LINE + 10;
    writeln!(
        body,
        r#"<text x="10" y="{y}">Medians; shorter is better. EC2 is simulated.</text>"#
    )?;
    let (width, height) = (left(COLUMNS.len()), y + 12);
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    ))
}
